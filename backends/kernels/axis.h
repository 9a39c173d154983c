/* The kernels that work along one axis: running sums, shifts, triangles, rankings and
 * ranges. The rules in kernels.h hold here too. */
#ifndef NEAP_BACKENDS_KERNELS_AXIS_H
#define NEAP_BACKENDS_KERNELS_AXIS_H

#include "backends/kernels/math/element.h"
#include "backends/kernels/row.h"

/* From x [outer, length, inner] to out of the same shape: along the middle axis, the sum of an
 * element and those before it, or those after it if `backwards`. Floats are summed in double. Also
 * takes int64. */
struct axis_args {
    neap_dtype dtype;
    bool backwards;
    int64_t outer, length, inner;
    const void *x;
    void *out;
};

/* From x [batch, outer, length, inner] to out [batch, outer, out_length, inner], of any dtype.
 * Along the third axis, out[i] = x[i + shift_of], or 0 where that is outside x. */
struct shift_args {
    neap_dtype dtype;
    bool backwards;
    int64_t batch, outer, length, out_length, inner, padding;
    const int32_t *starts; /* [batch], or NULL for zeros */
    const void *x;
    void *out;
};

KERNEL_INLINE int64_t shift_of(const struct shift_args *args, int64_t example) {
    int64_t shift = (args->starts ? args->starts[example] : 0) - args->padding;
    return args->backwards ? -shift : shift;
}

/* out = x [matrices, rows, columns] on and below a diagonal, or above it, and 0 elsewhere. Any
 * dtype. The diagonal is from -rows to columns. Without x, out is bool and x is all true. */
struct triangle_args {
    neap_dtype dtype;
    bool upper;
    int64_t matrices, rows, columns, diagonal;
    const void *x;
    void *out;
};

KERNEL_INLINE bool is_in_triangle(const struct triangle_args *args, int64_t i) {
    int64_t diagonal = i % args->columns - i / args->columns % args->rows;
    return args->upper ? diagonal >= args->diagonal : diagonal <= args->diagonal;
}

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

HOST_INLINE struct cost shift_cost(const struct shift_args *args) {
    return cost_of(0,
                   array_bytes(args->dtype, args->batch * args->outer *
                                                (args->length + args->out_length) * args->inner));
}

HOST_INLINE struct cost triangle_cost(const struct triangle_args *args) {
    return cost_of(0, (1 + present(args->x)) *
                          array_bytes(args->dtype, args->matrices * args->rows * args->columns));
}

HOST_INLINE struct cost top_k_cost(const struct top_k_args *args) {
    return cost_of(0, array_bytes(args->dtype, args->rows * args->width) +
                          array_bytes(NEAP_I64, args->rows * args->k));
}

HOST_INLINE struct cost range_cost(const struct range_args *args) {
    return cost_of(0, array_bytes(args->dtype, args->count));
}

#define FOR_EACH_AXIS_KERNEL(KERNEL)                                              \
    KERNEL(cumsum, axis_args, axis_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)           \
    KERNEL(shift, shift_args, shift_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)          \
    KERNEL(triangle, triangle_args, triangle_cost, NO_SCRATCH, NO_SCRATCH, PLAIN) \
    KERNEL(top_k, top_k_args, top_k_cost, SCRATCH, NO_SCRATCH, PLAIN)             \
    KERNEL(range, range_args, range_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)

#endif
