/* Sums across GPUs with NCCL, which is loaded when a team first needs it. The communicator is
 * non-blocking and has a stream of its own, so backward goes on beside a sum, and a rank that has
 * failed holds up no call of another's. */
#include "backends/cuda/libraries/link.h"

#include <nccl.h>

#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>

#define FOR_EACH_NCCL_CALL(EACH) \
    EACH(ncclGetVersion)         \
    EACH(ncclGetErrorString)     \
    EACH(ncclGetUniqueId)        \
    EACH(ncclCommInitRankConfig) \
    EACH(ncclCommGetAsyncError)  \
    EACH(ncclCommAbort)          \
    EACH(ncclAllReduce)

struct device_link {
#define DECLARE(name) decltype(&::name) name;
    FOR_EACH_NCCL_CALL(DECLARE)
#undef DECLARE
    neap_cuda::gpu *gpu;
    cudaStream_t stream;
    ncclComm_t communicator;
    const char *last_call; /* to blame for what goes wrong in the background */
    bool has_failed;
};

namespace neap_cuda {
namespace {

constexpr int FIRST_NON_BLOCKING = NCCL_VERSION(2, 14, 0);
static_assert(NCCL_VERSION_CODE >= FIRST_NON_BLOCKING,
              "NCCL is too old: build with -Dnccl=disabled");
static_assert(sizeof(ncclUniqueId) == LINK_TICKET_BYTES);

bool check(device_link *link, const char *call, ncclResult_t status) {
    link->last_call = call;
    if (status != ncclSuccess && status != ncclInProgress) {
        fail(link->gpu, "%s failed: %s", call, link->ncclGetErrorString(status));
        link->has_failed = true;
    }
    return !link->has_failed;
}

#define CALL_NCCL(link, function, ...) check(link, #function, (link)->function(__VA_ARGS__))

bool enter(device_link *link) {
    link->has_failed |= !CALL(link->gpu, cudaSetDevice, link->gpu->ordinal);
    return !link->has_failed;
}

/* The one that the environment names, or else the loader's own, or else the build's. */
void *open_library() {
    constexpr int flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
    const char *chosen = secure_getenv("NEAP_NCCL_LIBRARY");
    if (chosen && *chosen)
        return dlopen(chosen, flags);
    void *library = dlopen("libnccl.so.2", flags);
    return library ? library : dlopen(NEAP_NCCL_FOLDER "/libnccl.so.2", flags);
}

bool load(device_link *link, char why[DEVICE_TEXT_BYTES]) {
    void *library = open_library();
    if (!library) {
        (void)snprintf(why, DEVICE_TEXT_BYTES, "NCCL cannot be loaded: %s", dlerror());
        return false;
    }
    bool is_whole = true;
#define FETCH(name)                                                          \
    link->name = reinterpret_cast<decltype(&::name)>(dlsym(library, #name)); \
    is_whole = is_whole && link->name;
    FOR_EACH_NCCL_CALL(FETCH)
#undef FETCH
    dlclose(library); /* its code stays all the same */
    int version = 0;
    if (is_whole && link->ncclGetVersion(&version) == ncclSuccess && version >= FIRST_NON_BLOCKING)
        return true;
    (void)snprintf(why, DEVICE_TEXT_BYTES, "the library found is not NCCL 2.14 or later");
    return false;
}

bool identify(const gpu *gpu, uint64_t *identity) {
    cudaDeviceProp properties;
    if (cudaGetDeviceProperties(&properties, gpu->ordinal) != cudaSuccess)
        return false;
    uint64_t halves[2];
    static_assert(sizeof halves == sizeof properties.uuid);
    memcpy(halves, &properties.uuid, sizeof halves);
    *identity = halves[0] ^ halves[1];
    return true;
}

device_link *open_link(device *base, uint64_t *identity, char why[DEVICE_TEXT_BYTES]) {
    device_link found = {};
    found.gpu = static_cast<gpu *>(base);
    if (!load(&found, why))
        return nullptr;
    auto *link =
        identify(found.gpu, identity) ? static_cast<device_link *>(malloc(sizeof found)) : nullptr;
    if (link)
        *link = found;
    else
        (void)snprintf(why, DEVICE_TEXT_BYTES, "NCCL could not be set up");
    return link;
}

/* Aborting, unlike destroying, is right after a failure too. */
void close_link(device_link *link) {
    enter(link);
    if (link->communicator)
        (void)link->ncclCommAbort(link->communicator);
    if (link->stream)
        (void)cudaStreamDestroy(link->stream);
    free(link);
}

void issue_ticket(device_link *link, char ticket[LINK_TICKET_BYTES]) {
    ncclUniqueId id;
    if (enter(link) && CALL_NCCL(link, ncclGetUniqueId, &id))
        memcpy(ticket, &id, sizeof id);
}

void connect_link(device_link *link, const char ticket[LINK_TICKET_BYTES], int rank, int size) {
    ncclUniqueId id;
    memcpy(&id, ticket, sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (enter(link) &&
        CALL(link->gpu, cudaStreamCreateWithFlags, &link->stream, cudaStreamNonBlocking))
        CALL_NCCL(link, ncclCommInitRankConfig, &link->communicator, size, id, rank, &config);
    else
        link->has_failed = true;
}

ncclDataType_t type_of(neap_dtype dtype) {
    switch (dtype) {
    case NEAP_F32: return ncclFloat32;
    case NEAP_F64: return ncclFloat64;
    case NEAP_I64: return ncclInt64;
    default: return ncclUint8;
    }
}

void sum(device_link *link, neap_dtype dtype, void *data, size_t count) {
    if (enter(link))
        CALL_NCCL(link, ncclAllReduce, data, data, count, type_of(dtype), ncclSum,
                  link->communicator, link->stream);
}

link_state poll_link(device_link *link, bool until_summed) {
    const char *call = link->last_call;
    ncclResult_t state = ncclSuccess;
    if (!enter(link) || !CALL_NCCL(link, ncclCommGetAsyncError, link->communicator, &state) ||
        !check(link, call, state))
        return LINK_FAILED;
    if (state == ncclInProgress)
        return LINK_BUSY;
    cudaError_t progress = until_summed ? cudaStreamQuery(link->stream) : cudaSuccess;
    if (progress == cudaErrorNotReady)
        return LINK_BUSY;
    link->has_failed = !neap_cuda::check(link->gpu, "cudaStreamQuery", progress);
    return link->has_failed ? LINK_FAILED : LINK_READY;
}

} // namespace

const interconnect gpu_interconnect = {"NCCL",       open_link, close_link, issue_ticket,
                                       connect_link, sum,       poll_link};

} // namespace neap_cuda
