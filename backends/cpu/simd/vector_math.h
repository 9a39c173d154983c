/* Elementary functions on vectors. Each is within 3 units in the last place over all floats, and
 * treats NaN, infinities, zeros and subnormals as libm does. The polynomials that are not Taylor's
 * are minimax fits, with errors under 5e-9. */
#ifndef NEAP_BACKENDS_CPU_SIMD_VECTOR_MATH_H
#define NEAP_BACKENDS_CPU_SIMD_VECTOR_MATH_H

#include "backends/cpu/simd/vector.h"

#include <float.h>

enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127 };

/* ln 2 in two parts, the first so short that its product with an exponent is exact. */
#define LN2_HIGH 0x1.62e4p-1F
#define LN2_LOW 1.42860677e-6F

/* Coefficients come highest first. */
#define POLYNOMIAL(x, coefficients) \
    polynomial(x, coefficients, sizeof(coefficients) / sizeof *(coefficients))

VECTOR_INLINE floats polynomial(floats x, const float *coefficients, size_t count) {
    floats sum = splat(coefficients[0]);
    UNROLLED
    for (size_t i = 1; i < count; i++)
        sum = multiply_add(sum, x, splat(coefficients[i]));
    return sum;
}

/* Adding this leaves the nearest integer in the sum's low bits. */
#define ROUNDER 0x1.8p23F

/* x 2^whole, for a power of two that is a normal float. */
VECTOR_INLINE floats times_power_of_two(floats x, floats whole) {
#if X86_LANES == 16
    return _mm512_scalef_ps(x, whole);
#else
    return x * (floats)((words)(whole + (ROUNDER + EXPONENT_BIAS)) << FRACTION_BITS);
#endif
}

VECTOR_INLINE floats nearest_product(floats x, float factor) {
    return multiply_add(x, splat(factor), splat(ROUNDER)) - ROUNDER;
}

/* exp(x) is the result times 2^*whole. */
VECTOR_INLINE floats exp_fraction(floats x, floats *whole) {
    static const float terms[] = {0.00138144335F, 0.00836879667F, 0.0416683964F, 0.166665196F,
                                  0.49999994F,    1.0F,           1.0F};
    *whole = nearest_product(x, 1.44269504F);
    floats rest = multiply_add(*whole, splat(-LN2_LOW), multiply_add(*whole, splat(-LN2_HIGH), x));
    return POLYNOMIAL(rest, terms);
}

VECTOR_INLINE floats vector_exp(floats x) {
    /* Many CPUs underflow slowly, and masks make -infinity common, so that zero is put in. */
    floats whole, kept = zero_if_below(x, -104, x);
    floats fraction = exp_fraction(smaller(splat(89), kept), &whole);
#if X86_LANES != 16
    /* In two steps, to reach both the subnormals and infinity. */
    floats half = nearest_product(whole, 0.5F);
    fraction = times_power_of_two(fraction, half);
    whole -= half;
#endif
    return zero_if_below(x, -104, times_power_of_two(fraction, whole));
}

/* A cheaper exp for x up to 88, for weights of which the largest is about 1. It drops those under
 * 4e-31, whose products would be subnormal and slow. */
VECTOR_INLINE floats exp_weight(floats x) {
    floats whole, fraction = exp_fraction(larger(splat(-70), x), &whole);
    return zero_if_below(x, -70, times_power_of_two(fraction, whole));
}

VECTOR_INLINE floats vector_log(floats x) {
    static const float terms[] = {2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3};
    ints subnormal = x < splat(FLT_MIN);
    ints bits = (ints)(x * choose(subnormal, splat(0x1p23F), splat(1)));
    /* x = (1 + f) 2^exponent, with 1 + f between sqrt(1/2) and sqrt(2). */
    ints exponent = (bits - (ints)splat(0.707106781F)) >> FRACTION_BITS;
    floats f = (floats)((words)bits - ((words)exponent << FRACTION_BITS)) - 1.0F;
    floats whole = to_floats(exponent - (subnormal & FRACTION_BITS));
    /* log(1 + f) = 2 atanh(s), whose first term 2s is f - s f. */
    floats s = f / (f + 2.0F), square = s * s;
    floats small = multiply_add(s, square * POLYNOMIAL(square, terms) - f, whole * LN2_LOW);
    floats result = multiply_add(whole, splat(LN2_HIGH), f + small);

    floats special = choose(x == 0.0F, splat(-INFINITY), choose(x < 0.0F, splat(NAN), x));
    return choose((x > 0.0F) & (x < INFINITY), result, special);
}

