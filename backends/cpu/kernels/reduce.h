/* How sums and extremes cut up [outer, length, inner]. A task takes whole strips, each some
 * neighbouring outputs, or with few of those a part of a strip's length. */
#ifndef NEAP_BACKENDS_CPU_KERNELS_REDUCE_H
#define NEAP_BACKENDS_CPU_KERNELS_REDUCE_H

#include "backends/cpu/simd/row.h"

/* Wide, so that a bias's gradient is cut by rows, each of which one thread has just written. */
enum { STRIP = 1024 };

enum { ROWS_AT_ONCE = 4 };

struct strip {
    const real *x;
    int64_t stride;    /* along the reduced axis */
    int64_t at, width; /* in the output */
    int64_t step;      /* between columns */
};

union partial {
    double sum;
    real extreme;
    int64_t position;
};

/* What tells the two apart. Partial results are [parts, outer, inner]. */
struct reducer {
    void (*rows)(const struct reduce_args *args,
                 struct range rows); /* of LANES or more, where inner is 1 */
    void (*columns)(const struct reduce_args *args, const struct strip *strip);
    void (*part)(const struct reduce_args *args, const struct strip *strip, struct range along,
                 union partial *partials);
    void (*join)(const struct reduce_args *args, union partial *partials, int parts);
};

extern const struct reducer TUNED(sums), TUNED(extremes);

#endif
