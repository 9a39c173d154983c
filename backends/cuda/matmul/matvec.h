/* The product of one row and a weight, as generating a token has it. */
#ifndef NEAP_BACKENDS_CUDA_MATMUL_MATVEC_H
#define NEAP_BACKENDS_CUDA_MATMUL_MATVEC_H

#include "backends/cuda/device/gpu.h"

namespace neap_cuda {

/* For arguments that pass gpu_multiplies_vector. */
void multiply_vector(gpu *gpu, const matmul_args &args);

} // namespace neap_cuda

#endif
