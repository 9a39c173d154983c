/* Reference kernels that compute each element on its own. */
#include "backends/kernels/math/philox.h"
#include "backends/kernels/math/pointwise_libm.h"
#include "backends/reference/reference.h"

#include <string.h>

/* Where the i-th element of the walk lies in an operand. */
static int64_t locate(const struct walk *walk, const struct strided *operand, int64_t i) {
    int64_t offset = 0;
    for (int axis = walk->rank - 1; axis > 0; axis--) {
        offset += i % walk->dims[axis] * operand->strides[axis];
        i /= walk->dims[axis];
    }
    return offset + i * operand->strides[0];
}

#define AT(operand) locate(&args->walk, &args->operand, i)
#define REAL(operand) load_real(args->dtype, args->operand.data, AT(operand))
#define INTEGER(operand) load_integer(args->dtype, args->operand.data, AT(operand))

void reference_fill(struct device *device, const struct fill_args *args, void *scratch) {
    char *out = args->out;
    size_t done = element_bytes(args->dtype), bytes = done * (size_t)args->count;
    store_real(args->dtype, out, 0, args->value);
    for (; done < bytes; done *= 2) /* guarded memory fills every tensor, so this must be quick */
        memcpy(out + done, out, done < bytes - done ? done : bytes - done);
}

void reference_copy(struct device *device, const struct copy_args *args, void *scratch) {
    for (int64_t i = 0; i < args->walk.count; i++)
        convert_element(args->out_dtype, args->out.data, AT(out), args->x_dtype, args->x.data,
                        AT(x));
}

#define K(constant) (constant)
#define IS_NAN(v) (isnan((double)(v)) != 0)

/* NOLINTBEGIN(bugprone-branch-clone): rows may have equal derivatives */
static double real_result(const struct map_args *args, double x, double y, double z, double g) {
    double p = args->p, q = args->q;
#define ABS fabs
#define ROW(name, value, dx_reads, dx, dy_reads, dy) \
    case POINTWISE_##name:                           \
        if (args->part == MAP_VALUE)                 \
            return value;                            \
        if (args->part == MAP_DX)                    \
            return dx;                               \
        return dy;
    switch (args->op) {
        FOR_EACH_POINTWISE_OP(ROW)
    default: return NAN;
    }
#undef ROW
#undef ABS
}
/* NOLINTEND(bugprone-branch-clone) */

static int64_t integer_result(const struct map_args *args, int64_t x, int64_t y) {
    int64_t p = saturate(args->p, INT64_MIN, INT64_MAX),
            q = saturate(args->q, INT64_MIN, INT64_MAX);
#define ABS(v) ((v) < 0 ? -(v) : (v))
#define ROW(name, value, ...) \
    case POINTWISE_##name: return value;
    switch (args->op) {
        FOR_EACH_ARITHMETIC_OP(ROW)
    default: return 0;
    }
#undef ROW
#undef ABS
}

void reference_map(struct device *device, const struct map_args *args, void *scratch) {
    for (int64_t i = 0; i < args->walk.count; i++) {
        if (is_float(args->dtype))
            store_real(args->dtype, args->out.data, AT(out),
                       real_result(args, REAL(x), REAL(y), REAL(z), REAL(g)));
        else
            store_integer(args->dtype, args->out.data, AT(out),
                          integer_result(args, INTEGER(x), INTEGER(y)));
    }
}

void reference_compare(struct device *device, const struct compare_args *args, void *scratch) {
    for (int64_t i = 0; i < args->walk.count; i++) {
        bool less = is_float(args->dtype) ? REAL(x) < REAL(y) : INTEGER(x) < INTEGER(y);
        bool equal = is_float(args->dtype) ? REAL(x) == REAL(y) : INTEGER(x) == INTEGER(y);
        const bool holds[] = {[RELATION_EQUAL] = equal,
                              [RELATION_NOT_EQUAL] = !equal,
                              [RELATION_LESS] = less,
                              [RELATION_LESS_EQUAL] = less || equal};
        store_integer(NEAP_BOOL, args->out.data, AT(out), holds[args->relation]);
    }
}

void reference_where(struct device *device, const struct where_args *args, void *scratch) {
    for (int64_t i = 0; i < args->walk.count; i++) {
        bool holds = load_integer(NEAP_BOOL, args->condition.data, AT(condition));
        const struct strided *chosen = holds ? &args->x : &args->y;
        convert_element(args->dtype, args->out.data, AT(out), args->dtype, chosen->data,
                        locate(&args->walk, chosen, i));
    }
}

void reference_dropout(struct device *device, const struct dropout_args *args, void *scratch) {
    for (int64_t i = 0; i < args->count; i++) {
        bool dropped = random_word(args->key, args->first + (uint64_t)i) < args->threshold;
        double x = load_real(args->dtype, args->x, i);
        store_real(args->dtype, args->out, i, dropped ? 0 : x * args->scale);
    }
}

void reference_random(struct device *device, const struct random_args *args, void *scratch) {
    double values[PHILOX_WORDS];
    for (int64_t i = 0; i < args->count; i++) {
        uint64_t index = args->first + (uint64_t)i;
        if (i == 0 || index % PHILOX_WORDS == 0)
            random_values(args, index / PHILOX_WORDS, values);
        store_real(args->dtype, args->out, i, values[index % PHILOX_WORDS]);
    }
}

void reference_find_nan(struct device *device, const struct find_nan_args *args, void *scratch) {
    for (int64_t i = 0; i < args->walk.count; i++)
        if (isnan(REAL(x)))
            fault_raise(args->fault, FAULT_NAN, args->in_derivative, 0);
}

void reference_round(struct device *device, const struct round_args *args, void *scratch) {
    for (const struct rounded_array *array = args->arrays; array < args->arrays + ROUNDED_AT_ONCE;
         array++)
        for (int64_t i = 0; i < array->count; i++)
            ((uint16_t *)array->to)[i] = nearest_bf16(((const float *)array->from)[i]);
}
