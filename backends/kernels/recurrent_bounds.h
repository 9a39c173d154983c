/* The most that a GPU's recurrence may take. A plan made without a GPU counts on these, and the
 * plug-in passes over cuDNN if that asks for more. */
#ifndef NEAP_BACKENDS_KERNELS_RECURRENT_BOUNDS_H
#define NEAP_BACKENDS_KERNELS_RECURRENT_BOUNDS_H

#include "backends/kernels/recurrent.h"

static inline size_t most_recurrent_reserve(const struct recurrent_args *args) {
    return (1U << 20) + 2 * cell_reserve_bytes(args);
}

/* cuBLAS's largest workspace, and room for copies of the weights, the input and their gradients. */
static inline size_t most_recurrent_scratch(const struct recurrent_args *args) {
    int64_t weights = gate_count(args->cell) * args->hidden * (args->in + args->hidden + 2);
    size_t copies = 2 * (size_t)(weights + args->steps * args->batch * args->in);
    return (32U << 20) + most_recurrent_reserve(args) +
           copies * (args->dtype == NEAP_F64 ? sizeof(double) : sizeof(float));
}

#endif
