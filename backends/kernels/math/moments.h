/* How an optimizer's moments are kept in fewer bits, by the same rules on every back end.
 *
 * Both formats cut a float's mantissa short: bf16 to 7 bits, and int8 to 3. What is left of the
 * magnitude is its `level`. An int8 block keeps one base, and each element's level above that, so
 * that an element's error is relative to itself and not to the largest in its block. A block whose
 * elements lie far apart has a `shift`: each bit more that it cuts doubles its range of exponents.
 *
 * Rounding to the nearest level would freeze a moment that moves by a thousandth in a step. So a
 * dither is added before the cut, which makes it right on average. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_MOMENTS_H
#define NEAP_BACKENDS_KERNELS_MATH_MOMENTS_H

#include "backends/kernels/math/bf16.h"

enum moment_format { MOMENTS_PLAIN, MOMENTS_BF16, MOMENTS_INT8 };

/* The second is never negative, so int8 spends its sign bit on twice the range. */
enum moment { FIRST_MOMENT, SECOND_MOMENT };

enum { MOMENT_BLOCK = 128, INT8_CUT = 20, CODE_SIGN = 0x80 };

/* The bits of a block's scale. Without ZERO_IS_ZERO, a second moment's code 0 is the base. */
enum { BASE_MASK = 0x7FF, SHIFT_PLACE = 12, SHIFT_MASK = 3, ZERO_IS_ZERO = 0x8000 };

/* A packed moment is whole blocks: in bf16 an array of uint16, and in int8 an array of uint8 codes
 * and then one of uint16 scales. In both, bytes of zero are values of zero. */
KERNEL_INLINE int64_t moment_blocks(int64_t count) {
    return (count + MOMENT_BLOCK - 1) / MOMENT_BLOCK;
}

KERNEL_INLINE int64_t packed_bytes(enum moment_format format, int64_t count) {
    return moment_blocks(count) * (format == MOMENTS_BF16 ? 2 * MOMENT_BLOCK : MOMENT_BLOCK + 2);
}

KERNEL_INLINE uint16_t *scales_of(void *packed, int64_t count) {
    return (uint16_t *)packed + moment_blocks(count) * (MOMENT_BLOCK / 2);
}

/* A fraction in 32 bits. Multiples of an irrational number spread more evenly than random ones, so
 * one element's rounding errors cancel within a few steps. These are from the square roots of 2, 3,
 * 5 and 7. */
KERNEL_INLINE uint32_t dither_for(enum moment which, uint32_t index, uint32_t step) {
    return which == FIRST_MOMENT ? index * 0xBB67AE85U + step * 0x6A09E667U
                                 : index * 0xA54FF53BU + step * 0x9E3779B9U;
}

KERNEL_INLINE uint16_t to_bf16(float value, uint32_t dither) {
    return (uint16_t)((float_to_bits(value) + (dither >> (32 - BF16_CUT))) >> BF16_CUT);
}

/* The float's bits less 1, so that in a search for the least, 0 comes last. */
KERNEL_INLINE uint32_t zero_last(float second_moment) {
    return float_to_bits(second_moment) - 1;
}

/* For both moments, from the largest bits and the least rank among the second. A first moment is
 * about the root of the second, and needs some octaves more to fade in between rare gradients. */
KERNEL_INLINE int shift_for(uint32_t largest, uint32_t least) {
    enum { EXPONENT_PLACE = 23, SECOND_OCTAVES = 32, SPARE_OCTAVES = 8 };
    uint32_t octaves = largest > least ? ((largest - least) >> EXPONENT_PLACE) + SPARE_OCTAVES : 0;
    return (octaves >= SECOND_OCTAVES) + (octaves >= 2 * SECOND_OCTAVES);
}

KERNEL_INLINE int32_t level_of(float value, uint32_t dither, int shift) {
    int cut = INT8_CUT + shift;
    return (int32_t)(((float_to_bits(value) & INT32_MAX) + (dither >> (32 - cut))) >> cut);
}

