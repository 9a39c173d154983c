/* Sums and maxima along one dense row, which many kernels need. */
#ifndef NEAP_BACKENDS_CPU_SIMD_ROW_H
#define NEAP_BACKENDS_CPU_SIMD_ROW_H

#include "backends/cpu/simd/tuned.h"

/* A sum in f32 takes at most this many terms before it is added to one in f64. */
enum { TERMS_IN_F32 = 64 };

VECTOR_INLINE real sum_of_lanes(reals x) {
    typedef real quad __attribute__((vector_size(16)));
    quad quads[QUADS];
    memcpy(quads, &x, sizeof x);
    quad sum = quads[0];
    UNROLLED
    for (int i = 1; i < QUADS; i++)
        sum += quads[i];
    return BY_DTYPE((sum[0] + sum[2]) + (sum[1] + sum[3]), sum[0] + sum[1]);
}

VECTOR_INLINE lane_int largest_int(ints x) {
#if X86_BITS == 512
    return BY_DTYPE(_mm512_reduce_max_epi32, _mm512_reduce_max_epi64)((__m512i)x);
#else
    lane_int largest = x[0];
    UNROLLED
    for (int lane = 1; lane < LANES; lane++)
        largest = x[lane] > largest ? x[lane] : largest;
    return largest;
#endif
}

/* For lanes that are not NaN. */
VECTOR_INLINE real largest_lane(reals x) {
#if X86_BITS == 512
    return X86_REAL(reduce_max)(x);
#else
    real largest = x[0];
    UNROLLED
    for (int lane = 1; lane < LANES; lane++)
        largest = x[lane] > largest ? x[lane] : largest;
    return largest;
#endif
}

/* No number has this key. */
#define LOWEST_KEY SIGN_BIT

/* Integers in the numbers' order, with NaN above all and -0 equal to 0. They compare sooner. */
VECTOR_INLINE ints order_keys(reals x) {
    ints size = (ints)absolute(x);
    return choose_ints(is_nan(x), (ints){0} + ~SIGN_BIT, choose_ints(x < 0, -size, size));
}

/* The terms for up to `count` elements from `column` on. The other lanes may hold anything. */
typedef reals term_function(const void *row, int64_t column, int64_t count);

/* Calls `term` once for each vector of the row, in order. */
VECTOR_INLINE double row_sum(term_function *term, const void *row, int64_t width) {
    double total = 0;
    if (width < CHAINED_LANES) {
        reals sum = {0};
        for (int64_t j = 0; j < width; j += LANES)
            sum += keep_up_to(term(row, j, width - j), width - j, splat(0));
        return sum_of_lanes(sum);
    }
    for (int64_t j = 0; j < width;) {
        int64_t end = least(width, j + (int64_t)TERMS_IN_F32 * CHAINED_LANES);
        reals sums[CHAINS] = {{0}};
        for (; j + CHAINED_LANES <= end; j += CHAINED_LANES) {
            UNROLLED
            for (int64_t chain = 0; chain < CHAINS; chain++)
                sums[chain] += term(row, j + chain * LANES, LANES);
        }
        for (; j < end; j += LANES)
            sums[0] += keep_up_to(term(row, j, end - j), end - j, splat(0));
        total += sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    return total;
}

/* The term for a row that is just an array of floats. */
static inline reals plain_term(const void *row, int64_t column, int64_t count) {
    return load_up_to((const real *)row + column, count);
}

static inline void add_row(real *sums, const real *terms, int64_t count) {
    for (int64_t j = 0; j < count; j += LANES)
        store_up_to(sums + j, load_up_to(sums + j, count - j) + load_up_to(terms + j, count - j),
                    count - j);
}

/* The largest of the row's elements, leaving out NaN. */
VECTOR_INLINE real row_largest(const real *row, int64_t width) {
    reals best = splat(-INFINITY), other = best;
    int64_t j = 0;
    for (; j + 2 * (int64_t)LANES <= width; j += 2 * (int64_t)LANES) {
        best = larger(load(row + j), best);
        other = larger(load(row + j + LANES), other);
    }
    for (; j < width; j += LANES)
        best = larger(keep_up_to(load_up_to(row + j, width - j), width - j, best), best);
    return largest_lane(larger(best, other));
}

#endif
