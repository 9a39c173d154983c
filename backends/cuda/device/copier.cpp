/* Copies between pinned memory and the arena on a stream of their own, beside the kernels. */
#include "backends/cuda/device/gpu.h"

namespace neap_cuda {
namespace {

cudaEvent_t event_of(fence *fence) {
    return reinterpret_cast<cudaEvent_t>(fence);
}

void *pin(device *base, size_t bytes) {
    gpu *self = enter(base);
    void *memory = nullptr;
    cudaError_t status = self ? cudaHostAlloc(&memory, bytes, cudaHostAllocDefault) : cudaSuccess;
    return status != cudaErrorMemoryAllocation && self && check(self, "cudaHostAlloc", status)
               ? memory
               : nullptr;
}

void unpin(device *base, void *memory) {
    if (gpu *self = enter(base))
        CALL(self, cudaFreeHost, memory);
}

bool has_copy_stream(gpu *gpu) {
    return gpu->copy_stream ||
           CALL(gpu, cudaStreamCreateWithFlags, &gpu->copy_stream, cudaStreamNonBlocking);
}

fence *open_fence(device *base) {
    gpu *self = enter(base);
    cudaEvent_t event = nullptr;
    if (!self || !has_copy_stream(self) ||
        !CALL(self, cudaEventCreateWithFlags, &event, cudaEventDisableTiming))
        return nullptr;
    if (CALL(self, cudaEventRecord, event, self->stream))
        return reinterpret_cast<fence *>(event);
    CALL(self, cudaEventDestroy, event);
    return nullptr;
}

void close_fence(device *base, fence *fence) {
    if (gpu *self = enter(base))
        CALL(self, cudaEventDestroy, event_of(fence));
}

const char *copy(const device *base, fence *after, void *to, const void *from, size_t bytes,
                 bool is_upload) {
    const auto *self = static_cast<const gpu *>(base);
    cudaMemcpyKind kind = is_upload ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    cudaError_t status = cudaSetDevice(self->ordinal);
    if (status == cudaSuccess)
        status = cudaStreamWaitEvent(self->copy_stream, event_of(after), cudaEventWaitDefault);
    if (status == cudaSuccess)
        status = cudaMemcpyAsync(to, from, bytes, kind, self->copy_stream);
    if (status == cudaSuccess)
        status = cudaStreamSynchronize(self->copy_stream);
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

} // namespace

const copier gpu_copier = {pin, unpin, open_fence, close_fence, copy};

} // namespace neap_cuda
