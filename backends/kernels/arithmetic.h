/* Counts a kernel's floating-point operations, for plans and profiles. Products are counted as
 * their formulas have them, whatever algorithm runs. The rest count about one for each element. */
#ifndef NEAP_BACKENDS_KERNELS_ARITHMETIC_H
#define NEAP_BACKENDS_KERNELS_ARITHMETIC_H

#include "backends/kernels/kernels.h"

static inline double map_flops(const struct map_args *args) {
    return (double)args->walk.count;
}

static inline double reduce_flops(const struct reduce_args *args) {
    return (double)args->outer * (double)args->length * (double)args->inner;
}

static inline double norm_flops(const struct norm_args *args) {
    return (double)args->rows * (double)args->width;
}

static inline double channel_norm_flops(const struct channel_norm_args *args) {
    return (double)args->batch * (double)args->channels * (double)args->plane;
}

static inline double matmul_flops(const struct matmul_args *args) {
    return 2 * (double)args->batches * (double)args->m * (double)args->n * (double)args->k;
}

/* The pairs of a query i and a key j with j - i <= bound. */
static inline double pairs_up_to(const struct attention_args *args, int64_t bound) {
    double queries = (double)args->queries, keys = (double)args->keys, next = (double)bound + 1;
    double first = fmin(fmax(-next, 0), queries), end = fmin(fmax(keys - next, 0), queries);
    return (end - first) * (next + (first + end - 1) / 2) + (queries - end) * keys;
}

/* Two products going forward and five going back, for the keys that each query sees. */
static inline double attention_flops(const struct attention_args *args) {
    double seen = fmax(pairs_up_to(args, args->highest) - pairs_up_to(args, args->lowest - 1), 0);
    return (args->dout.data ? 10 : 4) * seen * (double)(args->batch * args->heads * args->width);
}

static inline double convolution_flops(const struct convolution_args *args) {
    const struct convolution_shape *shape = &args->shape;
    int64_t outputs = shape->batch * shape->out_channels * out_plane(&shape->sliding);
    int64_t terms = shape->in_channels / shape->groups * tap_count(&shape->sliding);
    return 2 * (double)outputs * (double)terms;
}

/* Backward has a product for the state's gradient, and one for each other that is wanted. */
static inline double recurrent_flops(const struct recurrent_args *args) {
    int of_inputs = args->dh ? (args->dx != NULL) + (args->dinput_weight != NULL) : 1;
    int of_states = args->dh ? 1 + (args->drecurrent_weight != NULL) : 1;
    int64_t gates = args->steps * args->batch * gate_count(args->cell) * args->hidden;
    return 2 * (double)gates * (double)(of_inputs * args->in + of_states * args->hidden);
}

static inline double no_flops(const void *args) {
    return 0;
}

/* clang-format off */
#define KERNEL_FLOPS(args)                                   \
    _Generic(args,                                           \
        const struct map_args *: map_flops,                  \
        const struct reduce_args *: reduce_flops,            \
        const struct norm_args *: norm_flops,                \
        const struct channel_norm_args *: channel_norm_flops, \
        const struct matmul_args *: matmul_flops,            \
        const struct attention_args *: attention_flops,      \
        const struct convolution_args *: convolution_flops,  \
        const struct recurrent_args *: recurrent_flops,      \
        default: no_flops)(args)
/* clang-format on */

#endif
