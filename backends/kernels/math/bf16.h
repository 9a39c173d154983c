/* bfloat16: the upper half of a float's bits. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_BF16_H
#define NEAP_BACKENDS_KERNELS_MATH_BF16_H

#include "backends/kernels/math/portable.h"

enum { BF16_CUT = 16, BF16_QUIET_BIT = 0x40 };

KERNEL_INLINE uint32_t float_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

KERNEL_INLINE float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

KERNEL_INLINE float from_bf16(uint16_t bits) {
    return float_from_bits((uint32_t)bits << BF16_CUT);
}

/* Ties go to even. A NaN stays one, where the carry could have made it infinity or zero. */
KERNEL_INLINE uint16_t nearest_bf16(float value) {
    uint32_t bits = float_to_bits(value), kept = bits >> BF16_CUT;
    if ((bits & 0x7FFFFFFFU) > 0x7F800000U)
        return (uint16_t)(kept | BF16_QUIET_BIT);
    return (uint16_t)((bits + 0x7FFFU + (kept & 1)) >> BF16_CUT);
}

#endif
