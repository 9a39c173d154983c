/* Hands tensors of [batch, heads, steps, width] to kernels. NULL gives NULL, or no data. */
#ifndef NEAP_AUTODIFF_OPS_NETWORK_HEADS_H
#define NEAP_AUTODIFF_OPS_NETWORK_HEADS_H

#include "tensor/compute.h"

enum { BATCH_AXIS, HEAD_AXIS, STEP_AXIS, WIDTH_AXIS, HEADS_RANK };

static inline const struct tensor *with_dense_rows(const struct tensor *x) {
    return !x || x->strides[WIDTH_AXIS] == 1 ? x : tensor_copy(x);
}

static inline struct heads as_heads(const struct tensor *x) {
    if (!x)
        return (struct heads){0};
    return (struct heads){tensor_data(x), x->strides[BATCH_AXIS], x->strides[HEAD_AXIS],
                          x->strides[STEP_AXIS]};
}

#endif
