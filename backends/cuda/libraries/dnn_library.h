/* What the files that call cuDNN share. */
#ifndef NEAP_BACKENDS_CUDA_LIBRARIES_DNN_LIBRARY_H
#define NEAP_BACKENDS_CUDA_LIBRARIES_DNN_LIBRARY_H

#include "backends/cuda/device/gpu.h"

#include <cudnn.h>

namespace neap_cuda {

/* The first call loads cuDNN. NULL after any failure. */
cudnnHandle_t dnn_handle(gpu *gpu);

inline bool check(gpu *gpu, const char *call, cudnnStatus_t status) {
    return status == CUDNN_STATUS_SUCCESS ||
           fail(gpu, "%s failed: %s", call, cudnnGetErrorString(status));
}

inline bool is_unsupported(cudnnStatus_t status) {
    return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
}

inline cudnnDataType_t dnn_type(neap_dtype dtype) {
    return dtype == NEAP_F64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

/* cuDNN's default is TF32. */
inline cudnnMathType_t dnn_math(neap_dtype dtype, bool allows_tf32) {
    return dtype == NEAP_F32 && !allows_tf32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

} // namespace neap_cuda

#endif
