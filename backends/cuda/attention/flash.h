/* Attention whose heads are stored in bf16. */
#ifndef NEAP_BACKENDS_CUDA_ATTENTION_FLASH_H
#define NEAP_BACKENDS_CUDA_ATTENTION_FLASH_H

#include "backends/cuda/device/gpu.h"

namespace neap_cuda {

void flash_forward(gpu *gpu, const attention_args &args);
void flash_backward(gpu *gpu, const attention_args &args, void *scratch);

} // namespace neap_cuda

#endif
