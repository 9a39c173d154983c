/* The table of files' element types, with the conversions of those that neap lacks. */
#include "io/stored_type.h"

#include "backends/kernels/math/element.h"
#include "backends/kernels/math/formats.h"
#include "runtime/context.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* From the last element down, so that none is overwritten before it is read. */
#define DEFINE_WIDEN(name, From, To, expression)                            \
    static void name(void *elements, int64_t count) {                       \
        for (size_t i = (size_t)count; i-- > 0;) {                          \
            From x;                                                         \
            memcpy(&x, (char *)elements + i * sizeof x, sizeof x);          \
            To wide = (expression);                                         \
            memcpy((char *)elements + i * sizeof wide, &wide, sizeof wide); \
        }                                                                   \
    }

DEFINE_WIDEN(widen_i8, uint8_t, int32_t, x < 0x80 ? x : x - 0x100)
DEFINE_WIDEN(widen_i16, int16_t, int32_t, x)
DEFINE_WIDEN(widen_u16, uint16_t, int32_t, x)
DEFINE_WIDEN(widen_u32, uint32_t, int64_t, x)
DEFINE_WIDEN(widen_f16, uint16_t, float, from_f16(x))
DEFINE_WIDEN(widen_bool, uint8_t, bool, x != 0)
DEFINE_WIDEN(u8_to_i32, uint8_t, int32_t, x)
DEFINE_WIDEN(i32_to_i64, int32_t, int64_t, x)
DEFINE_WIDEN(f32_to_f64, float, double, x)

static void f64_to_f32(void *elements, int64_t count) {
    for (size_t i = 0; i < (size_t)count; i++) {
        double x;
        memcpy(&x, (char *)elements + i * sizeof x, sizeof x);
        float narrow = (float)x;
        memcpy((char *)elements + i * sizeof narrow, &narrow, sizeof narrow);
    }
}

bool can_convert(neap_dtype from, neap_dtype to) {
    if (is_float(from) || is_float(to))
        return is_float(from) && is_float(to);
    return from == to || neap_dtype_size(from) < neap_dtype_size(to);
}

void convert_elements(void *elements, int64_t count, neap_dtype from, neap_dtype to) {
    if (from == to)
        return;
    if (is_float(from))
        (to == NEAP_F64 ? f32_to_f64 : f64_to_f32)(elements, count);
    if (neap_dtype_size(from) == 1)
        u8_to_i32(elements, count);
    if (to == NEAP_I64)
        i32_to_i64(elements, count);
}

/* neap's own dtypes come first, each at its number. */
static const struct stored_type stored_types[] = {
    [NEAP_F32] = {"F32", 4, NEAP_F32, true, NULL, 0, 0},
    [NEAP_F64] = {"F64", 8, NEAP_F64, true, NULL, 0, 0},
    [NEAP_I32] = {"I32", 4, NEAP_I32, true, NULL, 0, 0},
    [NEAP_I64] = {"I64", 8, NEAP_I64, true, NULL, 0, 0},
    [NEAP_U8] = {"U8", 1, NEAP_U8, true, NULL, 0, 0},
    [NEAP_BOOL] = {"BOOL", 1, NEAP_BOOL, true, widen_bool, 0, 0},
    {"I8", 1, NEAP_I32, true, widen_i8, 0, 0},
    {"I16", 2, NEAP_I32, true, widen_i16, 0, 0},
    {"U16", 2, NEAP_I32, true, widen_u16, 0, 0},
    {"U32", 4, NEAP_I64, true, widen_u32, 0, 0},
    {.name = "U64", .bytes = 8},
    {.name = "C64", .bytes = 8},
    {.name = "F8_E4M3", .bytes = 1},
    {.name = "F8_E5M2", .bytes = 1},
    {.name = "F8_E8M0", .bytes = 1},
    {.name = "F8_E4M3FNUZ", .bytes = 1},
    {.name = "F8_E5M2FNUZ", .bytes = 1},
    {.name = "F6_E2M3", .bits = 6},
    {.name = "F6_E3M2", .bits = 6},
    {.name = "F4", .bits = 4},
};

/* Of these, safetensors has only the floats. */
#define FORMAT_TYPE(NAME, ...)                                                        \
    [NEAP_FORMAT_##NAME] = {#NAME,                                                    \
                            NEAP_FORMAT_##NAME <= NEAP_FORMAT_BF16 ? 2 : 0,           \
                            NEAP_F32,                                                 \
                            true,                                                     \
                            NEAP_FORMAT_##NAME == NEAP_FORMAT_F16 ? widen_f16 : NULL, \
                            .format = NEAP_FORMAT_##NAME},
static const struct stored_type format_types[] = {FOR_EACH_FORMAT(FORMAT_TYPE)};
#undef FORMAT_TYPE

const struct stored_type *stored_type_in(neap_format format) {
    return format ? &format_types[format] : stored_type_of(NEAP_F32);
}

const struct stored_type *stored_type_named(const char *name) {
    for (int format = NEAP_FORMAT_F16; format <= NEAP_FORMAT_BF16; format++)
        if (strcmp(format_types[format].name, name) == 0)
            return &format_types[format];
    for (int i = 0; i < COUNT_OF(stored_types); i++)
        if (strcmp(stored_types[i].name, name) == 0)
            return &stored_types[i];
    return NULL;
}

const struct stored_type *stored_type_of(neap_dtype dtype) {
    return &stored_types[dtype];
}

int64_t find_not_finite(const void *elements, neap_dtype dtype, int64_t count, neap_dtype target) {
    double largest = target == NEAP_F32 ? FLT_MAX : DBL_MAX;
    for (int64_t i = 0; i < count && is_float(dtype); i++) {
        double value =
            dtype == NEAP_F32 ? ((const float *)elements)[i] : ((const double *)elements)[i];
        if (!(fabs(value) <= largest))
            return i;
    }
    return -1;
}
