/* The one table of storage formats, from which every back end's decoding and the encoder follow.
 *
 * A quantized block is cut into runs of 16 elements. Each element is an integer, whose low bits and
 * high bits lie apart, and stands for scale * (integer - zero) + offset. The product is exact in
 * f32 for every format, so all back ends find the same values. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_FORMATS_H
#define NEAP_BACKENDS_KERNELS_MATH_FORMATS_H

#include "backends/kernels/math/f16.h"
#include "neap/formats.h"

/* FORMAT(NAME, name, GGUF's number, elements, bytes, bits, scale_at, offset_at, low_at, high_at,
 * factors_at). The last five are places in a block, or -1. Its scale and offset are f16, and in the
 * K formats each run multiplies those by small factors of its own. */
/* clang-format off */
#define FOR_EACH_FORMAT(FORMAT)                                    \
    FORMAT(PLAIN, "f32",   0,   1,   4, 32,  -1, -1, -1,  -1,  -1) \
    FORMAT(F16,   "f16",   1,   1,   2, 16,  -1, -1, -1,  -1,  -1) \
    FORMAT(BF16,  "bf16", 30,   1,   2, 16,  -1, -1, -1,  -1,  -1) \
    FORMAT(Q8_0,  "q8_0",  8,  32,  34,  8,   0, -1,  2,  -1,  -1) \
    FORMAT(Q4_0,  "q4_0",  2,  32,  18,  4,   0, -1,  2,  -1,  -1) \
    FORMAT(Q4_1,  "q4_1",  3,  32,  20,  4,   0,  2,  4,  -1,  -1) \
    FORMAT(Q5_0,  "q5_0",  6,  32,  22,  5,   0, -1,  6,   2,  -1) \
    FORMAT(Q5_1,  "q5_1",  7,  32,  24,  5,   0,  2,  8,   4,  -1) \
    FORMAT(Q4_K,  "q4_k", 12, 256, 144,  4,   0,  2, 16,  -1,   4) \
    FORMAT(Q5_K,  "q5_k", 13, 256, 176,  5,   0,  2, 48,  16,   4) \
    FORMAT(Q6_K,  "q6_k", 14, 256, 210,  6, 208, -1,  0, 128, 192)
/* clang-format on */

enum { FORMAT_COUNT = NEAP_FORMAT_Q6_K + 1, RUN_LENGTH = 16, LONGEST_BLOCK = 256 };

struct format_traits {
    int gguf_type, elements, bytes, bits;
    int scale_at, offset_at, low_at, high_at, factors_at;
};

KERNEL_INLINE struct format_traits traits_of(neap_format format) {
#define TRAITS_CASE(NAME, name, ...)                 \
    case NEAP_FORMAT_##NAME: {                       \
        struct format_traits traits = {__VA_ARGS__}; \
        return traits;                               \
    }
    switch (format) {
    default: FOR_EACH_FORMAT(TRAITS_CASE)
    }
#undef TRAITS_CASE
}

KERNEL_INLINE bool is_quantized(neap_format format) {
    return traits_of(format).elements > 1;
}

/* Of a whole number of blocks. */
KERNEL_INLINE int64_t format_bytes(neap_format format, int64_t count) {
    return count / traits_of(format).elements * traits_of(format).bytes;
}

/* Where a run's integers lie in its block. Element j has its low bits in byte low_at + j, from bit
 * low_shift. Its high bits lie likewise, or in the small blocks at bit j of the bytes at high_at.
 */
struct run_layout {
    int low_at, low_shift, high_at, high_shift;
};

KERNEL_INLINE struct run_layout layout_of_run(neap_format format, int run) {
    struct format_traits traits = traits_of(format);
    int half = run % 2 * RUN_LENGTH, group = run / 2;
    struct run_layout layout = {traits.low_at, 4 * run, traits.high_at + 2 * run, 0};
    if (format == NEAP_FORMAT_Q8_0) {
        layout.low_at += half;
        layout.low_shift = 0;
    } else if (format == NEAP_FORMAT_Q6_K) {
        layout.low_at += group / 4 * 64 + group % 2 * 32 + half;
        layout.low_shift = group / 2 % 2 * 4;
        layout.high_at = traits.high_at + group / 4 * 32 + half;
        layout.high_shift = group % 4 * 2;
    } else if (traits.factors_at >= 0) {
        layout.low_at += group / 2 * 32 + half;
        layout.low_shift = group % 2 * 4;
        layout.high_at = traits.high_at + half;
        layout.high_shift = group;
    }
    return layout;
}

/* Q8_0's integers have a sign, and a format with an offset needs no zero. */
KERNEL_INLINE int zero_of(neap_format format) {
    struct format_traits traits = traits_of(format);
    return format == NEAP_FORMAT_Q8_0 || traits.offset_at >= 0 ? 0 : 1 << (traits.bits - 1);
}

struct run_factors {
    int scale, offset;
};

/* Q4_K and Q5_K keep 16 factors of 6 bits in 12 bytes, and subtract their offsets. */
KERNEL_INLINE struct run_factors factors_of_run(neap_format format, const uint8_t *block, int run) {
    struct run_factors factors = {1, 1};
    if (traits_of(format).factors_at < 0)
        return factors;
    const uint8_t *at = block + traits_of(format).factors_at;
    int group = run / 2;
    if (format == NEAP_FORMAT_Q6_K) {
        factors.scale = (at[run] ^ 0x80) - 0x80;
    } else if (group < 4) {
        factors.scale = at[group] & 63;
        factors.offset = -(at[group + 4] & 63);
    } else {
        factors.scale = (at[group + 4] & 15) | (at[group - 4] >> 6) << 4;
        factors.offset = -(at[group + 4] >> 4 | (at[group] >> 6) << 4);
    }
    return factors;
}

KERNEL_INLINE uint16_t two_bytes_at(const uint8_t *bytes) {
    uint16_t bits;
    memcpy(&bits, bytes, sizeof bits);
    return bits;
}

KERNEL_INLINE int integer_in_block(neap_format format, const uint8_t *block, int index) {
    struct format_traits traits = traits_of(format);
    struct run_layout at = layout_of_run(format, index / RUN_LENGTH);
    int j = index % RUN_LENGTH, low = block[at.low_at + j], high = 0;
    if (format == NEAP_FORMAT_Q8_0)
        return (low ^ 0x80) - 0x80;
    if (traits.high_at >= 0)
        high = traits.factors_at >= 0 ? block[at.high_at + j] >> at.high_shift
                                      : two_bytes_at(block + at.high_at) >> j;
    return (((low >> at.low_shift & 15) | high << 4) & ((1 << traits.bits) - 1)) - zero_of(format);
}

/* The value of an element, counted from the start of a block. */
KERNEL_INLINE float format_element(neap_format format, const void *data, int64_t index) {
    struct format_traits traits = traits_of(format);
    const uint8_t *block = (const uint8_t *)data + format_bytes(format, index);
    if (format == NEAP_FORMAT_PLAIN)
        return ((const float *)data)[index];
    if (!is_quantized(format))
        return format == NEAP_FORMAT_F16 ? from_f16(two_bytes_at(block))
                                         : from_bf16(two_bytes_at(block));
    int place = (int)(index % traits.elements);
    struct run_factors factors = factors_of_run(format, block, place / RUN_LENGTH);
    float scale = from_f16(two_bytes_at(block + traits.scale_at)) * (float)factors.scale;
    float value = scale * (float)integer_in_block(format, block, place);
    if (traits.offset_at < 0)
        return value;
    return value + from_f16(two_bytes_at(block + traits.offset_at)) * (float)factors.offset;
}

#endif
