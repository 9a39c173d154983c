/* Counts a kernel's floating-point operations, for plans. Products are counted as their formulas
 * have them, whatever algorithm runs. The rest count about one for each element. */
#ifndef NEAP_TENSOR_ARITHMETIC_H
#define NEAP_TENSOR_ARITHMETIC_H

#include "tensor/kernels.h"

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

/* Two products going forward and five going back, for the keys that the middle query sees. */
static inline double attention_flops(const struct attention_args *args) {
    double middle = (double)args->queries / 2;
    double seen = fmin(middle + (double)args->highest + 1, (double)args->keys) -
                  fmax(middle + (double)args->lowest, 0);
    double scores = (double)(args->batch * args->heads * args->queries) * fmax(seen, 0);
    return (args->dout.data ? 10 : 4) * scores * (double)args->width;
}

static inline double convolution_flops(const struct convolution_args *args) {
    const struct convolution_shape *shape = &args->shape;
    int64_t outputs = shape->batch * shape->out_channels * out_plane(&shape->sliding);
    int64_t terms = shape->in_channels / shape->groups * tap_count(&shape->sliding);
    return 2 * (double)outputs * (double)terms;
}

/* Backward has two products for each of forward's. */
static inline double recurrent_flops(const struct recurrent_args *args) {
    int64_t weights = gate_count(args->cell) * args->hidden * (args->in + args->hidden);
    return (args->dh ? 4 : 2) * (double)(args->steps * args->batch) * (double)weights;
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
