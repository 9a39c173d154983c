/* Streams, and the copies and kernels on them. Nothing runs until a synchronisation, which is the
 * latest that a GPU may leave it, so a result that is read too early is never there. */
#include "tests/emulator/machine/machine.h"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <set>
#include <vector>

struct CUstream_st {
    int gpu;
    std::deque<std::function<void()>> queue;
    std::function<bool()> joint_work; /* comes after the queue */
    size_t done;                      /* how much work has left the queue */
};

/* A place in a stream's work. */
struct CUevent_st {
    cudaStream_t stream;
    size_t place;
};

namespace emulator {
namespace {

std::set<cudaStream_t> streams;
std::set<cudaEvent_t> events;
std::map<const void *, size_t> shared_allowances;
std::map<const char *, size_t> pinned_blocks;

bool is_pinned(const void *first, size_t bytes) {
    const auto *start = static_cast<const char *>(first);
    auto block = pinned_blocks.upper_bound(start);
    if (block == pinned_blocks.begin())
        return false;
    --block;
    return start + bytes <= block->first + block->second;
}

/* A line of JSON with what has happened since the last one. */
void trace() {
    static emulator_counts before;
    (void)fprintf(stderr,
                  "{\"kernels\": %" PRId64 ", \"library_calls\": %" PRId64
                  ", \"recurrent_calls\": %" PRId64 ", \"graph_launches\": %" PRId64
                  ", \"uploaded_bytes\": %" PRId64 ", \"downloaded_bytes\": %" PRId64
                  ", \"device_bytes\": %" PRId64 "}\n",
                  counts.kernels - before.kernels, counts.library_calls - before.library_calls,
                  counts.recurrent_calls - before.recurrent_calls,
                  counts.graph_launches - before.graph_launches,
                  counts.uploaded_bytes - before.uploaded_bytes,
                  counts.downloaded_bytes - before.downloaded_bytes,
                  EMULATOR_COUNTS_TRAFFIC ? counts.device_bytes - before.device_bytes : -1);
    before = counts;
}

void run_up_to(CUevent_st end) {
    for (cudaStream_t stream = end.stream; stream->done < end.place; stream->done++) {
        begin_counting_launch();
        stream->queue.front()();
        end_counting_launch();
        stream->queue.pop_front();
    }
}

CUevent_st end_of(cudaStream_t stream) {
    return {stream, stream->done + stream->queue.size()};
}

void run_queue(cudaStream_t stream) {
    if (stream->queue.empty())
        return;
    set_memory_reachable(stream->gpu, true);
    run_up_to(end_of(stream));
    set_memory_reachable(stream->gpu, false);
}

} // namespace

bool is_usable(cudaStream_t stream) {
    return streams.count(stream) > 0 && stream->gpu == current_gpu();
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
    if (!capture_work(stream, work, false))
        stream->queue.push_back(std::move(work));
}

void enqueue_joint_work(cudaStream_t stream, std::function<bool()> work) {
    stream->joint_work = std::move(work);
}

cudaError_t queue_kernel(const cudaLaunchConfig_t *config, const void *kernel,
                         std::function<void()> thread) {
    BEGIN_CALL_AS("cudaLaunchKernelEx", cudaErrorUnknown);
    dim3 grid = config->gridDim, block = config->blockDim;
    REQUIRE(is_usable(config->stream), cudaErrorInvalidResourceHandle, "not this GPU's stream");
    REQUIRE(grid.x >= 1 && grid.x <= INT32_MAX && block.x >= 1 && block.x <= 1024,
            cudaErrorInvalidConfiguration, "%u blocks of %u threads", grid.x, block.x);
    REQUIRE(grid.y * grid.z * block.y * block.z == 1 && config->numAttrs == 0,
            cudaErrorNotSupported, "only one dimension is emulated");
    size_t shared = config->dynamicSmemBytes;
    REQUIRE(shared <= USUAL_SHARED_BYTES || shared <= shared_allowances[kernel],
            cudaErrorInvalidValue, "the kernel has not asked for %zu bytes of shared memory",
            shared);
    counts.kernels++;
    std::function<void()> work = [=, thread = std::move(thread)] {
        run_grid(grid, block, shared, thread);
    };
    if (!capture_work(config->stream, work, true))
        enqueue(config->stream, std::move(work));
    return cudaSuccess;
}

} // namespace emulator

using namespace emulator;

