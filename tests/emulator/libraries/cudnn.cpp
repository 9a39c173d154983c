/* Stands in for those of cuDNN's calls that take a handle. Its heuristic lists every kind of wrong
 * choice ahead of the one usable algorithm, and has none for a dilated window of three axes.
 * NEAP_EMULATOR_CUDNN=old makes it an earlier version than its header. */
#include "tests/emulator/libraries/cudnn.h"

using namespace emulator;

namespace {

enum candidate { NONDETERMINISTIC, UNSUPPORTED, TENSOR_CORES_ONLY, GREEDY, USABLE, CANDIDATES };

/* The numbers that each direction's candidates go by. The forward ones are all deterministic. */
constexpr int algorithms[ROLES][CANDIDATES] = {{0, 4, 5, 2, 1}, {3, 4, 5, 2, 1}, {0, 3, 7, 4, 1}};

constexpr uintptr_t OPERAND_ALIGNMENT = 32, WORKSPACE_ALIGNMENT = 256;

bool is_supported(const convolution &given, role result, int algorithm) {
    bool is_dilated = given.dilation[0] > 1 || given.dilation[1] > 1 || given.dilation[2] > 1;
    if (given.rank == convolution::MOST_RANK && is_dilated)
        return algorithm == algorithms[result][NONDETERMINISTIC] && result != OUTPUT;
    return algorithm == algorithms[result][USABLE] || algorithm == algorithms[result][GREEDY] ||
           (algorithm == algorithms[result][NONDETERMINISTIC] && result != OUTPUT);
}

size_t workspace_of(const convolution &given, role result, int algorithm) {
    return algorithm == algorithms[result][GREEDY] ? MEMORY_BYTES : given.bytes(result) + 1000;
}

cudnnStatus_t begin(cudnnHandle_t handle, const convolution_descriptors &descriptors,
                    convolution *given) {
    REQUIRE(handle->gpu == current_gpu(), CUDNN_STATUS_BAD_PARAM, "another GPU's handle");
    return read_convolution(descriptors, given);
}

template <typename Result>
cudnnStatus_t list(cudnnHandle_t handle, const convolution_descriptors &descriptors, role result,
                   int requested, int *returned, Result *results) {
    convolution given = {};
    if (cudnnStatus_t status = begin(handle, descriptors, &given))
        return status;
    for (*returned = 0; *returned < CANDIDATES && *returned < requested; ++*returned) {
        int kind = *returned, algorithm = algorithms[result][kind];
        bool works = kind == TENSOR_CORES_ONLY || is_supported(given, result, algorithm);
        Result &entry = results[kind] = {};
        entry.algo = decltype(entry.algo)(algorithm);
        entry.status = works ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
        entry.determinism = kind == NONDETERMINISTIC && result != OUTPUT ? CUDNN_NON_DETERMINISTIC
                                                                         : CUDNN_DETERMINISTIC;
        entry.mathType = kind == TENSOR_CORES_ONLY ? CUDNN_TENSOR_OP_MATH : given.math;
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t measure(cudnnHandle_t handle, const convolution_descriptors &descriptors, role result,
                      int algorithm, size_t *bytes) {
    convolution given = {};
    if (cudnnStatus_t status = begin(handle, descriptors, &given))
        return status;
    if (!is_supported(given, result, algorithm))
        return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
    *bytes = workspace_of(given, result, algorithm);
    return CUDNN_STATUS_SUCCESS;
}

struct request {
    convolution_descriptors descriptors;
    const void *data[ROLES];
    role result;
    int algorithm;
    void *workspace;
    size_t workspace_bytes;
};

template <typename T>
void compute(const convolution &given, const request &asked, T alpha, T beta) {
    summation order({int64_t(given.span(IMAGE)), int64_t(given.span(FILTER)), asked.result},
                    given.type == CUDNN_DATA_FLOAT && given.math != CUDNN_FMA_MATH);
    std::vector<T> values[ROLES];
    for (role of : {IMAGE, FILTER, OUTPUT}) {
        const T *data = static_cast<const T *>(asked.data[of]);
        values[of].resize(given.span(of));
        for (size_t i = 0; of != asked.result && i < values[of].size(); i++)
            values[of][i] = order.on_tensor_cores ? order.tf32(float(data[i])) : data[i];
        count_access(data, given.bytes(of), of == asked.result);
    }
    sum_products(given, asked.result, order, values);
    scribble(asked.workspace, asked.workspace_bytes);
    T *out = static_cast<T *>(const_cast<void *>(asked.data[asked.result]));
    for (T sum : values[asked.result]) {
        *out = alpha * sum + (beta != 0 ? beta * *out : 0);
        out++;
    }
}

template <typename T>
void queue(cudaStream_t stream, const convolution &given, const request &asked, const void *alpha,
           const void *beta) {
    T scale = *static_cast<const T *>(alpha), kept = *static_cast<const T *>(beta);
    enqueue(stream, [=] { compute(given, asked, scale, kept); });
}

bool is_aligned_memory(const void *first, size_t bytes, uintptr_t alignment) {
    return is_device_memory(first, bytes) && reinterpret_cast<uintptr_t>(first) % alignment == 0;
}

cudnnStatus_t run(cudnnHandle_t handle, const request &asked, const void *alpha, const void *beta) {
    convolution given = {};
    if (cudnnStatus_t status = begin(handle, asked.descriptors, &given))
        return status;
    REQUIRE(is_usable(handle->stream), CUDNN_STATUS_BAD_PARAM,
            "the handle has no stream of its own");
    REQUIRE(is_supported(given, asked.result, asked.algorithm), CUDNN_STATUS_NOT_SUPPORTED,
            "algorithm %d does not take the problem", asked.algorithm);
    REQUIRE(asked.algorithm != algorithms[asked.result][NONDETERMINISTIC],
            CUDNN_STATUS_NOT_SUPPORTED, "algorithm %d is not deterministic", asked.algorithm);
    REQUIRE(asked.workspace_bytes >= workspace_of(given, asked.result, asked.algorithm) &&
                is_aligned_memory(asked.workspace, asked.workspace_bytes, WORKSPACE_ALIGNMENT),
            CUDNN_STATUS_BAD_PARAM, "the workspace is too small, misaligned or not the device's");
    for (role of : {IMAGE, FILTER, OUTPUT})
        REQUIRE(is_aligned_memory(asked.data[of], given.bytes(of), OPERAND_ALIGNMENT),
                CUDNN_STATUS_BAD_PARAM, "operand %d is misaligned or not all device memory", of);
    counts.library_calls++;
    (given.type == CUDNN_DATA_DOUBLE ? queue<double> : queue<float>)(handle->stream, given, asked,
                                                                     alpha, beta);
    return CUDNN_STATUS_SUCCESS;
}

} // namespace

#define BEGIN() BEGIN_CALL(CUDNN_STATUS_INTERNAL_ERROR)

size_t cudnnGetVersion() {
    return setting_is("NEAP_EMULATOR_CUDNN", "old") ? CUDNN_VERSION - 100 : CUDNN_VERSION;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    BEGIN();
    *handle = new cudnnContext{current_gpu(), nullptr};
    counts.objects++;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    BEGIN();
    delete handle;
    counts.objects--;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    BEGIN();
    REQUIRE(handle->gpu == current_gpu() && is_usable(streamId), CUDNN_STATUS_BAD_PARAM,
            "another GPU's handle or stream");
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t srcDesc, cudnnFilterDescriptor_t filterDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t destDesc, int requestedAlgoCount,
    int *returnedAlgoCount, cudnnConvolutionFwdAlgoPerf_t *perfResults) {
    BEGIN();
    return list(handle, {srcDesc, filterDesc, destDesc, convDesc}, OUTPUT, requestedAlgoCount,
                returnedAlgoCount, perfResults);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t handle, cudnnFilterDescriptor_t filterDesc, cudnnTensorDescriptor_t diffDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t gradDesc, int requestedAlgoCount,
    int *returnedAlgoCount, cudnnConvolutionBwdDataAlgoPerf_t *perfResults) {
    BEGIN();
    return list(handle, {gradDesc, filterDesc, diffDesc, convDesc}, IMAGE, requestedAlgoCount,
                returnedAlgoCount, perfResults);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t srcDesc, cudnnTensorDescriptor_t diffDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnFilterDescriptor_t gradDesc, int requestedAlgoCount,
    int *returnedAlgoCount, cudnnConvolutionBwdFilterAlgoPerf_t *perfResults) {
    BEGIN();
    return list(handle, {srcDesc, gradDesc, diffDesc, convDesc}, FILTER, requestedAlgoCount,
                returnedAlgoCount, perfResults);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc, cudnnFilterDescriptor_t wDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t yDesc,
    cudnnConvolutionFwdAlgo_t algo, size_t *sizeInBytes) {
    BEGIN();
    return measure(handle, {xDesc, wDesc, yDesc, convDesc}, OUTPUT, algo, sizeInBytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t wDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t dxDesc,
    cudnnConvolutionBwdDataAlgo_t algo, size_t *sizeInBytes) {
    BEGIN();
    return measure(handle, {dxDesc, wDesc, dyDesc, convDesc}, IMAGE, algo, sizeInBytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnFilterDescriptor_t gradDesc,
    cudnnConvolutionBwdFilterAlgo_t algo, size_t *sizeInBytes) {
    BEGIN();
    return measure(handle, {xDesc, gradDesc, dyDesc, convDesc}, FILTER, algo, sizeInBytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha,
                                      cudnnTensorDescriptor_t xDesc, const void *x,
                                      cudnnFilterDescriptor_t wDesc, const void *w,
                                      cudnnConvolutionDescriptor_t convDesc,
                                      cudnnConvolutionFwdAlgo_t algo, void *workSpace,
                                      size_t workSpaceSizeInBytes, const void *beta,
                                      cudnnTensorDescriptor_t yDesc, void *y) {
    BEGIN();
    return run(
        handle,
        {{xDesc, wDesc, yDesc, convDesc}, {x, w, y}, OUTPUT, algo, workSpace, workSpaceSizeInBytes},
        alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void *alpha,
                                           cudnnFilterDescriptor_t wDesc, const void *w,
                                           cudnnTensorDescriptor_t dyDesc, const void *dy,
                                           cudnnConvolutionDescriptor_t convDesc,
                                           cudnnConvolutionBwdDataAlgo_t algo, void *workSpace,
                                           size_t workSpaceSizeInBytes, const void *beta,
                                           cudnnTensorDescriptor_t dxDesc, void *dx) {
    BEGIN();
    return run(handle,
               {{dxDesc, wDesc, dyDesc, convDesc},
                {dx, w, dy},
                IMAGE,
                algo,
                workSpace,
                workSpaceSizeInBytes},
               alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void *alpha,
                                             cudnnTensorDescriptor_t xDesc, const void *x,
                                             cudnnTensorDescriptor_t dyDesc, const void *dy,
                                             cudnnConvolutionDescriptor_t convDesc,
                                             cudnnConvolutionBwdFilterAlgo_t algo, void *workSpace,
                                             size_t workSpaceSizeInBytes, const void *beta,
                                             cudnnFilterDescriptor_t dwDesc, void *dw) {
    BEGIN();
    return run(handle,
               {{xDesc, dwDesc, dyDesc, convDesc},
                {x, dw, dy},
                FILTER,
                algo,
                workSpace,
                workSpaceSizeInBytes},
               alpha, beta);
}
