/* The arena's memory: one range of addresses, backed piece by piece through the driver's virtual
 * memory calls. cudaMalloc could not grow a block in place. */
#include "backends/cuda/device/gpu.h"

namespace neap_cuda {
namespace {

template <typename Function> bool fetch(gpu *gpu, const char *name, Function *function) {
    void *address = nullptr;
#if CUDART_VERSION >= 12050
    constexpr unsigned signatures_of = 12000;
    bool answered = CALL(gpu, cudaGetDriverEntryPointByVersion, name, &address, signatures_of,
                         cudaEnableDefault);
#else
    bool answered = CALL(gpu, cudaGetDriverEntryPoint, name, &address, cudaEnableDefault);
#endif
    *function = reinterpret_cast<Function>(address);
    return answered && (address || fail(gpu, "the NVIDIA driver has no %s", name));
}

bool fetch_driver_calls(gpu *gpu) {
#define FETCH(name) fetch(gpu, #name, &gpu->driver.name)
    return FETCH(cuGetErrorString) && FETCH(cuMemGetAllocationGranularity) &&
           FETCH(cuMemAddressReserve) && FETCH(cuMemAddressFree) && FETCH(cuMemCreate) &&
           FETCH(cuMemRelease) && FETCH(cuMemMap) && FETCH(cuMemUnmap) && FETCH(cuMemSetAccess);
#undef FETCH
}

CUmemAllocationProp memory_on(const gpu *gpu) {
    CUmemAllocationProp kind = {};
    kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    kind.location.id = gpu->ordinal;
    return kind;
}

/* Running out is for the arena to report, in its own words. */
bool granted(gpu *gpu, const char *call, CUresult status) {
    return status != CUDA_ERROR_OUT_OF_MEMORY && check(gpu, call, status);
}

#define REQUEST(gpu, function, ...) granted(gpu, #function, (gpu)->driver.function(__VA_ARGS__))

} // namespace

bool memory_open(gpu *gpu) {
    CUmemAllocationProp kind = memory_on(gpu);
    return fetch_driver_calls(gpu) && CALL_DRIVER(gpu, cuMemGetAllocationGranularity, &gpu->granule,
                                                  &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
}

void *memory_reserve(gpu *gpu, size_t *bytes) {
    size_t size = round_up(smaller(*bytes, size_t(gpu->memory_bytes)), gpu->granule);
    while (size > 0 &&
           !REQUEST(gpu, cuMemAddressReserve, &gpu->range.base, size, gpu->granule, 0, 0))
        size = has_failed(gpu) ? 0 : size / 2 / gpu->granule * gpu->granule;
    if (size == 0)
        return nullptr;
    gpu->range.reserved = size;
    *bytes = smaller(*bytes, size);
    return reinterpret_cast<void *>(gpu->range.base); /* NOLINT(performance-no-int-to-ptr) */
}

bool memory_commit(gpu *gpu, size_t bytes) {
    address_range &range = gpu->range;
    if (bytes <= range.mapped)
        return true;
    CUdeviceptr start = range.base + range.mapped;
    size_t size = bytes - range.mapped;
    CUmemAllocationProp kind = memory_on(gpu);
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

    CUmemGenericAllocationHandle piece = 0;
    if (!REQUEST(gpu, cuMemCreate, &piece, size, &kind, 0))
        return false;
    bool mapped = REQUEST(gpu, cuMemMap, start, size, 0, piece, 0);
    /* From here on the mapping alone keeps the piece alive. */
    if (CALL_DRIVER(gpu, cuMemRelease, piece) && mapped &&
        REQUEST(gpu, cuMemSetAccess, start, size, &access, 1)) {
        range.mapped = bytes;
        return true;
    }
    if (mapped)
        CALL_DRIVER(gpu, cuMemUnmap, start, size);
    return false;
}

void memory_close(gpu *gpu) {
    if (gpu->range.mapped > 0)
        CALL_DRIVER(gpu, cuMemUnmap, gpu->range.base, gpu->range.mapped);
    if (gpu->range.reserved > 0)
        CALL_DRIVER(gpu, cuMemAddressFree, gpu->range.base, gpu->range.reserved);
}

} // namespace neap_cuda
