/* The plug-in's entry: finds a GPU, opens it, and presents it to the library as a device. */
#include "backends/cuda/libraries/blas.h"
#include "backends/cuda/libraries/dnn.h"
#include "backends/cuda/libraries/dnn_recurrent.h"
#include "backends/cuda/libraries/link.h"
#include "backends/plugin_entry.h"

#include <climits>
#include <cstdlib>

namespace neap_cuda {
namespace {

constexpr int BLOCKS_PER_MULTIPROCESSOR = 32;

/* The runtime takes any driver of its major version, but 12.0's would refuse the first update,
 * whose kernels have more than 4 KiB of arguments. */
constexpr int OLDEST_DRIVER = larger(CUDART_VERSION / 1000 * 1000, 12010);

template <typename Arguments, void (*RUN)(gpu *, const Arguments &, void *)>
void run_entry(device *base, const Arguments *args, void *scratch) {
    if (gpu *self = enter(base))
        RUN(self, *args, scratch);
}

template <typename Arguments, size_t (*SCRATCH)(const gpu *, const Arguments &)>
size_t scratch_entry(const device *base, const Arguments *args) {
    return SCRATCH(static_cast<const gpu *>(base), *args);
}

template <typename Arguments, size_t (*SCRATCH)(const Arguments *, gpu_traits)>
size_t stated_scratch(const device *base, const Arguments *args) {
    return SCRATCH(args, traits_of(static_cast<const gpu *>(base)));
}

#define OF_NO_SCRATCH(name, arguments) nullptr
#define OF_SCRATCH(name, arguments) stated_scratch<arguments, name##_gpu_scratch>
#define OF_LIBRARY_SCRATCH(name, arguments) scratch_entry<arguments, name##_scratch>
#define SET_ENTRY(name, arguments, cost, cpu, gpu, traits) \
    table.name = {OF_##gpu(name, arguments), run_entry<arguments, run_##name>};

kernels kernel_table() {
    kernels table = {};
    FOR_EACH_KERNEL(SET_ENTRY)
    return table;
}

bool read_ordinal(gpu *gpu, const char *variant) {
    if (!variant)
        return true;
    size_t digits = strspn(variant, "0123456789");
    if (digits == 0 || variant[digits] != '\0')
        return fail(gpu, "cuda takes a GPU's number after the colon, as in cuda:0");
    gpu->ordinal = int(smaller<long long>(strtoll(variant, nullptr, 10), INT_MAX));
    return true;
}

/* As CUDA numbers its releases: 12010 is 12.1. */
#define MAJOR_AND_MINOR(version) (version) / 1000, (version) % 1000 / 10

int driver_version() {
    int version = 0;
    return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

/* The runtime has one status for a driver that is absent and one that is old. */
bool check_driver(gpu *gpu) {
    int version = driver_version();
    if (version == 0)
        return fail(gpu, "no NVIDIA driver is installed");
    return version >= OLDEST_DRIVER ||
           fail(gpu, "the NVIDIA driver is too old: it runs CUDA %d.%d, and this build needs %d.%d",
                MAJOR_AND_MINOR(version), MAJOR_AND_MINOR(OLDEST_DRIVER));
}

bool find_gpu(gpu *gpu, const device_request *request) {
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if ((status == cudaSuccess || status == cudaErrorInsufficientDriver) && !check_driver(gpu))
        return false;
    if (status == cudaErrorStubLibrary)
        return fail(gpu, "no NVIDIA driver is loaded: the libcuda found is the toolkit's stub");
    if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0))
        return fail(gpu, "no GPU: the NVIDIA driver finds none%s",
                    getenv("CUDA_VISIBLE_DEVICES") ? " that CUDA_VISIBLE_DEVICES allows" : "");
    if (!check(gpu, "cudaGetDeviceCount", status))
        return false;
    if (!request->variant) /* a scheduler may show each rank only its own */
        gpu->ordinal = request->local_rank % count;
    return gpu->ordinal < count ||
           fail(gpu, "no GPU %d: the NVIDIA driver finds %d, numbered from 0", gpu->ordinal, count);
}

/* A GPU that the build has no code for runs our PTX, if the driver can compile that. */
bool find_code(gpu *gpu, const cudaDeviceProp &properties) {
    int capability = 10 * properties.major + properties.minor, driver = driver_version();
    cudaFuncAttributes attributes = {};
    cudaError_t status = probe_kernels(&attributes);
    gpu->code_capability = attributes.ptxVersion;
    gpu->keeps_bf16 = smaller(capability, gpu->code_capability) >= 80;
    switch (status) {
    case cudaErrorUnsupportedPtxVersion:
        return fail(gpu,
                    "the NVIDIA driver is too old for this build's PTX: it runs CUDA %d.%d, and "
                    "the %.64s needs PTX of %d.%d; update it, or add %d to -Dgpu_architectures",
                    MAJOR_AND_MINOR(driver), properties.name, MAJOR_AND_MINOR(CUDART_VERSION),
                    capability);
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
        return fail(gpu,
                    "the NVIDIA driver's PTX compiler is missing or disabled, and the %.64s needs "
                    "it; add %d to -Dgpu_architectures",
                    properties.name, capability);
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
        return fail(gpu, "this build has no code for the %.128s: add %d to -Dgpu_architectures",
                    properties.name, capability);
    default: return check(gpu, "cudaFuncGetAttributes", status);
    }
}

bool describe(gpu *gpu) {
    cudaDeviceProp properties;
    if (!CALL(gpu, cudaGetDeviceProperties, &properties, gpu->ordinal))
        return false;
    (void)snprintf(gpu->name, sizeof gpu->name, "cuda:%d", gpu->ordinal);
    (void)snprintf(gpu->description, sizeof gpu->description, "%.128s, sm_%d%d%s", properties.name,
                   properties.major, properties.minor,
                   HAS_DNN ? "" : ", built without cuDNN: convolution is slow");
    if (properties.major >= 8) /* older tensor cores take only f16 */
        gpu->fast_precisions = NEAP_BIT(NEAP_PRECISION_TF32) | NEAP_BIT(NEAP_PRECISION_BF16);
    gpu->memory_bytes = int64_t(properties.totalGlobalMem);
    gpu->most_blocks = smaller<int64_t>(
        int64_t(properties.multiProcessorCount) * BLOCKS_PER_MULTIPROCESSOR, GPU_MOST_BLOCKS);
    return find_code(gpu, properties);
}

void describe_software(device *base, char text[DEVICE_TEXT_BYTES]) {
    int driver = driver_version();
    char dnn[DEVICE_NAME_BYTES];
    dnn_describe(dnn, sizeof dnn);
    size_t blas = cublasLtGetVersion();
    (void)snprintf(text, DEVICE_TEXT_BYTES,
                   "built with CUDA %d.%d for sm_%d, driver for CUDA %d.%d, cuBLAS %zu.%zu.%zu, %s",
                   MAJOR_AND_MINOR(CUDART_VERSION), static_cast<gpu *>(base)->code_capability,
                   MAJOR_AND_MINOR(driver), blas / 10000, blas / 100 % 100, blas % 100, dnn);
}

/* Nobody is left to hear of a failure here, and each part is worth releasing regardless. */
void close_gpu(device *base) {
    auto *self = static_cast<gpu *>(base);
    if (self->stream && enter(self)) {
        CALL(self, cudaStreamSynchronize, self->stream);
        dnn_close_recurrences(self);
        dnn_close(self);
        blas_close(self);
        transfers_close(self);
        memory_close(self);
        if (self->copy_stream)
            CALL(self, cudaStreamDestroy, self->copy_stream);
        CALL(self, cudaStreamDestroy, self->stream);
    }
    free(self);
}

device *open_gpu(const device_request *request, char why[DEVICE_TEXT_BYTES]);

void *reserve_entry(device *base, size_t *bytes) {
    gpu *self = enter(base);
    return self ? memory_reserve(self, bytes) : nullptr;
}

bool commit_entry(device *base, size_t bytes) {
    gpu *self = enter(base);
    return self && memory_commit(self, bytes);
}

void upload_entry(device *base, void *to, const void *host, size_t bytes) {
    if (gpu *self = enter(base))
        upload(self, to, host, bytes);
}

void download_entry(device *base, void *host, const void *from, size_t bytes) {
    if (gpu *self = enter(base))
        download(self, host, from, bytes);
}

/* Even after a failure, so that no download outlives its destination. */
void synchronize_entry(device *base) {
    enter(base);
    synchronize(static_cast<gpu *>(base));
}

void *stream_entry(device *base) {
    gpu *self = enter(base);
    return self ? self->stream : nullptr;
}

graph *open_graph_entry(device *base, const device_call *calls, size_t count) {
    gpu *self = enter(base);
    return self ? graph_open(self, calls, count) : nullptr;
}

void launch_graph_entry(device *base, graph *graph) {
    if (gpu *self = enter(base))
        graph_launch(self, graph);
}

void close_graph_entry(device *base, graph *graph) {
    enter(base);
    graph_close(static_cast<gpu *>(base), graph);
}

const backend cuda_backend = {
    open_gpu,          close_gpu,         reserve_entry,     commit_entry,     upload_entry,
    download_entry,    synchronize_entry, stream_entry,      open_graph_entry, launch_graph_entry,
    close_graph_entry, &gpu_interconnect, describe_software, &gpu_copier};

device *open_gpu(const device_request *request, char why[DEVICE_TEXT_BYTES]) {
    auto *self = static_cast<gpu *>(calloc(1, sizeof(gpu)));
    if (!self) {
        (void)snprintf(why, DEVICE_TEXT_BYTES, "the host is out of memory");
        return nullptr;
    }
    self->backend = &cuda_backend;
    self->kernels = kernel_table();
    self->recurrent_reserve = scratch_entry<recurrent_args, neap_cuda::recurrent_reserve>;
    self->chunk_rows = GPU_CHUNK_ROWS;
    self->alignment = GPU_ALIGNMENT;
    self->threads = 1;
    self->queued = true;
    if (read_ordinal(self, request->variant) && find_gpu(self, request) && enter(self) &&
        describe(self) &&
        CALL(self, cudaStreamCreateWithFlags, &self->stream, cudaStreamNonBlocking) &&
        memory_open(self) && blas_open(self))
        return self;
    memcpy(why, self->failure, DEVICE_TEXT_BYTES);
    close_gpu(self);
    return nullptr;
}

} // namespace
} // namespace neap_cuda

extern "C" NEAP_API const plugin_entry PLUGIN_ENTRY = {{NEAP_VERSION_TEXT, sizeof(device)},
                                                       &neap_cuda::cuda_backend};
