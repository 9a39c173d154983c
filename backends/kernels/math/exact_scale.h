/* Multiplies a stream's element by an f32 factor, so that it can be undone.
 *
 * A factor's size is m / 2^e, with m of 24 bits. The result is y = floor((x * m + c) / 2^e) for
 * some c below m, so it is off by about one unit. Several x can give one y, and a digit says which.
 *
 * A digit of its own would cost a whole bit, however near 1 the factor is. So a few elements form a
 * chain: one with `radix` possible digits before it takes c = digit * floor(m / radix), and gives a
 * digit that tells both. Only the chain's last digit is kept.
 *
 * The products need 88 bits. Doubles give their upper bits, and wrapping integers the rest. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_EXACT_SCALE_H
#define NEAP_BACKENDS_KERNELS_MATH_EXACT_SCALE_H

#include "backends/kernels/math/fixed_point.h"

enum { MANTISSA_BITS = 23, EXPONENT_OF_UNITS = 127 + MANTISSA_BITS };

struct factor_parts {
    uint64_t mantissa, shift, sign; /* the sign is 0, or all ones */
    double size;
};

/* False also for NaN. */
KERNEL_INLINE bool is_allowed_factor(float factor, float least) {
    return (int)(peak_of(factor) >= peak_of(least)) & (peak_of(factor) < peak_of(LARGEST_FACTOR));
}

/* One that is not allowed counts as 1. Masks keep this and what follows free of branches. */
KERNEL_INLINE struct factor_parts split_factor(float factor, float least) {
    uint32_t allowed = 0U - is_allowed_factor(factor, least);
    uint32_t bits = (peak_of(factor) & allowed) | (peak_of(1) & ~allowed);
    struct factor_parts parts = {(bits & ((1U << MANTISSA_BITS) - 1)) | 1U << MANTISSA_BITS,
                                 EXPONENT_OF_UNITS - (bits >> MANTISSA_BITS),
                                 0 - (uint64_t)(float_to_bits(factor) >> 31),
                                 (double)peak_value(bits)};
    return parts;
}

/* Beyond the limit any result will do, as that is a fault. */
KERNEL_INLINE uint64_t estimate(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= 0 - (uint64_t)((bits << 1) < ((uint64_t)(1023 + 63) << 53));
    memcpy(&value, &bits, sizeof bits);
    return (uint64_t)(int64_t)value;
}

/* Towards zero, and exact below 2^53. */
KERNEL_INLINE uint64_t quotient(uint64_t dividend, uint64_t divisor) {
    return (uint64_t)(int64_t)((double)(int64_t)dividend / (double)(int64_t)divisor);
}

KERNEL_INLINE uint64_t scale_element(uint64_t x, struct factor_parts factor, uint32_t radix,
                                     uint32_t *digit) {
    uint64_t step = quotient(factor.mantissa, radix);
    uint64_t near = estimate((double)(int64_t)x * factor.size);
    uint64_t rest = x * factor.mantissa + *digit * step - (near << factor.shift);
    uint64_t more = (uint64_t)((int64_t)rest >> factor.shift);
    *digit = (uint32_t)quotient(rest - (more << factor.shift), step);
    return ((near + more) ^ factor.sign) - factor.sign;
}

/* x * m + c is the one such sum in a stretch of `step` numbers, whose last is `top`. */
KERNEL_INLINE uint64_t unscale_element(uint64_t y, struct factor_parts factor, uint32_t radix,
                                       uint32_t *digit) {
    y = (y ^ factor.sign) - factor.sign;
    uint64_t step = quotient(factor.mantissa, radix);
    uint64_t near = estimate((double)(int64_t)y / factor.size);
    uint64_t top = (y << factor.shift) + (*digit + UINT64_C(1)) * step - 1;
    uint64_t rest = top - near * factor.mantissa, more = quotient(rest, factor.mantissa);
    rest -= more * factor.mantissa;
    uint64_t borrow = 0 - (rest >> 63);
    *digit = (uint32_t)quotient(rest + (factor.mantissa & borrow), step);
    return near + more + borrow;
}

/* What a part of a launch has found. */
struct scale_tally {
    uint32_t peak, bad_factors;
};

