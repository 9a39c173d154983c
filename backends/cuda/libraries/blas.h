/* The adapter to cuBLASLt, in that library's own column-major terms. */
#ifndef NEAP_BACKENDS_CUDA_LIBRARIES_BLAS_H
#define NEAP_BACKENDS_CUDA_LIBRARIES_BLAS_H

#include "backends/cuda/device/gpu.h"

namespace neap_cuda {

/* Every pointer of a product has this alignment, so that addresses never choose the algorithm. */
constexpr size_t BLAS_ALIGNMENT = GPU_MATMUL_ALIGNMENT;

struct blas_layout {
    int64_t rows, columns, leading, batch_stride;
};

/* BLAS_BF16 has operands in bf16, and BLAS_NARROW its bias and its output too. Both sum in f32. */
enum blas_arithmetic : uint8_t { BLAS_F64, BLAS_F32, BLAS_TF32, BLAS_BF16, BLAS_NARROW };

/* All that chooses an algorithm. It has no padding, so that it can be compared as bytes. */
struct blas_problem {
    blas_layout a, b, out;
    size_t workspace_bytes;
    int32_t batches;
    blas_arithmetic arithmetic;
    bool transposes_a, transposes_b, has_bias;
};

struct blas_operands {
    const void *a, *b, *bias;
    void *out, *workspace;
    bool accumulate;
};

bool blas_open(gpu *gpu);
void blas_close(gpu *gpu);

/* BLAS_NOT_RUN if cuBLASLt has no algorithm for the problem, which is no failure, and also if it
 * failed. */
enum blas_outcome { BLAS_NOT_RUN, BLAS_RAN, BLAS_RAN_ON_TENSOR_CORES };

/* out = a b, plus out or a bias for each row. */
blas_outcome blas_multiply(gpu *gpu, const blas_problem &problem, const blas_operands &operands);

} // namespace neap_cuda

#endif