/* Unshifted codes reach 2^-16 of a block's largest first moment, and its square for the second. */
KERNEL_INLINE int32_t base_for(enum moment which, int32_t top_level) {
    int32_t base = top_level - (which == FIRST_MOMENT ? INT8_MAX : UINT8_MAX);
    return base > 0 ? base : 0;
}

KERNEL_INLINE uint16_t scale_for(int32_t base, int shift) {
    return (uint16_t)(base | shift << SHIFT_PLACE | ZERO_IS_ZERO);
}

/* Below the range, a first moment becomes 0 and a second rises to it. Either shortens the step. */
KERNEL_INLINE uint8_t to_code(enum moment which, float value, int32_t level, int32_t base) {
    if (which == SECOND_MOMENT)
        return (uint8_t)(level > base ? level - base : level > 0);
    uint32_t sign = float_to_bits(value) >> 24 & CODE_SIGN;
    return (uint8_t)(level > base ? (uint32_t)(level - base) | sign : 0);
}

KERNEL_INLINE float from_code(enum moment which, uint32_t code, uint32_t scale) {
    uint32_t base = scale & BASE_MASK, cut = INT8_CUT + (scale >> SHIFT_PLACE & SHIFT_MASK);
    if (which == SECOND_MOMENT)
        return float_from_bits(code || !(scale & ZERO_IS_ZERO) ? (code + base) << cut : 0);
    uint32_t bits = (code & CODE_SIGN) << 24 | ((code & INT8_MAX) + base) << cut;
    return float_from_bits(code ? bits : 0);
}

/* One block of a parameter's packed moment, for a single thread. */
struct moment_block {
    enum moment_format format;
    enum moment which;
    void *packed;
    int64_t count, index; /* the parameter's elements, and which block this is */
};

KERNEL_INLINE void unpack_block(struct moment_block block, float *__restrict values) {
    int64_t first = block.index * MOMENT_BLOCK;
    if (block.format == MOMENTS_BF16) {
        for (int i = 0; i < MOMENT_BLOCK; i++)
            values[i] = from_bf16(((const uint16_t *)block.packed)[first + i]);
        return;
    }
    uint32_t scale = scales_of(block.packed, block.count)[block.index];
    for (int i = 0; i < MOMENT_BLOCK; i++)
        values[i] = from_code(block.which, ((const uint8_t *)block.packed)[first + i], scale);
}

/* `second_moments` is NULL for a rule that keeps none. */
KERNEL_INLINE int block_shift(enum moment_format format, const float *second_moments) {
    if (format != MOMENTS_INT8 || !second_moments)
        return 0;
    uint32_t largest = 0, least = UINT32_MAX;
    for (int i = 0; i < MOMENT_BLOCK; i++) {
        uint32_t bits = float_to_bits(second_moments[i]), rank = zero_last(second_moments[i]);
        largest = bits > largest ? bits : largest;
        least = rank < least ? rank : least;
    }
    return shift_for(largest, least);
}

KERNEL_INLINE void pack_block(struct moment_block block, const float *__restrict values,
                              uint32_t step, int shift) {
    int64_t first = block.index * MOMENT_BLOCK;
    if (block.format == MOMENTS_BF16) {
        for (uint32_t i = 0; i < MOMENT_BLOCK; i++)
            ((uint16_t *)block.packed)[first + i] =
                to_bf16(values[i], dither_for(block.which, (uint32_t)first + i, step));
        return;
    }
    int32_t levels[MOMENT_BLOCK], top = 0;
    for (uint32_t i = 0; i < MOMENT_BLOCK; i++) {
        levels[i] = level_of(values[i], dither_for(block.which, (uint32_t)first + i, step), shift);
        top = levels[i] > top ? levels[i] : top;
    }
    int32_t base = base_for(block.which, top);
    for (int i = 0; i < MOMENT_BLOCK; i++)
        ((uint8_t *)block.packed)[first + i] = to_code(block.which, values[i], levels[i], base);
    scales_of(block.packed, block.count)[block.index] = scale_for(base, shift);
}

#endif