KERNEL_INLINE void tally_scaling(struct scale_tally *tally, uint64_t x, float factor, float least,
                                 float unit) {
    uint32_t peak = peak_of((float)(int64_t)x * unit * factor);
    tally->peak = peak > tally->peak ? peak : tally->peak;
    tally->bad_factors |= !is_allowed_factor(factor, least);
}

/* All of one column, either way. */
KERNEL_INLINE void scale_column(const struct stream_scale_args *args, int64_t column,
                                struct scale_tally *tally) {
    const struct digit_packing *packing = &args->packing;
    uint64_t *stream = (uint64_t *)args->stream;
    const float *factors = (const float *)args->factor;
    float least = (float)args->least, unit = 1 / stream_units(args->fraction_bits);
    uint32_t word = args->divide && args->lost ? args->lost[column] : 0;
    for (int chain = 0; chain < packing->chains; chain++) {
        int shift = chain * packing->bits;
        uint32_t digit = args->divide ? (word >> shift) & ((1U << packing->bits) - 1) : 0;
        for (int done = 0; done < packing->length; done++) {
            int link = args->divide ? packing->length - 1 - done : done;
            int64_t i = (chain * packing->length + link) * args->columns + column;
            if (i >= args->count)
                continue;
            struct factor_parts factor = split_factor(factors[i], least);
            tally_scaling(tally, stream[i], factors[i], least, unit);
            stream[i] = args->divide
                            ? unscale_element(stream[i], factor, packing->radices[link], &digit)
                            : scale_element(stream[i], factor, packing->radices[link], &digit);
        }
        word |= args->divide ? 0 : digit << shift;
    }
    if (args->lost && !args->divide)
        args->lost[column] = word;
}

KERNEL_INLINE void scale_double(const struct stream_scale_args *args, int64_t i,
                                struct scale_tally *tally) {
    double *x = (double *)args->stream + i, factor = ((const double *)args->factor)[i];
    tally->bad_factors |= !is_allowed_factor((float)factor, (float)args->least);
    *x = args->divide ? *x / factor : *x * factor;
}

/* One line of a shear, either way, which gives the peak of its sums. */
KERNEL_INLINE uint32_t shear_line(const struct stream_shear_args *args, int64_t line) {
    int64_t size = args->size, first = line / args->inner * size * args->inner + line % args->inner;
    float units = stream_units(args->fraction_bits);
    uint32_t peak = 0;
    for (int64_t done = 0; done < size; done++) {
        int64_t i = args->lower == args->subtract ? done : size - 1 - done;
        int64_t from = args->lower ? 0 : i + 1, end = args->lower ? i : size;
        if (args->dtype == NEAP_F64) {
            double *x = (double *)args->stream + first, sum = 0;
            for (int64_t j = from; j < end; j++)
                sum += ((const double *)args->matrix)[i * size + j] * x[j * args->inner];
            x[i * args->inner] += args->subtract ? -sum : sum;
            continue;
        }
        uint64_t *x = (uint64_t *)args->stream + first;
        float sum = 0;
        for (int64_t j = from; j < end; j++)
            sum += ((const float *)args->matrix)[i * size + j] *
                   ((float)(int64_t)x[j * args->inner] * (1 / units));
        uint32_t own = stream_magnitude((int64_t)x[i * args->inner], sum, units);
        peak = own > peak ? own : peak;
        x[i * args->inner] += quantize(args->subtract ? -sum : sum, units);
    }
    return peak;
}

/* These end a launch on a single thread. */
KERNEL_INLINE void report_peak(struct stream_watch *watch, struct fault_target fault,
                               int fraction_bits, uint32_t peak) {
    if (!watch || fault_raised_elsewhere(fault))
        return;
    watch->peak = peak > watch->peak ? peak : watch->peak;
    enum fault_code code = peak_fault(peak, stream_units(fraction_bits));
    if (code != FAULT_NONE)
        fault_raise(fault, code, 0, 0);
}

KERNEL_INLINE void report_scaling(const struct stream_scale_args *args, struct scale_tally tally) {
    if (tally.bad_factors)
        fault_raise(args->fault, FAULT_FACTOR, float_to_bits((float)args->least), 0);
    else
        report_peak(args->watch, args->fault, args->fraction_bits, tally.peak);
}

#endif
