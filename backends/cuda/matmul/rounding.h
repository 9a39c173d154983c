/* Copies of a matrix product's operands, rounded to bf16. */
#ifndef NEAP_BACKENDS_CUDA_MATMUL_ROUNDING_H
#define NEAP_BACKENDS_CUDA_MATMUL_ROUNDING_H

#include "backends/cuda/device/gpu.h"

namespace neap_cuda {

/* Whether the copies' elements are bf16. An older GPU gets the same values as f32. */
inline bool multiplies_bf16(const gpu *gpu) {
    return has_tensor_cores_for(gpu, NEAP_PRECISION_BF16);
}

/* The same product, of copies that it takes from the scratch. Their lines are aligned for tensor
 * cores, whatever the originals' are. */
matmul_args place_rounded(const gpu *gpu, scratch_layout &scratch, const matmul_args &given);

/* Fills the copies, in one launch at most. */
void round_operands(gpu *gpu, const matmul_args &given, const matmul_args &rounded);

} // namespace neap_cuda

#endif
