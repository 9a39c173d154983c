/* The kernels that work along one axis: running sums, flips, rankings and ranges. The rules in
 * kernels.h hold here too. */
#ifndef NEAP_BACKENDS_KERNELS_AXIS_H
#define NEAP_BACKENDS_KERNELS_AXIS_H

#include "backends/kernels/math/element.h"
#include "backends/kernels/row.h"

/* From x [outer, length, inner] to out of the same shape, along the middle axis.
 *   cumsum: the sum of an element and those before it, or those after it if `backwards`. Floats
 *           are summed in double. Also takes int64.
 *   flip:   the elements from last to first. Any dtype. */
struct axis_args {
    neap_dtype dtype;
    bool backwards;
    int64_t outer, length, inner;
    const void *x;
    void *out;
};

/* The positions [rows, k] of the k elements with the highest rank_of in each row of x
 * [rows, width], highest first. Of equal ones the earlier comes first. Any dtype. */
struct top_k_args {
    neap_dtype dtype;
    bool smallest;
    int64_t rows, width, k;
    const void *x;
    int64_t *positions;
};

/* Puts every dtype in one order, with NaN above all numbers and -0 equal to 0. */
KERNEL_INLINE int64_t rank_of(const struct top_k_args *args, int64_t i) {
    int64_t rank;
    if (is_float(args->dtype)) {
        double value = load_real(args->dtype, args->x, i), size = fabs(value);
        memcpy(&rank, &size, sizeof rank);
        rank = isnan(value) ? INT64_MAX : rank;
        rank = value < 0 ? -rank : rank;
    } else {
        rank = load_integer(args->dtype, args->x, i);
    }
    return args->smallest ? ~rank : rank;
}

struct ranked {
    int64_t rank, position;
};

KERNEL_INLINE bool outranks(struct ranked a, struct ranked b) {
    return a.rank > b.rank || (a.rank == b.rank && a.position < b.position);
}

/* out[i] = start + i * step, computed in double and converted as by store_real. Any dtype. */
struct range_args {
    neap_dtype dtype;
    int64_t count;
    double start, step;
    void *out;
};

HOST_INLINE struct cost axis_cost(const struct axis_args *args) {
    return cost_of(0, 2 * array_bytes(args->dtype, args->outer * args->length * args->inner));
}

HOST_INLINE struct cost top_k_cost(const struct top_k_args *args) {
    return cost_of(0, array_bytes(args->dtype, args->rows * args->width) +
                          array_bytes(NEAP_I64, args->rows * args->k));
}

HOST_INLINE struct cost range_cost(const struct range_args *args) {
    return cost_of(0, array_bytes(args->dtype, args->count));
}

#define FOR_EACH_AXIS_KERNEL(KERNEL)                                     \
    KERNEL(cumsum, axis_args, axis_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)  \
    KERNEL(flip, axis_args, axis_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)    \
    KERNEL(top_k, top_k_args, top_k_cost, NO_SCRATCH, NO_SCRATCH, PLAIN) \
    KERNEL(range, range_args, range_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)

#endif
