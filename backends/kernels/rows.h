/* The kernels that combine the elements of a row: reductions, softmax, norms and cross-entropy. */
#ifndef NEAP_BACKENDS_KERNELS_ROWS_H
#define NEAP_BACKENDS_KERNELS_ROWS_H

#include "backends/kernels/fault.h"
#include "backends/kernels/gpu_scratch.h"

enum reduce_op { REDUCE_SUM, REDUCE_MAX, REDUCE_MIN, REDUCE_ARGMAX, REDUCE_ARGMIN };

/* Reduces x [outer, length, inner] to out [outer, inner]. Sums take floats and int64, and the
 * others any dtype. NaN is more extreme than any number, the first extreme wins, and positions are
 * int64. */
struct reduce_args {
    neap_dtype dtype;
    enum reduce_op op;
    bool accumulate; /* float sums only: out += the sum */
    bool x_is_narrow;
    int64_t outer, length, inner;
    const void *x;
    void *out;
    void *rounded; /* fused, with a sum: gets a narrow copy of x, unless NULL */
    int64_t gap;   /* sums of plain floats only: the elements to skip after each of x's */
};

HOST_INLINE struct cost reduce_cost(const struct reduce_args *args) {
    bool finds = args->op == REDUCE_ARGMAX || args->op == REDUCE_ARGMIN;
    int64_t results = args->outer * args->inner;
    return cost_of((double)results * (double)args->length,
                   stored_bytes(args->dtype, args->x_is_narrow, results * args->length) *
                           (args->rounded ? 1.5 : 1) +
                       (1 + args->accumulate) *
                           array_bytes(finds ? NEAP_I64 : args->dtype, results));
}

/* A GPU takes a dense axis that is not short in longer segments. An extreme has a position. */
enum { GPU_LINE_SEGMENT = 8192, GPU_SHORTEST_LINE = 64, GPU_EXTREME_BYTES = 16 };

HOST_INLINE bool gpu_reduces_lines(const struct reduce_args *args) {
    return args->inner == 1 && args->length >= GPU_SHORTEST_LINE;
}

HOST_INLINE size_t reduce_gpu_scratch(const struct reduce_args *args, struct gpu_traits gpu) {
    size_t partial =
        args->op == REDUCE_SUM ? element_bytes(args->dtype) : (size_t)GPU_EXTREME_BYTES;
    return reduction_bytes(partial, args->outer * args->inner, args->length,
                           gpu_reduces_lines(args) ? (int)GPU_LINE_SEGMENT
                                                   : (int)GPU_COLUMN_SEGMENT);
}

/* Over the middle axis of [rows, width, inner], where inner is 1 on a queued device. softmax writes
 * y from x; softmax_backward writes dx from y and dy. */
struct softmax_args {
    neap_dtype dtype;
    bool logarithm;
    int64_t rows, width, inner;
    const void *x, *dy;
    void *y, *dx;
};

HOST_INLINE struct cost softmax_cost(const struct softmax_args *args) {
    return cost_of(0, (2 + present(args->dx)) *
                          array_bytes(args->dtype, args->rows * args->width * args->inner));
}

/* y = (x - mean) * rstd * scale + shift over the rows of [rows, width], where rstd is
 * 1 / sqrt(mean((x - mean)^2) + eps), and the mean counts as 0 unless `centered`.
 *   norm:          writes y, and each row's mean and rstd to statistics [rows, 2].
 *   norm_backward: reads x, scale, statistics and dy; writes dx, dscale and dshift.
 * scale, shift, dx, dscale and dshift may each be NULL. */
struct norm_args {
    neap_dtype dtype;
    bool centered;
    bool accumulate;               /* adds to dscale and dshift */
    bool x_is_narrow, y_is_narrow; /* and so are dx, and dy */
    bool adds_to_dx;               /* fused */
    int64_t rows, width;
    double eps;
    const void *x, *scale, *shift, *dy;
    void *y, *statistics, *dx, *dscale, *dshift;
};

HOST_INLINE struct cost norm_cost(const struct norm_args *args) {
    int64_t count = args->rows * args->width;
    return cost_of((double)count, (1 + present(args->dx) + args->adds_to_dx) *
                                          stored_bytes(args->dtype, args->x_is_narrow, count) +
                                      stored_bytes(args->dtype, args->y_is_narrow, count));
}

