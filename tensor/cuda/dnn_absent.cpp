/* Stands in for dnn.cpp on a host without cuDNN, and says so to whoever wants a convolution. */
#include "tensor/cuda/dnn.h"

namespace neap_cuda {

const dnn_plan *dnn_find_plan(gpu *gpu, const dnn_problem &problem) {
    fail(gpu, "convolution needs cuDNN, which this build lacks: install cuDNN 9 and build neap "
              "again, with -Dcudnn_folder if it is not beside the CUDA toolkit");
    return nullptr;
}

void dnn_convolve(gpu *gpu, const dnn_plan &plan, void *const operands[DNN_OPERANDS],
                  void *workspace) {
}

void dnn_close(gpu *gpu) {
}

} // namespace neap_cuda
