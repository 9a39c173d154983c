/* Stands in for the adapters on a host without cuDNN. It finds no plan for anything, which
 * leaves convolutions and recurrences to our own kernels. */
#include "backends/cuda/libraries/dnn.h"
#include "backends/cuda/libraries/dnn_recurrent.h"

namespace neap_cuda {

const bool HAS_DNN = false;

#define LACKS_DNN "cuDNN: this build lacks it"

void dnn_describe(char *text, size_t bytes) {
    (void)snprintf(text, bytes, "no cuDNN");
}

dnn_choice<dnn_plan> dnn_find_plan(gpu *gpu, const dnn_problem &problem) {
    return {nullptr, LACKS_DNN};
}

void dnn_convolve(gpu *gpu, const dnn_plan &plan, void *const operands[DNN_OPERANDS],
                  void *workspace) {
}

void dnn_close(gpu *gpu) {
}

dnn_choice<dnn_recurrence> dnn_find_recurrence(gpu *gpu, const recurrent_args &args) {
    return {nullptr, LACKS_DNN};
}

dnn_weight_blocks dnn_locate_weights(gpu *gpu, const dnn_recurrence &plan, void *space) {
    return {};
}

void dnn_recur(gpu *gpu, const dnn_recurrence &plan, const dnn_recurrent_buffers &at) {
}

void dnn_recur_backward(gpu *gpu, const dnn_recurrence &plan, const dnn_recurrent_buffers &at) {
}

void dnn_close_recurrences(gpu *gpu) {
}

} // namespace neap_cuda