HOST_INLINE size_t norm_backward_gpu_scratch(const struct norm_args *args, struct gpu_traits gpu) {
    return reduction_bytes(2 * element_bytes(args->dtype), args->width, args->rows,
                           GPU_COLUMN_SEGMENT);
}

/* A row's log-sum-exp is its largest logit plus a rest, which a sum would round away. */
enum { ROW_LARGEST, ROW_REST, ROW_MASS, ROW_STATISTICS };

/* For logits [rows, classes] and targets [rows] (int32, int64 or uint8). A row with target t loses
 * -sum(q[j] log softmax[j]), where q[j] = w[j] ((1 - smoothing) (j == t) + smoothing / classes),
 * and w is class_weights [classes], or ones for NULL. The row's mass is sum(q).
 *   cross_entropy:          writes losses [rows], each w[t] to row_weights [rows], and statistics
 *                           [rows, ROW_STATISTICS]. Given dlogits, and all classes at once, it goes
 *                           on as the other does.
 *   cross_entropy_backward: writes dlogits, which may be `logits`, from statistics and dlosses
 *                           [rows].
 * An ignored row has loss, weight and gradient 0, whatever its logits. So has a row whose target is
 * out of range, for which the forward kernel raises FAULT_INDEX.
 *
 * Logits and class_weights may be a tile: `classes` out of `all_classes`, from `first_class` on.
 * Forward then takes the tiles in order, and joins each to what the earlier ones wrote. Without
 * smoothing or class weights, the last may be padded with logits of minus infinity. */
struct cross_entropy_args {
    neap_dtype dtype, target_dtype;
    bool is_narrow; /* the logits and their gradient */
    int64_t rows, classes, first_class, all_classes, ignore_index;
    double smoothing;
    const void *logits, *targets, *class_weights, *dlosses;
    void *losses, *row_weights, *statistics, *dlogits;
    struct fault_target fault;
};

KERNEL_INLINE bool is_scored(const struct cross_entropy_args *args, int64_t target) {
    return target != args->ignore_index && target >= 0 && target < args->all_classes;
}

/* Of a row over some of its classes, as if there were no others. */
struct row_score {
    double largest, rest, mass, loss, weight;
};

KERNEL_INLINE struct row_score join_scores(struct row_score a, struct row_score b) {
    struct row_score high = a.largest > b.largest ? a : b, low = a.largest > b.largest ? b : a;
    struct row_score both = {high.largest, high.rest, a.mass + b.mass, high.loss,
                             a.weight + b.weight};
    if (isinf(low.largest) && low.largest < 0) { /* whose rest and loss are then no numbers */
        both.loss = low.mass > 0 ? -low.largest : high.loss;
        return both;
    }
    double gap = high.largest - low.largest, rise = log1p(exp(low.rest - high.rest - gap));
    both.rest += rise;
    both.loss += low.loss + high.mass * rise + low.mass * (gap + both.rest - low.rest);
    return both;
}

HOST_INLINE struct cost cross_entropy_cost(const struct cross_entropy_args *args) {
    return cost_of(0, (1 + present(args->dlogits)) *
                          stored_bytes(args->dtype, args->is_narrow, args->rows * args->classes));
}

#define FOR_EACH_ROW_KERNEL(KERNEL)                                                                \
    KERNEL(reduce, reduce_args, reduce_cost, SCRATCH, SCRATCH, PLAIN)                              \
    KERNEL(softmax, softmax_args, softmax_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)                     \
    KERNEL(softmax_backward, softmax_args, softmax_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)            \
    KERNEL(norm, norm_args, norm_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)                              \
    KERNEL(norm_backward, norm_args, norm_cost, SCRATCH, SCRATCH, PLAIN)                           \
    KERNEL(cross_entropy, cross_entropy_args, cross_entropy_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)   \
    KERNEL(cross_entropy_backward, cross_entropy_args, cross_entropy_cost, NO_SCRATCH, NO_SCRATCH, \
           PLAIN)

#endif
