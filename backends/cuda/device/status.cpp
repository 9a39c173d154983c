/* Turns the statuses of the runtime, the driver and cuBLAS into a failure that names the call. */
#include "backends/cuda/device/gpu.h"

#include <cstdarg>

namespace neap_cuda {

bool fail(gpu *gpu, const char *format, ...) {
    if (has_failed(gpu))
        return false;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(gpu->failure, sizeof gpu->failure, format, arguments);
    va_end(arguments);
    return false;
}

bool check(gpu *gpu, const char *call, cudaError_t status) {
    if (status == cudaSuccess)
        return true;
    /* The runtime keeps a copy, which CUB would later report as its own. */
    (void)cudaGetLastError();
    return fail(gpu, "%s failed: %s", call, cudaGetErrorString(status));
}

bool check(gpu *gpu, const char *call, CUresult status) {
    if (status == CUDA_SUCCESS)
        return true;
    const char *text = nullptr;
    if (gpu->driver.cuGetErrorString(status, &text) != CUDA_SUCCESS)
        return fail(gpu, "%s failed: error %d", call, int(status));
    return fail(gpu, "%s failed: %s", call, text);
}

bool check(gpu *gpu, const char *call, cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS ||
           fail(gpu, "%s failed: %s", call, cublasLtGetStatusString(status));
}

} // namespace neap_cuda
