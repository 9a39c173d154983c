/* The adapter to cuDNN's RNN calls, for one layer that runs forward in time over rows of one
 * length. dnn_absent.cpp takes its place in a build without cuDNN. */
#ifndef NEAP_BACKENDS_CUDA_LIBRARIES_DNN_RECURRENT_H
#define NEAP_BACKENDS_CUDA_LIBRARIES_DNN_RECURRENT_H

#include "backends/cuda/libraries/dnn.h"

namespace neap_cuda {

struct dnn_recurrence {
    size_t weight_bytes, workspace_bytes, reserve_bytes;
};

/* Valid until the GPU closes. */
dnn_choice<dnn_recurrence> dnn_find_recurrence(gpu *gpu, const recurrent_args &args);

/* Where each gate's block lies in a space of `weight_bytes`, the input's side first. */
struct dnn_weight_blocks {
    void *matrices[2][LSTM_GATES], *biases[2][LSTM_GATES];
};

dnn_weight_blocks dnn_locate_weights(gpu *gpu, const dnn_recurrence &plan, void *space);

/* Each has the arena's alignment, and none overlaps another. A GRU's c is NULL. */
struct dnn_recurrent_buffers {
    struct state {
        void *h, *c;
    } first, last, dfirst, dlast;
    void *x, *y, *weights, *dx, *dy, *dweights, *workspace, *reserve;
    int32_t *lengths;
};

void dnn_recur(gpu *gpu, const dnn_recurrence &plan, const dnn_recurrent_buffers &at);

/* Writes dx and dfirst, and adds to dweights unless that is NULL. */
void dnn_recur_backward(gpu *gpu, const dnn_recurrence &plan, const dnn_recurrent_buffers &at);

void dnn_close_recurrences(gpu *gpu);

} // namespace neap_cuda

#endif
