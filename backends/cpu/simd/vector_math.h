/* Elementary functions on vectors. Each is within 3 units in the last place everywhere, and treats
 * NaN, infinities, zeros and subnormals as libm does. */
#ifndef NEAP_BACKENDS_CPU_SIMD_VECTOR_MATH_H
#define NEAP_BACKENDS_CPU_SIMD_VECTOR_MATH_H

#include "backends/cpu/simd/direction.h"
#include "backends/cpu/simd/series.h"

enum { FRACTION_BITS = BY_DTYPE(23, 52), EXPONENT_BIAS = BY_DTYPE(127, 1023) };

/* ln 2 in two parts, the first so short that its product with an exponent is exact. */
#define LN2_HIGH BY_DTYPE(0x1.62e4p-1F, 0x1.62e42feep-1)
#define LN2_LOW BY_DTYPE(1.42860677e-6F, 0x1.a39ef35793c76p-33)

/* Adding this leaves the nearest integer in the sum's low bits. */
#define ROUNDER BY_DTYPE(0x1.8p23F, 0x1.8p52)

/* x 2^whole, for a power of two that is a normal number. */
VECTOR_INLINE reals times_power_of_two(reals x, reals whole) {
#if X86_BITS == 512
    return X86_REAL(scalef)(x, whole);
#else
    return x * (reals)((words)(whole + (ROUNDER + EXPONENT_BIAS)) << FRACTION_BITS);
#endif
}

VECTOR_INLINE reals nearest_product(reals x, real factor) {
    return multiply_add(x, splat(factor), splat(ROUNDER)) - ROUNDER;
}

/* Only AVX-512 converts wide integers by itself. */
VECTOR_INLINE reals small_to_reals(ints x) {
    return (reals)(x + (ints)splat(ROUNDER)) - ROUNDER;
}

/* exp(x) is the result times 2^*whole. */
VECTOR_INLINE reals exp_fraction(reals x, reals *whole) {
    *whole = nearest_product(x, (real)M_LOG2E);
    reals rest = multiply_add(*whole, splat(-LN2_LOW), multiply_add(*whole, splat(-LN2_HIGH), x));
    return POLYNOMIAL(rest, exp_terms);
}

VECTOR_INLINE reals vector_exp(reals x) {
    const real lowest = BY_DTYPE(-104, -746), highest = BY_DTYPE(89, 710);
    /* Many CPUs underflow slowly, and masks make -infinity common, so that zero is put in. */
    reals whole, kept = zero_if_below(x, lowest, x);
    reals fraction = exp_fraction(smaller(splat(highest), kept), &whole);
#if X86_BITS != 512
    /* In two steps, to reach both the subnormals and infinity. */
    reals half = nearest_product(whole, 0.5F);
    fraction = times_power_of_two(fraction, half);
    whole -= half;
#endif
    return zero_if_below(x, lowest, times_power_of_two(fraction, whole));
}

/* A cheaper exp for an x that cannot overflow, and weights of which the largest is about 1. It
 * drops those whose products would be subnormal and slow: in f32, under 4e-31. */
VECTOR_INLINE reals exp_weight(reals x) {
    const real lowest = BY_DTYPE(-70, -650);
    reals whole, fraction = exp_fraction(larger(splat(lowest), x), &whole);
    return zero_if_below(x, lowest, times_power_of_two(fraction, whole));
}

/* A positive, normal x is (1 + the result) 2^*whole, with the first between sqrt(1/2) and sqrt(2).
 */
VECTOR_INLINE reals split_exponent(reals x, reals *whole) {
    ints exponent = ((ints)x - (ints)splat((real)M_SQRT1_2)) >> FRACTION_BITS;
    *whole = small_to_reals(exponent);
    return (reals)((words)x - ((words)exponent << FRACTION_BITS)) - 1;
}

#define REAL_MIN BY_DTYPE(FLT_MIN, DBL_MIN)

VECTOR_INLINE reals vector_log(reals x) {
    ints subnormal = x < splat(REAL_MIN);
    reals lift = choose(subnormal, splat((real)(INT64_C(1) << FRACTION_BITS)), splat(1));
    reals whole, f = split_exponent(x * lift, &whole);
    whole -= zero_unless(subnormal, splat(FRACTION_BITS));
    /* log(1 + f) = 2 atanh(s), whose first term 2s is f - s f. */
    reals s = f / (f + 2), square = s * s;
    reals series = polynomial(square, atanh_terms + 2, TERM_COUNT(atanh_terms) - 2);
    reals small = multiply_add(s, square * series - f, whole * LN2_LOW);
    reals result = multiply_add(whole, splat(LN2_HIGH), f + small);

    reals special = choose(x == 0, splat(-INFINITY), choose(x < 0, splat(NAN), x));
    return choose((x > 0) & (x < splat(INFINITY)), result, special);
}

VECTOR_INLINE reals vector_expm1(reals x) {
    reals near_zero = multiply_add(x, x * POLYNOMIAL(x, expm1_terms), x);
    return with_sign_of(x, absolute(choose(absolute(x) < 1, near_zero, vector_exp(x) - 1)));
}

VECTOR_INLINE reals vector_log1p(reals x) {
    reals sum = x + 1, lost = x - (sum - 1);
    reals correction = zero_unless((sum > 0) & (sum < splat(INFINITY)), lost / sum);
    return choose(sum == 1, x, vector_log(sum) + correction);
}

