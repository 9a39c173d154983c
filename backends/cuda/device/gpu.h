/* An open GPU, and the host functions that the back end's files share. */
#ifndef NEAP_BACKENDS_CUDA_DEVICE_GPU_H
#define NEAP_BACKENDS_CUDA_DEVICE_GPU_H

#include <cublasLt.h>
#include <cudaTypedefs.h>
#include <cuda_runtime.h>

#define KERNEL_INLINE inline __host__ __device__
#include "backends/backend.h"
#include "backends/copier.h"
#include "backends/kernels/math/element.h"

namespace neap_cuda {

/* Fetched through the runtime, so that the plug-in loads on a machine without a driver. */
struct driver_calls {
    PFN_cuGetErrorString_v6000 cuGetErrorString;
    PFN_cuMemGetAllocationGranularity_v10020 cuMemGetAllocationGranularity;
    PFN_cuMemAddressReserve_v10020 cuMemAddressReserve;
    PFN_cuMemAddressFree_v10020 cuMemAddressFree;
    PFN_cuMemCreate_v10020 cuMemCreate;
    PFN_cuMemRelease_v10020 cuMemRelease;
    PFN_cuMemMap_v10020 cuMemMap;
    PFN_cuMemUnmap_v10020 cuMemUnmap;
    PFN_cuMemSetAccess_v10020 cuMemSetAccess;
};

struct address_range {
    CUdeviceptr base;
    size_t reserved, mapped;
};

/* Pinned host memory that every transfer passes through. */
struct staging_area {
    char *memory;
    size_t capacity, used;
    size_t demand; /* bytes asked for since the last synchronisation */
    struct delivery *first_delivery, *last_delivery;
};

struct gpu : device {
    int ordinal;
    int code_capability; /* that the kernels in use were compiled for, such as 90 */
    int64_t most_blocks; /* that a kernel which loops over its work is launched with */
    cudaStream_t stream;
    cudaStream_t copy_stream; /* NULL until the copier is first used */
    driver_calls driver;
    address_range range;
    staging_area staging;
    graph *building; /* what the stream's work goes to instead of running, or NULL */
    cublasLtHandle_t blas;
    struct plan_cache *plans;
    struct dnn_state *dnn; /* NULL until cuDNN is first needed */
    struct recurrent_plan *recurrences;
};

inline bool has_tensor_cores_for(const gpu *gpu, neap_precision precision) {
    return gpu->fast_precisions & NEAP_BIT(precision);
}

/* Why a product may not use tensor cores, as a provider's `passed_over`. NULL if it may, and for
 * f64, which nobody expects there. */
inline const char *why_no_tensor_cores(const gpu *gpu, neap_dtype dtype, neap_precision precision) {
    if (dtype == NEAP_F64 || has_tensor_cores_for(gpu, precision))
        return nullptr;
    return gpu->fast_precisions ? "tensor cores: the precision is f32"
                                : "tensor cores: bf16 and tf32 need compute capability 8.0";
}

KERNEL_INLINE constexpr int64_t divide_up(int64_t count, int64_t by) {
    return (count + by - 1) / by;
}

template <typename T> KERNEL_INLINE constexpr T smaller(T a, T b) {
    return b < a ? b : a;
}

template <typename T> KERNEL_INLINE constexpr T larger(T a, T b) {
    return b > a ? b : a;
}

constexpr size_t round_up(size_t bytes, size_t multiple) {
    return (bytes + multiple - 1) / multiple * multiple;
}

inline gpu_traits traits_of(const gpu *gpu, size_t library_bytes = 0) {
    return {gpu->most_blocks, has_tensor_cores_for(gpu, NEAP_PRECISION_BF16), library_bytes};
}

/* Cuts scratch into aligned arrays. Without a base it only adds up their sizes, so one function
 * serves both to ask for scratch and to use it. */
struct scratch_layout {
    void *base = nullptr;
    size_t bytes = 0;

    template <typename T> T *take(int64_t count) {
        T *array = base ? reinterpret_cast<T *>(static_cast<char *>(base) + bytes) : nullptr;
        bytes += round_up(size_t(count) * sizeof(T), GPU_ALIGNMENT);
        return array;
    }
};

/* status.cpp. Each keeps the first failure, and returns false for one. */
bool fail(gpu *gpu, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool check(gpu *gpu, const char *call, cudaError_t status);
bool check(gpu *gpu, const char *call, CUresult status);
bool check(gpu *gpu, const char *call, cublasStatus_t status);

inline bool has_failed(const gpu *gpu) {
    return gpu->failure[0] != '\0';
}

#define CALL(gpu, function, ...) check(gpu, #function, function(__VA_ARGS__))
#define CALL_DRIVER(gpu, function, ...) check(gpu, #function, (gpu)->driver.function(__VA_ARGS__))

/* The current GPU is a setting of the calling thread, so every call from the library sets it. */
inline gpu *enter(device *base) {
    auto *self = static_cast<gpu *>(base);
    return CALL(self, cudaSetDevice, self->ordinal) ? self : nullptr;
}

/* copier.cpp */
extern const copier gpu_copier;

/* memory.cpp */
bool memory_open(gpu *gpu);
void *memory_reserve(gpu *gpu, size_t *bytes);
bool memory_commit(gpu *gpu, size_t bytes);
void memory_close(gpu *gpu);

/* transfer.cpp. begin_upload returns pinned memory, or NULL, for the caller to fill and pass to
 * end_upload. */
void *begin_upload(gpu *gpu, size_t bytes);
void end_upload(gpu *gpu, void *to, const void *staged, size_t bytes);
void upload(gpu *gpu, void *to, const void *host, size_t bytes);
void download(gpu *gpu, void *host, const void *from, size_t bytes);
/* Has the next synchronisation copy pinned bytes, which queued work will have written by then. */
void deliver(gpu *gpu, void *host, const void *pinned, size_t bytes);
void copy_on_device(gpu *gpu, void *to, const void *from, size_t bytes); /* unless to == from */
void synchronize(gpu *gpu);
void transfers_close(gpu *gpu);

/* graph.cpp. The last two are for use while one is built: after launching a kernel, and for the
 * pinned end of a copy, which is a download if it has a `host` to go to. */
graph *graph_open(gpu *gpu, const device_call *calls, size_t count);
void graph_launch(gpu *gpu, graph *graph);
void graph_close(gpu *gpu, graph *graph);
void graph_note_kernel(gpu *gpu);
void *graph_pin(gpu *gpu, void *host, size_t bytes);

/* copy.cu. Fails if the build has no code that this GPU can run. */
cudaError_t probe_kernels(cudaFuncAttributes *attributes);

/* recurrent.cu. As device::recurrent_reserve. */
size_t recurrent_reserve(const gpu *gpu, const recurrent_args &args);

#define DECLARE_KERNEL(name, arguments, ...) \
    void run_##name(gpu *gpu, const arguments &args, void *scratch);
FOR_EACH_KERNEL(DECLARE_KERNEL)
#undef DECLARE_KERNEL

#define DECLARE_NO_SCRATCH(name, arguments)
#define DECLARE_SCRATCH(name, arguments)
#define DECLARE_LIBRARY_SCRATCH(name, arguments) \
    size_t name##_scratch(const gpu *gpu, const arguments &args);
#define DECLARE_ROW(name, arguments, cost, cpu, gpu, traits) DECLARE_##gpu(name, arguments)
FOR_EACH_KERNEL(DECLARE_ROW)

} // namespace neap_cuda

#endif
