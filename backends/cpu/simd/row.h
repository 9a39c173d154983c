/* Sums and maxima along one dense row, which many kernels need. */
#ifndef NEAP_BACKENDS_CPU_SIMD_ROW_H
#define NEAP_BACKENDS_CPU_SIMD_ROW_H

#include "backends/cpu/simd/tuned.h"

/* A sum in f32 takes at most this many terms before it is added to one in f64. */
enum { TERMS_IN_F32 = 64 };

VECTOR_INLINE float sum_of_lanes(floats x) {
    typedef float quad __attribute__((vector_size(16)));
    quad quads[QUADS];
    memcpy(quads, &x, sizeof x);
    quad sum = quads[0];
    UNROLLED
    for (int i = 1; i < QUADS; i++)
        sum += quads[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* The terms for up to `count` elements from `column` on. The other lanes may hold anything. */
typedef floats term_function(const void *row, int64_t column, int64_t count);

/* Calls `term` once for each vector of the row, in order. */
VECTOR_INLINE double row_sum(term_function *term, const void *row, int64_t width) {
    double total = 0;
    for (int64_t j = 0; j < width;) {
        int64_t end = least(width, j + (int64_t)TERMS_IN_F32 * CHAINED_LANES);
        floats sums[CHAINS] = {{0}};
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
static inline floats plain_term(const void *row, int64_t column, int64_t count) {
    return load_up_to((const float *)row + column, count);
}

/* The largest of the row's elements, leaving out NaN. */
VECTOR_INLINE float row_largest(const float *row, int64_t width) {
    floats best = splat(-INFINITY);
    int64_t j = 0;
    for (; j + LANES <= width; j += LANES)
        best = larger(load(row + j), best);
    if (j < width)
        best = larger(keep_up_to(load_up_to(row + j, width - j), width - j, best), best);
    float largest = best[0];
    for (int lane = 1; lane < LANES; lane++)
        largest = best[lane] > largest ? best[lane] : largest;
    return largest;
}

#endif