cudaError_t cudaFuncSetAttribute(const void *func, cudaFuncAttribute attr, int value) {
    std::lock_guard<std::mutex> held(one_lock); /* a capture allows this call */
    REQUIRE(attr == cudaFuncAttributeMaxDynamicSharedMemorySize &&
                size_t(value) <= MOST_SHARED_BYTES,
            cudaErrorInvalidValue, "%d bytes of shared memory, or another attribute", value);
    shared_allowances[func] = size_t(value);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    BEGIN_CALL(cudaErrorUnknown);
    *pStream = *streams.insert(new CUstream_st{current_gpu(), {}, {}, 0}).first;
    counts.objects++;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(streams.count(stream), cudaErrorInvalidResourceHandle, "no such stream");
    REQUIRE(!spoils_its_capture(stream), cudaErrorStreamCaptureUnsupported,
            "the stream is being captured");
    REQUIRE(!stream->joint_work, cudaErrorNotSupported, "this hangs if another rank has failed");
    counts.synchronizations++;
    run_queue(stream);
    if (*setting("NEAP_EMULATOR_TRACE"))
        trace();
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(streams.count(stream), cudaErrorInvalidResourceHandle, "no such stream");
    REQUIRE(!spoils_its_capture(stream), cudaErrorStreamCaptureUnsupported,
            "the stream is being captured");
    run_queue(stream);
    set_memory_reachable(stream->gpu, true);
    if (stream->joint_work && stream->joint_work())
        stream->joint_work = nullptr;
    set_memory_reachable(stream->gpu, false);
    return stream->joint_work ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(!spoils_its_capture(stream), cudaErrorStreamCaptureUnsupported,
            "the stream is being captured");
    REQUIRE(streams.erase(stream), cudaErrorInvalidResourceHandle, "no such stream");
    delete stream;
    counts.objects--;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    BEGIN_CALL(cudaErrorUnknown);
    *event = *events.insert(new CUevent_st{}).first;
    counts.objects++;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(events.count(event) && is_usable(stream), cudaErrorInvalidResourceHandle,
            "no such event, or not this GPU's stream");
    REQUIRE(!spoils_its_capture(stream), cudaErrorNotSupported, "no event is emulated in a graph");
    *event = end_of(stream);
    return cudaSuccess;
}

/* Only this makes one stream's work come before another's. */
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(events.count(event) && is_usable(stream), cudaErrorInvalidResourceHandle,
            "no such event, or not this GPU's stream");
    if (event->stream && event->stream != stream)
        enqueue(stream, [end = *event] { run_up_to(end); });
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(events.erase(event), cudaErrorInvalidResourceHandle, "no such event");
    delete event;
    counts.objects--;
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags) {
    BEGIN_CALL(cudaErrorUnknown);
    if (posix_memalign(pHost, 256, size) != 0)
        return cudaErrorMemoryAllocation;
    pinned_blocks[static_cast<char *>(*pHost)] = size;
    counts.pinned_bytes += int64_t(size);
    counts.allocations++;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr) {
    BEGIN_CALL(cudaErrorUnknown);
    auto block = pinned_blocks.find(static_cast<char *>(ptr));
    REQUIRE(block != pinned_blocks.end(), cudaErrorInvalidValue, "not pinned memory");
    counts.pinned_bytes -= int64_t(block->second);
    pinned_blocks.erase(block);
    free(ptr);
    return cudaSuccess;
}

/* The real one takes pageable memory too, but may then wait for the stream. */
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    BEGIN_CALL(cudaErrorUnknown);
    bool from_host = kind == cudaMemcpyHostToDevice, to_host = kind == cudaMemcpyDeviceToHost;
    REQUIRE(is_usable(stream), cudaErrorInvalidResourceHandle, "not this GPU's stream");
    REQUIRE((from_host ? is_pinned : is_device_memory)(src, count), cudaErrorInvalidValue,
            "the source is not %s memory", from_host ? "pinned" : "device");
    REQUIRE((to_host ? is_pinned : is_device_memory)(dst, count), cudaErrorInvalidValue,
            "the destination is not %s memory", to_host ? "pinned" : "device");
    if (from_host)
        counts.uploaded_bytes += int64_t(count);
    if (to_host) {
        counts.downloaded_bytes += int64_t(count);
        scribble(dst, count);
    }
    enqueue(stream, [=] {
        if ((from_host || to_host) && !is_pinned(from_host ? src : dst, count)) {
            complain("cudaMemcpyAsync", "the pinned memory was freed before the copy ran");
            abort();
        }
        count_access(src, count, false);
        count_access(dst, count, true);
        memcpy(dst, src, count);
    });
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(is_usable(stream), cudaErrorInvalidResourceHandle, "not this GPU's stream");
    REQUIRE(is_device_memory(devPtr, count), cudaErrorInvalidValue, "not device memory");
    counts.kernels++;
    enqueue(stream, [=] {
        count_access(devPtr, count, true);
        memset(devPtr, value, count);
    });
    return cudaSuccess;
}
