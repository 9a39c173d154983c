/* The arithmetic of reversible streams, which hold int64 multiples of 2^-bits. Integer addition
 * wraps and can always be undone, whereas in floating point (x + f) - f is not x. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_FIXED_POINT_H
#define NEAP_BACKENDS_KERNELS_MATH_FIXED_POINT_H

#include "backends/kernels/kernels.h"
#include "backends/kernels/math/bf16.h"

/* Just under 2^63, by more than the rounding in stream_magnitude. */
#define STREAM_LIMIT 0x1.fffp62F

/* In units. A launch is swamped by rounding if all its magnitudes are under the first, or more than
 * one in SMALL_SHARE under the second. Evenly spread values meet that when they are about 2^20. */
#define LEAST_PEAK 0x1p18F
#define SMALL_MAGNITUDE 0x1p14F
enum { SMALL_SHARE = 64 };

#define CHECKSUM_POSITION_FACTOR 0x9E3779B1U
#define CHECKSUM_MIX_FACTOR 0x85EBCA6BU
enum { CHECKSUM_MIX_SHIFT = 15 };

/* The stream's units in 1.0. */
KERNEL_INLINE float stream_units(int fraction_bits) {
    return (float)((uint64_t)1 << fraction_bits);
}

/* To the nearest unit, ties to even. Beyond the limit any result will do, as that is a fault. */
KERNEL_INLINE uint64_t quantize(float delta, float units) {
    float scaled = delta * units;
    return fabsf(scaled) < STREAM_LIMIT ? (uint64_t)(int64_t)rintf(scaled) : 0;
}

/* Terms add up modulo 2^32, so chunks and threads may come in any order. Each is a bijection of the
 * value, so one wrong word always shows; several go unseen once in 2^32 times. */
KERNEL_INLINE uint32_t checksum_term(int64_t index, uint32_t value) {
    uint32_t mixed = (value ^ ((uint32_t)index * CHECKSUM_POSITION_FACTOR)) * CHECKSUM_MIX_FACTOR;
    return mixed ^ (mixed >> CHECKSUM_MIX_SHIFT);
}

/* Of an element's two words, as they lie in memory. */
KERNEL_INLINE uint32_t stream_checksum_term(int64_t index, uint64_t value) {
    return checksum_term(2 * index, (uint32_t)value) +
           checksum_term(2 * index + 1, (uint32_t)(value >> 32));
}

/* A peak is the bit pattern of a float's magnitude. As unsigned integers these keep their order,
 * with infinity and NaN on top, so one maximum finds both the range and what is not finite. */
KERNEL_INLINE uint32_t peak_of(float value) {
    return float_to_bits(value) & 0x7FFFFFFFU;
}

KERNEL_INLINE float peak_value(uint32_t peak) {
    return float_from_bits(peak);
}

/* The larger of the delta and the sum as it would be without wrapping. */
KERNEL_INLINE uint32_t stream_magnitude(int64_t before, float delta, float units) {
    uint32_t of_delta = peak_of(delta), of_sum = peak_of((float)before * (1 / units) + delta);
    return of_delta > of_sum ? of_delta : of_sum;
}

KERNEL_INLINE enum fault_code peak_fault(uint32_t peak, float units) {
    if (!isfinite(peak_value(peak)))
        return FAULT_NOT_FINITE;
    return peak_value(peak) * units < STREAM_LIMIT ? FAULT_NONE : FAULT_RANGE;
}

/* The magnitudes from `low` to below `high` are small. Those that would be at the finest resolution
 * too are not counted: they are the tails of ordinary data, such as a softmax's. */
struct small_band {
    uint32_t low, high;
};

KERNEL_INLINE struct small_band small_band_of(const struct stream_add_args *args) {
    struct small_band band = {peak_of(SMALL_MAGNITUDE / stream_units(args->finest_bits)),
                              peak_of(SMALL_MAGNITUDE / stream_units(args->fraction_bits))};
    return band;
}

KERNEL_INLINE struct stream_tally join_tallies(struct stream_tally a, struct stream_tally b) {
    struct stream_tally both = {a.checksum + b.checksum, a.peak > b.peak ? a.peak : b.peak,
                                a.small + b.small};
    return both;
}

/* Adds or subtracts at one element, and returns its new value. */
KERNEL_INLINE uint64_t stream_add_element(const struct stream_add_args *args, int64_t index,
                                          uint64_t before, float delta,
                                          struct stream_tally *tally) {
    float units = stream_units(args->fraction_bits);
    uint64_t change = quantize(delta, units),
             after = args->subtract ? before - change : before + change;
    struct stream_tally own = {
        stream_checksum_term(args->first + index, args->subtract ? after : before), 0, 0};
    if (!args->subtract) {
        struct small_band band = small_band_of(args);
        own.peak = stream_magnitude((int64_t)before, delta, units);
        own.small = own.peak >= band.low && own.peak < band.high;
    }
    *tally = join_tallies(*tally, own);
    return after;
}

/* Ends an f32 stream_add, on a single thread. */
KERNEL_INLINE void stream_add_report(const struct stream_add_args *args,
                                     struct stream_tally tally) {
    if (args->checksum)
        *args->checksum += tally.checksum;
    if (args->subtract || fault_raised_elsewhere(args->fault))
        return;
    if (tally.peak > args->watch->peak)
        args->watch->peak = tally.peak;
    float units = stream_units(args->fraction_bits);
    enum fault_code code = peak_fault(tally.peak, units);
    bool is_swamped = tally.small > args->count / SMALL_SHARE ||
                      (tally.peak > 0 && peak_value(tally.peak) * units < LEAST_PEAK);
    if (code == FAULT_NONE && is_swamped) {
        args->watch->is_swamped = true;
        code = FAULT_RANGE;
    }
    if (code != FAULT_NONE)
        fault_raise(args->fault, code, 0, 0);
}

#endif
