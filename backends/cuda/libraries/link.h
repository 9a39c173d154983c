/* The GPUs' interconnect. */
#ifndef NEAP_BACKENDS_CUDA_LIBRARIES_LINK_H
#define NEAP_BACKENDS_CUDA_LIBRARIES_LINK_H

#include "backends/cuda/device/gpu.h"
#include "backends/interconnect.h"

namespace neap_cuda {

extern const interconnect gpu_interconnect;

} // namespace neap_cuda

#endif
