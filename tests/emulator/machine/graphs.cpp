/* Stream capture and graphs. A capturing stream turns its work into a chain of nodes, whose
 * arguments are frozen, and the calls that CUDA forbids meanwhile fail and spoil the capture. */
#include "tests/emulator/machine/machine.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <thread>
#include <vector>

struct CUgraphNode_st {
    std::function<void()> work;
    bool is_kernel;
};

struct CUgraph_st {
    int gpu;
    std::deque<CUgraphNode_st> nodes; /* each depends on the one before */
};

struct CUgraphExec_st {
    int gpu;
    std::vector<std::function<void()>> work;
    std::map<cudaGraphNode_t, size_t> places; /* of the original's nodes, while that exists */
    cudaGraph_t original;
};

namespace emulator {
namespace {

struct capture {
    cudaGraph_t graph;
    cudaGraphNode_t newest;
    cudaStreamCaptureMode mode;
    std::thread::id thread;
    bool is_spoilt;
};

std::map<cudaStream_t, capture> captures;
std::set<cudaGraph_t> graphs;
std::set<cudaGraphNode_t> kernel_nodes;
std::set<cudaGraphExec_t> executables;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

/* They allocate or free, which a graph would not repeat. */
const char *const UNSAFE_CALLS[] = {"cudaHostAlloc",   "cudaFreeHost", "cuMemCreate",
                                    "cuMemMap",        "cuMemUnmap",   "cublasLtCreate",
                                    "cublasLtDestroy", "cudnnCreate",  "cudnnDestroy"};

/* As the description of cudaThreadExchangeStreamCaptureMode has it. */
bool forbids_unsafe_calls(const capture &capture) {
    if (thread_mode == cudaStreamCaptureModeRelaxed)
        return false;
    if (capture.thread == std::this_thread::get_id())
        return capture.mode != cudaStreamCaptureModeRelaxed;
    return thread_mode == cudaStreamCaptureModeGlobal &&
           capture.mode == cudaStreamCaptureModeGlobal;
}

void destroy(cudaGraph_t graph) {
    for (CUgraphNode_st &node : graph->nodes)
        kernel_nodes.erase(&node);
    for (cudaGraphExec_t executable : executables)
        if (executable->original == graph)
            executable->places.clear();
    delete graph;
}

} // namespace

bool spoils_a_capture(const char *function) {
    auto is_named = [&](const char *name) { return strcmp(name, function) == 0; };
    if (captures.empty() ||
        std::none_of(std::begin(UNSAFE_CALLS), std::end(UNSAFE_CALLS), is_named))
        return false;
    bool spoils = false;
    for (auto &[stream, capture] : captures)
        if (forbids_unsafe_calls(capture))
            spoils = capture.is_spoilt = true;
    if (spoils)
        complain(function, "not permitted during a capture");
    return spoils;
}

bool spoils_its_capture(cudaStream_t stream) {
    auto found = captures.find(stream);
    if (found != captures.end())
        found->second.is_spoilt = true;
    return found != captures.end();
}

bool capture_work(cudaStream_t stream, std::function<void()> &work, bool is_kernel) {
    auto found = captures.find(stream);
    if (found == captures.end())
        return false;
    capture &capture = found->second;
    capture.newest = &capture.graph->nodes.emplace_back(CUgraphNode_st{std::move(work), is_kernel});
    if (is_kernel)
        kernel_nodes.insert(capture.newest);
    return true;
}

} // namespace emulator

using namespace emulator;

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    BEGIN_CALL(cudaErrorUnknown);
    std::swap(*mode, thread_mode);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(stream && stream != cudaStreamLegacy, cudaErrorStreamCaptureUnsupported,
            "the legacy stream cannot be captured");
    REQUIRE(is_usable(stream), cudaErrorInvalidResourceHandle, "not this GPU's stream");
    REQUIRE(!captures.count(stream), cudaErrorIllegalState, "the stream is being captured already");
    captures[stream] = {new CUgraph_st{current_gpu(), {}}, nullptr, mode,
                        std::this_thread::get_id(), false};
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus *captureStatus_out,
                                     unsigned long long *id_out, cudaGraph_t *graph_out,
                                     const cudaGraphNode_t **dependencies_out,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData **edgeData_out,
