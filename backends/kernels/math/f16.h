/* IEEE half precision. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_F16_H
#define NEAP_BACKENDS_KERNELS_MATH_F16_H

#include "backends/kernels/math/bf16.h"

enum { F16_SIGN = 0x8000, F16_EXPONENT = 0x7C00, F16_LEAST_NORMAL = 0x400, F16_CUT = 13 };

/* The difference between the two biases, in the place of a float's exponent. */
#define F16_REBIAS (112U << 23)

KERNEL_INLINE float from_f16(uint16_t bits) {
    uint32_t magnitude = bits & (F16_SIGN - 1U), wide = (magnitude << F16_CUT) + F16_REBIAS;
    if (magnitude >= F16_EXPONENT)
        wide += F16_REBIAS;
    else if (magnitude < F16_LEAST_NORMAL)
        wide = float_to_bits((float)magnitude * 0x1p-24F);
    return float_from_bits(wide | (uint32_t)(bits & F16_SIGN) << 16);
}

/* Ties go to even. What is too large, and NaN, become infinity. */
KERNEL_INLINE uint16_t nearest_f16(float value) {
    uint32_t bits = float_to_bits(fabsf(value)), half = F16_EXPONENT;
    if (fabsf(value) < 0x1p-14F) /* adding 1/2 rounds to a multiple of 2^-24 */
        half = float_to_bits(fabsf(value) + 0.5F) - float_to_bits(0.5F);
    else if (fabsf(value) < 65520.0F)
        half = (bits - F16_REBIAS + 0xFFFU + (bits >> F16_CUT & 1)) >> F16_CUT;
    return (uint16_t)(half | (float_to_bits(value) >> 16 & F16_SIGN));
}

#endif