VECTOR_INLINE reals vector_tanh(reals x) {
    reals size = smaller(splat(BY_DTYPE(10, 20)), absolute(x)), square = size * size;
    reals near_zero = multiply_add(size, square * POLYNOMIAL(square, tanh_terms), size);
    reals far = 1 - 2 / (exp_weight(size + size) + 1);
    return with_sign_of(x, choose(size >= splat(0.625F), far, near_zero));
}

VECTOR_INLINE reals vector_erf(reals x) {
    reals size = smaller(splat(BY_DTYPE(4, 6)), absolute(x));
    reals near_zero = multiply_add(size, POLYNOMIAL(size * size, erf_terms), size);
    reals far = 1 - exp_weight(POLYNOMIAL(size - 1, log_erfc_terms));
    return with_sign_of(x, choose(size >= 1, far, near_zero));
}

/* Its error is a few units in the last place of 1. In f32 that takes half of erf's work. */
VECTOR_INLINE reals normal_cdf(reals x) {
#ifdef REAL_IS_F64
    return 0.5 + 0.5 * vector_erf(x * M_SQRT1_2);
#else
    reals whole,
        fraction = exp_fraction(POLYNOMIAL(smaller(splat(6), absolute(x)), log_tail_terms), &whole);
    reals tail = zero_if_below(x, -6, times_power_of_two(fraction, whole));
    return choose(x < 0, tail, 1 - tail);
#endif
}

/* The sine of x plus some quarter turns. libm takes the lanes that are too large to reduce. */
VECTOR_INLINE reals vector_sine(reals x, lane_word turns, real (*function)(real)) {
    reals whole = nearest_product(x, (real)M_2_PI);
    reals rest = BY_DTYPE(narrow_halves(less_quarter_turns(widen_half(x, 0), widen_half(whole, 0)),
                                        less_quarter_turns(widen_half(x, 1), widen_half(whole, 1))),
                          less_quarter_turns(x, whole));
    reals square = rest * rest;
    reals sine = with_sign_of(
        rest, absolute(multiply_add(rest, square * POLYNOMIAL(square, sine_terms), rest)));
    words quadrant = (words)(whole + ROUNDER) + turns;
    reals result = choose((quadrant & 1) != 0, POLYNOMIAL(square, cosine_terms), sine);
    result = (reals)((words)result ^ (quadrant & 2) << (REAL_BITS - 2));
    ints is_far = ~(absolute(x) < splat(1e5F));
    for (int lane = any_lane(is_far) ? 0 : LANES; lane < LANES; lane++)
        if (is_far[lane])
            result[lane] = function(x[lane]);
    return result;
}

/* log(x) as the result plus a far smaller *low, for a positive, normal x. */
VECTOR_INLINE reals log_in_two_parts(reals x, reals *low) {
    reals whole, f = split_exponent(x, &whole), divisor = f + 2, inverse = 1 / divisor;
    reals s = f * inverse, square = s * s;
    reals s_low = (multiply_add(-s, divisor, f) - s * (f - (divisor - 2))) * inverse;
    reals first = whole * LN2_HIGH, second = first + 2 * s;
    reals rest = multiply_add(s * square, POLYNOMIAL(square, atanh_terms),
                              multiply_add(2 * s_low, square + 1, whole * LN2_LOW));
    rest += first - second + 2 * s;
    reals high = second + rest;
    *low = second - high + rest;
    return high;
}

/* libm takes the lanes that are special or far from 1, and all of them without exact products. */
static inline reals vector_pow(reals base, reals power) {
    reals size = absolute(base), low, high = log_in_two_parts(size, &low);
    reals exponent = power * high, result = exp_weight(smaller(splat(33), exponent));
    result = multiply_add(result, multiply_add(power, low, multiply_add(power, high, -exponent)),
                          result);
    reals shifted = power + ROUNDER;
    ints is_whole = (shifted - ROUNDER == power) & (absolute(power) < splat(0x1p20F));
    result = (reals)((words)result ^ ((words)base & (words)shifted << (REAL_BITS - 1)));
    ints is_done = (absolute(exponent) < 32) & (size >= splat(REAL_MIN)) &
                   (size < splat(INFINITY)) & ((base > 0) | is_whole) & -(lane_int)HAS_FMA;
    for (int lane = any_lane(~is_done) ? 0 : LANES; lane < LANES; lane++)
        if (!is_done[lane])
            result[lane] = BY_DTYPE(powf, pow)(base[lane], power[lane]);
    return result;
}

/* As pow does, this gives 0 for -0, and infinity for -infinity. */
VECTOR_INLINE reals half_power(reals x) {
    return choose(x == splat(-INFINITY), -x, square_root(x + 0));
}

/* For one power in all lanes. The usual ones, and those of their derivatives, need no logarithm. */
VECTOR_INLINE reals uniform_pow(reals base, real power) {
    if (power == 2)
        return base * base;
    if (power == 1)
        return base;
    if (power == 3)
        return base * base * base;
    if (power == -1)
        return 1 / base;
    if (power == -2)
        return 1 / base / base;
    if (power == 0.5F)
        return half_power(base);
    if (power == -0.5F)
        return 1 / half_power(base);
    return vector_pow(base, splat(power));
}

#endif
