/* Hands tensors of [batch, heads, steps, width] to kernels. NULL gives NULL, or no data. */
#ifndef NEAP_AUTODIFF_OPS_NETWORK_HEADS_H
#define NEAP_AUTODIFF_OPS_NETWORK_HEADS_H

#include "tensor/compute.h"
#include "tensor/storage/narrow.h"
#include "tensor/view.h"

enum { BATCH_AXIS, HEAD_AXIS, STEP_AXIS, WIDTH_AXIS, HEADS_RANK };

static inline const struct tensor *with_dense_rows(const struct tensor *x) {
    return !x || x->strides[WIDTH_AXIS] == 1 ? x : tensor_packed(x);
}

/* Each step's heads lie side by side in memory, so that joining them is free. */
static inline struct tensor *new_heads(const struct tensor *like, bool is_narrow) {
    neap_shape shape = like->shape;
    shape.dims[HEAD_AXIS] = like->shape.dims[STEP_AXIS];
    shape.dims[STEP_AXIS] = like->shape.dims[HEAD_AXIS];
    return tensor_transpose(tensor_new_stored(like->ctx, like->dtype, shape, is_narrow), HEAD_AXIS,
                            STEP_AXIS);
}

static inline struct heads as_heads(const struct tensor *x) {
    if (!x)
        return (struct heads){0};
    return (struct heads){tensor_data(x), x->strides[BATCH_AXIS], x->strides[HEAD_AXIS],
                          x->strides[STEP_AXIS]};
}

#endif
