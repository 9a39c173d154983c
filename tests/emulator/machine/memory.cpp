/* Device memory, through the driver's virtual memory calls. It starts as NaN, and any access to it
 * outside its GPU's work is a segmentation fault. */
#include "tests/emulator/machine/machine.h"

#include <cuda.h>

#include <cstdlib>
#include <map>
#include <sys/mman.h>

namespace emulator {
namespace {

constexpr size_t GRANULE = size_t(2) << 20;

struct piece {
    size_t bytes;
    int gpu;
    bool has_access;
};

struct reservation {
    size_t bytes;
    void *mapping; /* a granule longer, to align the range and to fence its end */
};

std::map<CUdeviceptr, reservation> reservations;
std::map<CUdeviceptr, piece> mapped;
std::map<CUmemGenericAllocationHandle, piece> handles;

void *pointer(CUdeviceptr address) {
    return reinterpret_cast<void *>(address); /* NOLINT(performance-no-int-to-ptr): the API's */
}

/* The entry whose bytes include the address, or end(). */
template <typename Map> auto holder(Map &map, CUdeviceptr address) {
    auto next = map.upper_bound(address);
    if (next == map.begin())
        return map.end();
    --next;
    return address < next->first + next->second.bytes ? next : map.end();
}

bool is_whole_pieces(CUdeviceptr first, size_t bytes) {
    CUdeviceptr end = first;
    while (end < first + bytes && mapped.count(end))
        end += mapped[end].bytes;
    return bytes > 0 && end == first + bytes;
}

bool is_on_a_gpu(const CUmemLocation &location) {
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id >= 0 &&
           location.id < gpu_count();
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_UNKNOWN ? "a failure that was asked for" : "a broken contract";
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *kind,
                                       CUmemAllocationGranularity_flags option) {
    BEGIN_CALL(CUDA_ERROR_UNKNOWN);
    REQUIRE(is_on_a_gpu(kind->location), CUDA_ERROR_INVALID_VALUE, "no such location");
    *granularity = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *first, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    BEGIN_CALL(CUDA_ERROR_UNKNOWN);
    REQUIRE(bytes > 0 && bytes % GRANULE == 0 && alignment <= GRANULE && flags == 0,
            CUDA_ERROR_INVALID_VALUE, "%zu bytes aligned to %zu", bytes, alignment);
    void *mapping = mmap(nullptr, bytes + GRANULE, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *first = (reinterpret_cast<CUdeviceptr>(mapping) + GRANULE - 1) / GRANULE * GRANULE;
    reservations[*first] = {bytes, mapping};
    watch_range(pointer(*first), bytes);
    counts.objects++;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr first, size_t bytes) {
    BEGIN_CALL(CUDA_ERROR_UNKNOWN);
    REQUIRE(reservations.count(first) && reservations[first].bytes == bytes,
            CUDA_ERROR_INVALID_VALUE, "not a whole reservation");
    REQUIRE(mapped.lower_bound(first) == mapped.lower_bound(first + bytes),
            CUDA_ERROR_INVALID_VALUE, "some of the range is still mapped");
    forget_range(pointer(first));
    munmap(reservations[first].mapping, bytes + GRANULE);
    reservations.erase(first);
    counts.objects--;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *kind, unsigned long long flags) {
    BEGIN_CALL(CUDA_ERROR_UNKNOWN);
    REQUIRE(kind->type == CU_MEM_ALLOCATION_TYPE_PINNED && is_on_a_gpu(kind->location) &&
                flags == 0,
            CUDA_ERROR_INVALID_VALUE, "no such kind of memory");
    REQUIRE(bytes > 0 && bytes % GRANULE == 0, CUDA_ERROR_INVALID_VALUE, "%zu bytes", bytes);
    size_t taken = size_t(counts.mapped_bytes) +
                   (strtoull(setting("NEAP_EMULATOR_TAKEN_MIB"), nullptr, 10) << 20);
    if (taken + bytes > MEMORY_BYTES)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *handle = CUmemGenericAllocationHandle(++counts.allocations);
    handles[*handle] = {bytes, kind->location.id, false};
    counts.objects++;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    BEGIN_CALL(CUDA_ERROR_UNKNOWN);
    REQUIRE(handles.erase(handle), CUDA_ERROR_INVALID_VALUE, "no such handle");
    counts.objects--;
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr first, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    BEGIN_CALL(CUDA_ERROR_UNKNOWN);
    REQUIRE(handles.count(handle) && handles[handle].bytes == bytes && offset == 0 && flags == 0,
            CUDA_ERROR_INVALID_VALUE, "not the whole of a handle");
    auto range = holder(reservations, first);
    REQUIRE(first % GRANULE == 0 && range != reservations.end() &&
                range == holder(reservations, first + bytes - 1),
            CUDA_ERROR_INVALID_VALUE, "not reserved granules");
    REQUIRE(holder(mapped, first) == mapped.end() &&
                mapped.lower_bound(first) == mapped.lower_bound(first + bytes),
            CUDA_ERROR_INVALID_VALUE, "mapped already");
    if (mprotect(pointer(first), bytes, PROT_READ | PROT_WRITE) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* One entry in the page table for a granule makes it quick to protect. */
    madvise(pointer(first), bytes, MADV_HUGEPAGE);
    scribble(pointer(first), bytes);
    mprotect(pointer(first), bytes, PROT_NONE);
    mapped[first] = handles[handle];
    counts.mapped_bytes += int64_t(bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr first, size_t bytes, const CUmemAccessDesc *access,
                        size_t count) {
    BEGIN_CALL(CUDA_ERROR_UNKNOWN);
    REQUIRE(is_whole_pieces(first, bytes), CUDA_ERROR_INVALID_VALUE, "not whole mappings");
    REQUIRE(count == 1 && is_on_a_gpu(access->location) &&
                access->location.id == mapped[first].gpu &&
                access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            CUDA_ERROR_NOT_SUPPORTED, "only full access for the owner is emulated");
    for (auto each = mapped.find(first); each != mapped.lower_bound(first + bytes); ++each)
        each->second.has_access = true;
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr first, size_t bytes) {
    BEGIN_CALL(CUDA_ERROR_UNKNOWN);
    REQUIRE(is_whole_pieces(first, bytes), CUDA_ERROR_INVALID_VALUE, "not whole mappings");
    mapped.erase(mapped.find(first), mapped.lower_bound(first + bytes));
    madvise(pointer(first), bytes, MADV_DONTNEED);
    counts.mapped_bytes -= int64_t(bytes);
    return CUDA_SUCCESS;
}

} // namespace

bool is_device_memory(const void *first, size_t bytes) {
    auto start = reinterpret_cast<CUdeviceptr>(first);
    for (CUdeviceptr at = start; at < start + bytes;) {
        auto found = holder(mapped, at);
        if (found == mapped.end() || !found->second.has_access ||
            found->second.gpu != current_gpu())
            return false;
        at = found->first + found->second.bytes;
    }
    return true;
}

void set_memory_reachable(int gpu, bool reachable) {
    for (const auto &[first, piece] : mapped)
        if (piece.gpu == gpu && piece.has_access)
            mprotect(pointer(first), piece.bytes, reachable ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void *find_driver_function(const char *name) {
/* The cast holds each stand-in to the real header's signature. */
#define OFFER(function)               \
    if (strcmp(name, #function) == 0) \
    return reinterpret_cast<void *>(static_cast<decltype(&::function)>(&emulator::function))
    OFFER(cuGetErrorString);
    OFFER(cuMemGetAllocationGranularity);
    OFFER(cuMemAddressReserve);
    OFFER(cuMemAddressFree);
    OFFER(cuMemCreate);
    OFFER(cuMemRelease);
    OFFER(cuMemMap);
    OFFER(cuMemSetAccess);
    OFFER(cuMemUnmap);
    return nullptr;
}

} // namespace emulator
