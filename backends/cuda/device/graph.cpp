/* CUDA graphs, made by capturing the stream while a list of calls is made.
 *
 * A graph freezes its kernels' arguments, and some hold a random key that moves with the step. So
 * before each launch those calls alone are captured again, into a graph that never runs, and its
 * kernels' arguments are copied to their twins. Kernels need not know about any of this. */
#include "backends/cuda/device/gpu.h"

#include <cstdlib>

namespace neap_cuda {

/* Pinned memory that a graph's copy reads or writes at each launch. The bytes follow. */
struct alignas(64) pinned_copy {
    pinned_copy *next;
    void *host; /* where a download goes; NULL for an upload */
    size_t bytes;
};

struct pinned_block {
    pinned_block *next;
    char *memory;
    size_t capacity, used;
};

/* A kernel whose arguments vary. */
struct varying_node {
    cudaGraphNode_t node, twin;
};

} // namespace neap_cuda

struct graph {
    const device_call *calls;
    size_t call_count;
    cudaGraph_t nodes;
    cudaGraphExec_t executable;
    neap_cuda::pinned_block *blocks;
    neap_cuda::pinned_copy *downloads;
    neap_cuda::varying_node *varying;
    size_t varying_count, twin_count;
    bool is_in_varying_call, has_run;
};

namespace neap_cuda {
namespace {

constexpr size_t LEAST_BLOCK = size_t(64) << 10;

template <typename T> T *or_fail(gpu *gpu, void *memory) {
    if (!memory)
        fail(gpu, "the host is out of memory");
    return static_cast<T *>(memory);
}

/* Allocating is forbidden during a capture, lest the graph count on its being repeated. */
bool allocate_pinned(gpu *gpu, void **memory, size_t bytes) {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    if (!CALL(gpu, cudaThreadExchangeStreamCaptureMode, &mode))
        return false;
    bool allocated = CALL(gpu, cudaHostAlloc, memory, bytes, cudaHostAllocDefault);
    CALL(gpu, cudaThreadExchangeStreamCaptureMode, &mode);
    return allocated;
}

pinned_block *block_with_room(gpu *gpu, graph *graph, size_t bytes) {
    if (graph->blocks && graph->blocks->capacity - graph->blocks->used >= bytes)
        return graph->blocks;
    auto *block = or_fail<pinned_block>(gpu, malloc(sizeof(pinned_block)));
    size_t capacity = larger(bytes, LEAST_BLOCK);
    void *memory = nullptr;
    if (!block || !allocate_pinned(gpu, &memory, capacity)) {
        free(block);
        return nullptr;
    }
    *block = {graph->blocks, static_cast<char *>(memory), capacity, 0};
    return graph->blocks = block;
}

cudaGraphNode_t newest_node(gpu *gpu) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaGraphNode_t *last = nullptr;
    size_t count = 0;
#if CUDART_VERSION >= 13000
    CALL(gpu, cudaStreamGetCaptureInfo, gpu->stream, &status, nullptr, nullptr, &last, nullptr,
         &count);
#else
    CALL(gpu, cudaStreamGetCaptureInfo, gpu->stream, &status, nullptr, nullptr, &last, &count);
#endif
    if (status == cudaStreamCaptureStatusActive && count == 1)
        return *last;
    fail(gpu, "a kernel was launched during a capture, but did not become a node");
    return nullptr;
}

/* Captures all calls, or once the graph is made, those that vary. The capture is this thread's
 * alone, so that it forbids nothing to contexts on other threads. */
cudaGraph_t capture_calls(gpu *gpu, graph *graph) {
    if (!CALL(gpu, cudaStreamBeginCapture, gpu->stream, cudaStreamCaptureModeThreadLocal))
        return nullptr;
    gpu->building = graph;
    for (size_t i = 0; i < graph->call_count && !has_failed(gpu); i++) {
        const device_call &call = graph->calls[i];
        graph->is_in_varying_call = call.varies;
        if (call.varies || !graph->executable)
            call.run(gpu, call.args, call.scratch);
    }
    gpu->building = nullptr;
    cudaGraph_t nodes = nullptr;
    CALL(gpu, cudaStreamEndCapture, gpu->stream, &nodes);
    return nodes;
}

void renew_arguments(gpu *gpu, graph *graph) {
    graph->twin_count = 0;
    cudaGraph_t twins = capture_calls(gpu, graph);
    if (graph->twin_count != graph->varying_count)
        fail(gpu, "a graph has %zu kernels with random keys, but other keys launch %zu",
             graph->varying_count, graph->twin_count);
    for (size_t i = 0; i < graph->varying_count && !has_failed(gpu); i++) {
        cudaKernelNodeParams parameters;
        if (CALL(gpu, cudaGraphKernelNodeGetParams, graph->varying[i].twin, &parameters))
            CALL(gpu, cudaGraphExecKernelNodeSetParams, graph->executable, graph->varying[i].node,
                 &parameters);
    }
    if (twins)
        CALL(gpu, cudaGraphDestroy, twins);
}

void add_varying(gpu *gpu, graph *graph, cudaGraphNode_t node) {
    size_t count = graph->varying_count;
    if ((count & (count - 1)) == 0) { /* capacities are powers of two */
        auto *grown = or_fail<varying_node>(
            gpu, reallocarray(graph->varying, larger<size_t>(2 * count, 1), sizeof(varying_node)));
        if (!grown)
            return;
        graph->varying = grown;
    }
    graph->varying[graph->varying_count++] = {node, nullptr};
}

} // namespace

