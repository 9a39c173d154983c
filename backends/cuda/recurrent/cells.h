/* neap's own LSTM and GRU on a GPU, for what cuDNN cannot do. */
#ifndef NEAP_BACKENDS_CUDA_RECURRENT_CELLS_H
#define NEAP_BACKENDS_CUDA_RECURRENT_CELLS_H

#include "backends/cuda/device/gpu.h"

namespace neap_cuda {

size_t cells_scratch(const gpu *gpu, const recurrent_args &args);
void run_cells(gpu *gpu, const recurrent_args &args, void *scratch);

size_t cells_backward_scratch(const gpu *gpu, const recurrent_args &args);
void run_cells_backward(gpu *gpu, const recurrent_args &args, void *scratch);

} // namespace neap_cuda

#endif