#endif
                                     size_t *numDependencies_out) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(is_usable(stream), cudaErrorInvalidResourceHandle, "not this GPU's stream");
    REQUIRE(!id_out && !graph_out && dependencies_out && numDependencies_out, cudaErrorNotSupported,
            "only the dependencies are emulated");
    auto found = captures.find(stream);
    *captureStatus_out = found == captures.end()   ? cudaStreamCaptureStatusNone
                         : found->second.is_spoilt ? cudaStreamCaptureStatusInvalidated
                                                   : cudaStreamCaptureStatusActive;
    if (*captureStatus_out == cudaStreamCaptureStatusActive) {
        *dependencies_out = &found->second.newest;
        *numDependencies_out = found->second.newest ? 1 : 0;
    }
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    std::lock_guard<std::mutex> held(one_lock);
    *pGraph = nullptr;
    REQUIRE(captures.count(stream), cudaErrorIllegalState, "the stream is not being captured");
    capture ended = captures[stream];
    captures.erase(stream); /* even if the call fails */
    bool is_own =
        ended.thread == std::this_thread::get_id() || ended.mode == cudaStreamCaptureModeRelaxed;
    if (must_fail(__func__) || !is_own || ended.is_spoilt) {
        destroy(ended.graph);
        REQUIRE(is_own, cudaErrorStreamCaptureWrongThread, "another thread began the capture");
        return ended.is_spoilt ? cudaErrorStreamCaptureInvalidated : cudaErrorUnknown;
    }
    *pGraph = *graphs.insert(ended.graph).first;
    counts.objects++;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(graphs.erase(graph), cudaErrorInvalidValue, "no such graph");
    destroy(graph);
    counts.objects--;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(graphs.count(graph), cudaErrorInvalidValue, "no such graph");
    REQUIRE(flags == 0, cudaErrorNotSupported, "no flags are emulated");
    auto *executable = new CUgraphExec_st{graph->gpu, {}, {}, graph};
    for (CUgraphNode_st &node : graph->nodes) {
        executable->places[&node] = executable->work.size();
        executable->work.push_back(node.work);
    }
    *pGraphExec = *executables.insert(executable).first;
    counts.graphs++;
    counts.objects++;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(executables.erase(graphExec), cudaErrorInvalidValue, "no such graph");
    delete graphExec;
    counts.objects--;
    return cudaSuccess;
}

/* The real parameters point into the node, and are good for as long as it is. So are these. */
cudaError_t cudaGraphKernelNodeGetParams(cudaGraphNode_t node, cudaKernelNodeParams *pNodeParams) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(kernel_nodes.count(node), cudaErrorInvalidValue, "not one of the runtime's kernels");
    *pNodeParams = {};
    pNodeParams->kernelParams = reinterpret_cast<void **>(node);
    return cudaSuccess;
}

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t hGraphExec, cudaGraphNode_t node,
                                             const cudaKernelNodeParams *pNodeParams) {
    BEGIN_CALL(cudaErrorUnknown);
    auto *source = reinterpret_cast<cudaGraphNode_t>(pNodeParams->kernelParams);
    REQUIRE(executables.count(hGraphExec) && hGraphExec->places.count(node) && node->is_kernel,
            cudaErrorInvalidValue, "not a kernel of the graph that this was made from");
    REQUIRE(kernel_nodes.count(source), cudaErrorInvalidValue, "the parameters' node is gone");
    hGraphExec->work[hGraphExec->places[node]] = source->work;
    counts.graph_updates++;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(executables.count(graphExec) && graphExec->gpu == current_gpu(), cudaErrorInvalidValue,
            "not this GPU's graph");
    REQUIRE(is_usable(stream), cudaErrorInvalidResourceHandle, "not this GPU's stream");
    REQUIRE(!spoils_its_capture(stream), cudaErrorStreamCaptureUnsupported,
            "the stream is being captured");
    for (const auto &work : graphExec->work) /* copies, which later updates do not reach */
        enqueue(stream, work);
    counts.graph_launches++;
    counts.graph_nodes += int64_t(graphExec->work.size());
    return cudaSuccess;
}