void graph_note_kernel(gpu *gpu) {
    graph *graph = gpu->building;
    if (!graph->is_in_varying_call)
        return;
    if (!graph->executable)
        add_varying(gpu, graph, newest_node(gpu));
    else if (graph->twin_count++ < graph->varying_count)
        graph->varying[graph->twin_count - 1].twin = newest_node(gpu);
}

void *graph_pin(gpu *gpu, void *host, size_t bytes) {
    graph *graph = gpu->building;
    if (graph->is_in_varying_call) {
        fail(gpu, "a kernel with a random key cannot copy to or from the host in a graph");
        return nullptr;
    }
    size_t size = sizeof(pinned_copy) + round_up(bytes, alignof(pinned_copy));
    pinned_block *block = block_with_room(gpu, graph, size);
    if (!block)
        return nullptr;
    auto *copy = reinterpret_cast<pinned_copy *>(block->memory + block->used);
    block->used += size;
    *copy = {host ? graph->downloads : nullptr, host, bytes};
    if (host)
        graph->downloads = copy;
    return copy + 1;
}

graph *graph_open(gpu *gpu, const device_call *calls, size_t count) {
    auto *graph = or_fail<struct graph>(gpu, calloc(1, sizeof(struct graph)));
    if (!graph)
        return nullptr;
    graph->calls = calls;
    graph->call_count = count;
    graph->nodes = capture_calls(gpu, graph);
    if (!has_failed(gpu) &&
        CALL(gpu, cudaGraphInstantiateWithFlags, &graph->executable, graph->nodes, 0))
        return graph;
    graph_close(gpu, graph);
    return nullptr;
}

void graph_launch(gpu *gpu, graph *graph) {
    if (graph->has_run && graph->varying_count > 0)
        renew_arguments(gpu, graph);
    graph->has_run = true;
    if (has_failed(gpu) || !CALL(gpu, cudaGraphLaunch, graph->executable, gpu->stream))
        return;
    for (const pinned_copy *copy = graph->downloads; copy; copy = copy->next)
        deliver(gpu, copy->host, copy + 1, copy->bytes);
}

void graph_close(gpu *gpu, graph *graph) {
    if (graph->blocks && graph->has_run)
        synchronize(gpu); /* a launch may still be using them */
    if (graph->executable)
        CALL(gpu, cudaGraphExecDestroy, graph->executable);
    if (graph->nodes)
        CALL(gpu, cudaGraphDestroy, graph->nodes);
    while (pinned_block *block = graph->blocks) {
        graph->blocks = block->next;
        CALL(gpu, cudaFreeHost, block->memory);
        free(block);
    }
    free(graph->varying);
    free(graph);
}

} // namespace neap_cuda