VECTOR_INLINE floats vector_expm1(floats x) {
    static const float terms[] = {1 / 39916800.0F, 1.0F / 3628800, 1.0F / 362880, 1.0F / 40320,
                                  1.0F / 5040,     1.0F / 720,     1.0F / 120,    1.0F / 24,
                                  1.0F / 6,        1.0F / 2};
    floats near_zero = multiply_add(x, x * POLYNOMIAL(x, terms), x);
    return with_sign_of(x, absolute(choose(absolute(x) < 1.0F, near_zero, vector_exp(x) - 1.0F)));
}

VECTOR_INLINE floats vector_log1p(floats x) {
    floats sum = x + 1.0F, lost = x - (sum - 1.0F);
    floats correction = zero_unless((sum > 0.0F) & (sum < INFINITY), lost / sum);
    return choose(sum == 1.0F, x, vector_log(sum) + correction);
}

VECTOR_INLINE floats vector_tanh(floats x) {
    static const float terms[] = {-0.0057170447F, 0.0206505861F, -0.0537434965F, 0.133314908F,
                                  -0.333332837F};
    floats size = smaller(splat(10), absolute(x)), square = size * size;
    floats near_zero = multiply_add(size, square * POLYNOMIAL(square, terms), size);
    floats far = 1.0F - 2.0F / (exp_weight(size + size) + 1.0F);
    return with_sign_of(x, choose(size >= 0.625F, far, near_zero));
}

VECTOR_INLINE floats vector_erf(floats x) {
    static const float near_terms[] = {7.88912294e-05F, -0.000802084222F, 0.00518953567F,
                                       -0.0268544443F,  0.112836003F,     -0.37612626F,
                                       0.128379166F};
    /* log(erfc(1 + t)) */
    static const float far_terms[] = {0.00018557407F, -0.0018261635F, 0.00989089254F,
                                      -0.0415006876F, -0.84311831F,   -2.6389668F,
                                      -1.84960556F};
    floats size = smaller(splat(4), absolute(x)), square = size * size, past_one = size - 1.0F;
    floats near_zero = multiply_add(size, POLYNOMIAL(square, near_terms), size);
    floats far = 1.0F - exp_weight(POLYNOMIAL(past_one, far_terms));
    return with_sign_of(x, choose(size >= 1.0F, far, near_zero));
}

VECTOR_INLINE bool any_lane(ints condition) {
    uint64_t pairs[LANES / 2], any = 0;
    memcpy(pairs, &condition, sizeof pairs);
    for (int i = 0; i < LANES / 2; i++)
        any |= pairs[i];
    return any != 0;
}

/* x - whole * pi / 2. The first part of that constant is so short that its product is exact. */
VECTOR_INLINE doubles less_quarter_turns(doubles x, doubles whole) {
    return x - whole * 0x1.921fb544p0 - whole * 0x1.0b4611a626331p-34;
}

/* The sine of x plus some quarter turns. libm takes the lanes that are too large to reduce. */
VECTOR_INLINE floats vector_sine(floats x, int32_t turns, float (*function)(float)) {
    static const float odd_terms[] = {1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6};
    static const float even_terms[] = {-1.0F / 3628800, 1.0F / 40320, -1.0F / 720,
                                       1.0F / 24,       -0.5F,        1};
    floats whole = nearest_product(x, 0.636619772F);
    floats rest = narrow_halves(less_quarter_turns(widen_half(x, 0), widen_half(whole, 0)),
                                less_quarter_turns(widen_half(x, 1), widen_half(whole, 1)));
    floats square = rest * rest;
    floats sine = with_sign_of(
        rest, absolute(multiply_add(rest, square * POLYNOMIAL(square, odd_terms), rest)));
    words quadrant = (words)(whole + ROUNDER) + (uint32_t)turns;
    floats result = choose((quadrant & 1) != 0, POLYNOMIAL(square, even_terms), sine);
    result = (floats)((words)result ^ (quadrant & 2) << 30);
    ints is_far = ~(absolute(x) < 1e5F);
    for (int lane = any_lane(is_far) ? 0 : LANES; lane < LANES; lane++)
        if (is_far[lane])
            result[lane] = function(x[lane]);
    return result;
}

/* The usual small powers are products. The others are hard to get right, so libm does them. */
static inline floats vector_pow(floats base, floats power) {
    floats square = base * base;
    floats result = choose(power == 1.0F, base, choose(power == 2.0F, square, square * base));
    ints is_other = (power != 1.0F) & (power != 2.0F) & (power != 3.0F);
    for (int lane = any_lane(is_other) ? 0 : LANES; lane < LANES; lane++)
        if (is_other[lane])
            result[lane] = powf(base[lane], power[lane]);
    return result;
}

#endif
