/* Runs convolutions on cuDNN. A problem gets the first deterministic algorithm that the library's
 * heuristic lists and whose workspace is modest, never one chosen by timing or by free memory. */
#include "backends/cuda/libraries/dnn.h"

#include "backends/cuda/libraries/dnn_library.h"

#include <cstdlib>
#include <type_traits>

namespace neap_cuda {

/* The descriptors are set anew for each call. The oldest plan makes way, as for cuBLAS. */
struct dnn_state {
    static constexpr int CAPACITY = 512;
    cudnnHandle_t handle;
    cudnnTensorDescriptor_t x, y;
    cudnnFilterDescriptor_t weight;
    cudnnConvolutionDescriptor_t convolution;
    dnn_plan plans[CAPACITY];
    int64_t made;
};

namespace {

static_assert(std::has_unique_object_representations_v<dnn_problem>);

constexpr int MOST_RANK = 2 + SPATIAL_AXES;

/* The heuristic lists an algorithm once for each type of arithmetic. */
constexpr int MOST_CANDIDATES = 2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT;

bool check_version(gpu *gpu) {
    int loaded = int(cudnnGetVersion() / 100), major = loaded / 100, minor = loaded % 100;
    return (major == CUDNN_MAJOR && minor >= CUDNN_MINOR) ||
           fail(gpu,
                "cuDNN %d.%d was loaded, but this build needs %d.%d or a later %d: see "
                "LD_LIBRARY_PATH, or build again with -Dcudnn_folder",
                major, minor, CUDNN_MAJOR, CUDNN_MINOR, CUDNN_MAJOR);
}

bool dnn_open(gpu *gpu) {
    if (!check_version(gpu))
        return false;
    dnn_state *dnn = gpu->dnn = static_cast<dnn_state *>(calloc(1, sizeof(dnn_state)));
    if (!dnn)
        return fail(gpu, "the host is out of memory");
    if (CALL(gpu, cudnnCreate, &dnn->handle) &&
        CALL(gpu, cudnnSetStream, dnn->handle, gpu->stream) &&
        CALL(gpu, cudnnCreateTensorDescriptor, &dnn->x) &&
        CALL(gpu, cudnnCreateTensorDescriptor, &dnn->y) &&
        CALL(gpu, cudnnCreateFilterDescriptor, &dnn->weight) &&
        CALL(gpu, cudnnCreateConvolutionDescriptor, &dnn->convolution))
        return true;
    dnn_close(gpu);
    return false;
}

/* cuDNN counts in int. */
bool is_small_enough(const dnn_problem &problem) {
    for (const slide &slide : problem.shape.sliding.axes)
        if (slide.in + 2 * slide.padding > INT32_MAX)
            return false;
    return larger(problem.elements(DNN_WEIGHT),
                  larger(problem.elements(DNN_X), problem.elements(DNN_Y))) <= INT32_MAX;
}

bool describe(gpu *gpu, const dnn_problem &problem) {
    const convolution_shape &shape = problem.shape;
    int x[MOST_RANK] = {int(shape.batch), int(shape.in_channels)};
    int y[MOST_RANK] = {int(shape.batch), int(shape.out_channels)};
    int weight[MOST_RANK] = {int(shape.out_channels), int(shape.in_channels / shape.groups)};
    int padding[SPATIAL_AXES], stride[SPATIAL_AXES], dilation[SPATIAL_AXES], axes = 0;
    for (int axis = first_library_axis(&shape.sliding); axis < SPATIAL_AXES; axis++, axes++) {
        const slide &slide = shape.sliding.axes[axis];
        x[2 + axes] = int(slide.in);
        y[2 + axes] = int(slide.out);
        weight[2 + axes] = int(slide.taps);
        padding[axes] = int(slide.padding);
        stride[axes] = int(slide.stride);
        dilation[axes] = int(slide.dilation);
    }
    cudnnDataType_t type = dnn_type(problem.dtype);
    const dnn_state &dnn = *gpu->dnn;
    return CALL(gpu, cudnnSetTensorNdDescriptorEx, dnn.x, CUDNN_TENSOR_NCHW, type, 2 + axes, x) &&
           CALL(gpu, cudnnSetTensorNdDescriptorEx, dnn.y, CUDNN_TENSOR_NCHW, type, 2 + axes, y) &&
           CALL(gpu, cudnnSetFilterNdDescriptor, dnn.weight, type, CUDNN_TENSOR_NCHW, 2 + axes,
                weight) &&
           CALL(gpu, cudnnSetConvolutionNdDescriptor, dnn.convolution, axes, padding, stride,
                dilation, CUDNN_CROSS_CORRELATION, type) &&
           CALL(gpu, cudnnSetConvolutionGroupCount, dnn.convolution, int(shape.groups)) &&
           CALL(gpu, cudnnSetConvolutionMathType, dnn.convolution,
                dnn_math(problem.dtype, problem.allows_tf32));
}

template <typename Function> struct named {
    const char *name;
    Function call;
};

#define NAMED(function) (named<decltype(&(function))>{#function, function})

/* The three directions have calls of one form, over their own types. */
template <typename Candidate, typename List, typename Measure, typename... Descriptors>
bool choose(gpu *gpu, dnn_plan *plan, named<List> list, named<Measure> measure,
            Descriptors... descriptors) {
    Candidate candidates[MOST_CANDIDATES] = {};
    int count = 0;
    cudnnStatus_t status =
        list.call(gpu->dnn->handle, descriptors..., MOST_CANDIDATES, &count, candidates);
    if (status != CUDNN_STATUS_SUCCESS)
        return is_unsupported(status) || check(gpu, list.name, status);
    for (int i = 0; i < count; i++) {
        const Candidate &candidate = candidates[i];
        if (candidate.status != CUDNN_STATUS_SUCCESS ||
            candidate.determinism != CUDNN_DETERMINISTIC)
            continue;
        /* The candidate's own figure may be for other arithmetic than the descriptor's. */
        status =
            measure.call(gpu->dnn->handle, descriptors..., candidate.algo, &plan->workspace_bytes);
        if (is_unsupported(status))
            continue;
        if (!check(gpu, measure.name, status))
            return false;
        plan->algorithm = candidate.algo;
        plan->passed_over = plan->workspace_bytes > most_convolution_workspace(&plan->problem.shape,
                                                                               plan->problem.dtype)
                                ? DNN_TOO_GREEDY
                                : nullptr;
        if (!plan->passed_over)
            break;
    }
    return true;
}

#define CHOOSE(Candidate, direction, ...)                                             \
    choose<Candidate>(gpu, plan, NAMED(cudnnGetConvolution##direction##Algorithm_v7), \
                      NAMED(cudnnGetConvolution##direction##WorkspaceSize), __VA_ARGS__)

bool make_plan(gpu *gpu, dnn_plan *plan) {
    const dnn_state &dnn = *gpu->dnn;
    if (!describe(gpu, plan->problem))
        return false;
    if (plan->problem.result == DNN_Y)
        return CHOOSE(cudnnConvolutionFwdAlgoPerf_t, Forward, dnn.x, dnn.weight, dnn.convolution,
                      dnn.y);
    if (plan->problem.result == DNN_X)
        return CHOOSE(cudnnConvolutionBwdDataAlgoPerf_t, BackwardData, dnn.weight, dnn.y,
                      dnn.convolution, dnn.x);
    return CHOOSE(cudnnConvolutionBwdFilterAlgoPerf_t, BackwardFilter, dnn.x, dnn.y,
                  dnn.convolution, dnn.weight);
}

const dnn_plan *cached_plan(gpu *gpu, const dnn_problem &problem) {
    dnn_state &dnn = *gpu->dnn;
    for (int64_t i = 0; i < smaller<int64_t>(dnn.made, dnn_state::CAPACITY); i++)
        if (memcmp(&dnn.plans[i].problem, &problem, sizeof problem) == 0)
            return &dnn.plans[i];
    dnn_plan plan = {problem, 0, 0, "cuDNN: it has no deterministic algorithm for this shape"};
    if (!make_plan(gpu, &plan))
        return nullptr;
    return &(dnn.plans[dnn.made++ % dnn_state::CAPACITY] = plan);
}

template <typename T>
void convolve(gpu *gpu, const dnn_plan &plan, void *const at[DNN_OPERANDS], void *workspace) {
    const dnn_state &dnn = *gpu->dnn;
    const T one = 1, zero = 0;
    if (plan.problem.result == DNN_Y)
        CALL(gpu, cudnnConvolutionForward, dnn.handle, &one, dnn.x, at[DNN_X], dnn.weight,
             at[DNN_WEIGHT], dnn.convolution, cudnnConvolutionFwdAlgo_t(plan.algorithm), workspace,
             plan.workspace_bytes, &zero, dnn.y, at[DNN_Y]);
    else if (plan.problem.result == DNN_X)
        CALL(gpu, cudnnConvolutionBackwardData, dnn.handle, &one, dnn.weight, at[DNN_WEIGHT], dnn.y,
             at[DNN_Y], dnn.convolution, cudnnConvolutionBwdDataAlgo_t(plan.algorithm), workspace,
             plan.workspace_bytes, &zero, dnn.x, at[DNN_X]);
    else
        CALL(gpu, cudnnConvolutionBackwardFilter, dnn.handle, &one, dnn.x, at[DNN_X], dnn.y,
             at[DNN_Y], dnn.convolution, cudnnConvolutionBwdFilterAlgo_t(plan.algorithm), workspace,
             plan.workspace_bytes, &one, dnn.weight, at[DNN_WEIGHT]);
}

} // namespace

cudnnHandle_t dnn_handle(gpu *gpu) {
    return !has_failed(gpu) && (gpu->dnn || dnn_open(gpu)) ? gpu->dnn->handle : nullptr;
}

const bool HAS_DNN = true;

void dnn_describe(char *text, size_t bytes) {
    size_t version = cudnnGetVersion();
    (void)snprintf(text, bytes, "cuDNN %zu.%zu.%zu", version / 10000, version / 100 % 100,
                   version % 100);
}

dnn_choice<dnn_plan> dnn_find_plan(gpu *gpu, const dnn_problem &problem) {
    if (!is_small_enough(problem))
        return {nullptr, DNN_TOO_LARGE};
    const dnn_plan *plan = dnn_handle(gpu) ? cached_plan(gpu, problem) : nullptr;
    if (!plan)
        return {};
    return {plan->passed_over ? nullptr : plan, plan->passed_over};
}

void dnn_convolve(gpu *gpu, const dnn_plan &plan, void *const operands[DNN_OPERANDS],
                  void *workspace) {
    if (!has_failed(gpu) && describe(gpu, plan.problem))
        (plan.problem.dtype == NEAP_F64 ? convolve<double> : convolve<float>)(gpu, plan, operands,
                                                                              workspace);
}

void dnn_close(gpu *gpu) {
    dnn_state *dnn = gpu->dnn;
    if (!dnn)
        return;
    if (dnn->convolution)
        CALL(gpu, cudnnDestroyConvolutionDescriptor, dnn->convolution);
    if (dnn->weight)
        CALL(gpu, cudnnDestroyFilterDescriptor, dnn->weight);
    if (dnn->y)
        CALL(gpu, cudnnDestroyTensorDescriptor, dnn->y);
    if (dnn->x)
        CALL(gpu, cudnnDestroyTensorDescriptor, dnn->x);
    if (dnn->handle)
        CALL(gpu, cudnnDestroy, dnn->handle);
    free(dnn);
    gpu->dnn = nullptr;
}

} // namespace neap_cuda
