/* Stands in for those of cuDNN's RNN calls that take a handle. It checks sizes, extents and
 * overlaps at the call, and the order of calls and the device's lengths when the work runs, where a
 * breach makes the results NaN. NEAP_EMULATOR_CUDNN=no_rnn makes it support no recurrence, and
 * greedy_rnn ask for all memory. */
#include "tests/emulator/libraries/cudnn_recurrent.h"

#include <algorithm>

using namespace emulator;

namespace {

constexpr cudnnStatus_t BAD = CUDNN_STATUS_BAD_PARAM, UNSUPPORTED = CUDNN_STATUS_NOT_SUPPORTED;
constexpr uintptr_t ALIGNMENT = 16;

cudnnStatus_t read_network(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, recurrence *to) {
    cudnnRNNAlgo_t algorithm;
    cudnnRNNMode_t cell;
    cudnnRNNBiasMode_t biases;
    cudnnDirectionMode_t direction;
    cudnnRNNInputMode_t input;
    cudnnDataType_t precision;
    cudnnMathType_t math;
    cudnnDropoutDescriptor_t dropout;
    int32_t projection, layers;
    uint32_t flags;
    REQUIRE(handle->gpu == current_gpu(), BAD, "another GPU's handle");
    if (cudnnStatus_t status = cudnnGetRNNDescriptor_v8(
            rnn, &algorithm, &cell, &biases, &direction, &input, &to->type, &precision, &math,
            &to->in, &to->hidden, &projection, &layers, &dropout, &flags))
        return status;
    REQUIRE(algorithm == CUDNN_RNN_ALGO_STANDARD && (cell == CUDNN_LSTM || cell == CUDNN_GRU) &&
                (biases == CUDNN_RNN_DOUBLE_BIAS || biases == CUDNN_RNN_NO_BIAS) &&
                direction == CUDNN_UNIDIRECTIONAL && input == CUDNN_LINEAR_INPUT && layers == 1 &&
                projection == to->hidden && precision == to->type && !dropout,
            UNSUPPORTED, "the stand-in takes one plain layer in one direction");
    to->is_lstm = cell == CUDNN_LSTM;
    to->has_biases = biases == CUDNN_RNN_DOUBLE_BIAS;
    to->rounds_to_tf32 = to->type == CUDNN_DATA_FLOAT && math != CUDNN_FMA_MATH;
    return CUDNN_STATUS_SUCCESS;
}

/* The first call sets the steps and the batch, with which later ones must agree. */
cudnnStatus_t read_sequence(cudnnRNNDataDescriptor_t data, int width, recurrence *to) {
    cudnnDataType_t type;
    cudnnRNNDataLayout_t layout;
    int steps, batch, given_width;
    double fill;
    auto read = [&](int count, int *lengths) {
        return cudnnGetRNNDataDescriptor(data, &type, &layout, &steps, &batch, &given_width, count,
                                         lengths, &fill);
    };
    if (cudnnStatus_t status = read(0, nullptr))
        return status;
    std::vector<int> lengths(batch);
    if (cudnnStatus_t status = read(batch, lengths.data()))
        return status;
    REQUIRE(layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED &&
                std::count(lengths.begin(), lengths.end(), steps) == batch,
            UNSUPPORTED, "the stand-in takes packed rows of one length");
    REQUIRE(type == to->type && given_width == width &&
                (to->steps == 0 || (steps == to->steps && batch == to->batch)),
            BAD, "a sequence does not fit the network or the other sequence");
    to->steps = steps;
    to->batch = batch;
    return CUDNN_STATUS_SUCCESS;
}

bool describes_state(cudnnTensorDescriptor_t state, const recurrence &given) {
    cudnnDataType_t type;
    int rank, dims[3], strides[3];
    return cudnnGetTensorNdDescriptor(state, 3, &type, &rank, dims, strides) ==
               CUDNN_STATUS_SUCCESS &&
           type == given.type && rank == 3 && dims[0] == 1 && dims[1] == given.batch &&
           dims[2] == given.hidden && strides[1] == given.hidden && strides[2] == 1;
}

/* What the three calls that compute have in common. */
struct request {
    cudnnRNNDescriptor_t rnn;
    cudnnRNNDataDescriptor_t x, y;
    cudnnTensorDescriptor_t h, c;
    const int32_t *lengths;
    size_t weight_bytes, workspace_bytes, reserve_bytes;
    void *workspace, *reserve;
};

enum stage : int { FORWARD, BACKWARD_DATA, BACKWARD_WEIGHTS };

struct buffer {
    const char *name;
    const void *data;
    size_t bytes;
    bool is_written, is_optional;
};

std::vector<buffer> buffers_of(stage now, const recurrence &given, const request &asked,
                               const recurrent_operands &at) {
    size_t x = given.sequence_bytes(given.in), y = given.sequence_bytes(given.hidden);
    size_t state = given.bytes(size_t(given.batch) * given.hidden);
    return {{"devSeqLengths", asked.lengths, sizeof(int32_t) * given.batch, false, false},
            {"workSpace", asked.workspace, asked.workspace_bytes, true, false},
            {"reserveSpace", asked.reserve, asked.reserve_bytes, true, false},
            {"weightSpace", at.weights, asked.weight_bytes, false, now == BACKWARD_WEIGHTS},
            {"dweightSpace", at.dweights, asked.weight_bytes, true, now != BACKWARD_WEIGHTS},
            {"x", at.x, x, false, now == BACKWARD_DATA},
            {"y", at.y, y, now == FORWARD, false},
            {"dx", at.dx, x, true, now != BACKWARD_DATA},
            {"dy", at.dy, y, false, now != BACKWARD_DATA},
            {"hx", at.hx, state, false, true},
            {"cx", at.cx, state, false, true},
            {"hy", at.hy, state, true, true},
            {"cy", at.cy, state, true, true},
            {"dhy", at.dhy, state, false, true},
            {"dcy", at.dcy, state, false, true},
            {"dhx", at.dhx, state, true, true},
            {"dcx", at.dcx, state, true, true}};
}

cudnnStatus_t check_buffers(const std::vector<buffer> &buffers) {
    for (const buffer &one : buffers) {
        if (!one.data && one.is_optional)
            continue;
        auto first = reinterpret_cast<uintptr_t>(one.data);
        REQUIRE(is_device_memory(one.data, one.bytes) && first % ALIGNMENT == 0, BAD,
                "%s is misaligned or not all device memory", one.name);
        for (const buffer &other : buffers) {
            auto start = reinterpret_cast<uintptr_t>(other.data);
            REQUIRE(!one.is_written || !other.data || &one == &other ||
                        first + one.bytes <= start || start + other.bytes <= first,
                    BAD, "%s overlaps %s", one.name, other.name);
        }
    }
    return CUDNN_STATUS_SUCCESS;
}

/* Which call last used a reserve, and for what. */
struct stamp {
    int after, is_lstm, steps, batch, in, hidden;
};
static_assert(sizeof(stamp) <= recurrence::STAMP_BYTES);

bool is_in_order(stage now, const recurrence &given, const request &asked) {
    stamp expected = {now - 1, given.is_lstm, given.steps, given.batch, given.in, given.hidden};
    REQUIRE(now == FORWARD || memcmp(asked.reserve, &expected, sizeof expected) == 0, false,
            "the reserve is not as the call before this one left it");
    REQUIRE(std::count(asked.lengths, asked.lengths + given.batch, given.steps) == given.batch,
            false, "devSeqLengths differs from the descriptor's lengths");
    expected.after = now;
    memcpy(asked.reserve, &expected, sizeof expected);
    return true;
}

void compute(stage now, const recurrence &given, const request &asked, recurrent_operands at) {
    counts.recurrent_calls++;
    bool is_sound = is_in_order(now, given, asked);
    for (const buffer &one : buffers_of(now, given, asked, at)) {
        if (one.data)
            count_access(one.data, one.bytes, one.is_written);
        if (one.data && one.is_written && !is_sound)
            scribble(const_cast<void *>(one.data), one.bytes);
    }
    scribble(asked.workspace, asked.workspace_bytes);
    at.kept = static_cast<char *>(asked.reserve) + recurrence::STAMP_BYTES;
    constexpr decltype(&recur_forward) stages[] = {recur_forward, recur_backward_data,
                                                   recur_backward_weights};
    if (is_sound)
        stages[now](given, at);
}

cudnnStatus_t run(cudnnHandle_t handle, stage now, const request &asked,
                  const recurrent_operands &at) {
    recurrence given = {};
    if (cudnnStatus_t status = read_network(handle, asked.rnn, &given))
        return status;
    if (cudnnStatus_t status = read_sequence(asked.x, given.in, &given))
        return status;
    if (cudnnStatus_t status = read_sequence(asked.y, given.hidden, &given))
        return status;
    REQUIRE(is_usable(handle->stream), BAD, "the handle has no stream of its own");
    REQUIRE(describes_state(asked.h, given) && (!given.is_lstm || describes_state(asked.c, given)),
            BAD, "a state is not dense [1, batch, hidden]");
    REQUIRE(asked.weight_bytes >= given.weight_bytes() &&
                asked.workspace_bytes >= given.workspace_bytes() &&
                asked.reserve_bytes >= given.reserve_bytes(),
            BAD, "the weight space, the workspace or the reserve is too small");
    if (cudnnStatus_t status = check_buffers(buffers_of(now, given, asked, at)))
        return status;
    counts.library_calls++;
    enqueue(handle->stream, [=] { compute(now, given, asked, at); });
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t describe_block(cudnnTensorDescriptor_t block, const recurrence &given, int width) {
    const int dims[] = {1, given.hidden, width}, strides[] = {given.hidden * width, width, 1};
    return cudnnSetTensorNdDescriptor(block, given.type, 3, dims, strides);
}

} // namespace

#define BEGIN() BEGIN_CALL(CUDNN_STATUS_INTERNAL_ERROR)

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                        cudnnForwardMode_t fwdMode, cudnnRNNDataDescriptor_t xDesc,
                                        size_t *workSpaceSize, size_t *reserveSpaceSize) {
    BEGIN();
    if (setting_is("NEAP_EMULATOR_CUDNN", "no_rnn"))
        return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
    recurrence given = {};
    if (cudnnStatus_t status = read_network(handle, rnnDesc, &given))
        return status;
    if (cudnnStatus_t status = read_sequence(xDesc, given.in, &given))
        return status;
    *workSpaceSize =
        setting_is("NEAP_EMULATOR_CUDNN", "greedy_rnn") ? MEMORY_BYTES : given.workspace_bytes();
    *reserveSpaceSize = fwdMode == CUDNN_FWD_MODE_TRAINING ? given.reserve_bytes() : 0;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                         size_t *weightSpaceSize) {
    BEGIN();
    recurrence given = {};
    if (cudnnStatus_t status = read_network(handle, rnnDesc, &given))
        return status;
    *weightSpaceSize = given.weight_bytes();
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                      int32_t pseudoLayer, size_t weightSpaceSize,
                                      const void *weightSpace, int32_t linLayerID,
                                      cudnnTensorDescriptor_t mDesc, void **mAddr,
                                      cudnnTensorDescriptor_t bDesc, void **bAddr) {
    BEGIN();
    recurrence given = {};
    if (cudnnStatus_t status = read_network(handle, rnnDesc, &given))
        return status;
    REQUIRE(pseudoLayer == 0 && linLayerID >= 0 && linLayerID < 2 * given.gates(), BAD,
            "there is no block %d in layer %d", linLayerID, pseudoLayer);
    REQUIRE(weightSpace && weightSpaceSize >= given.weight_bytes(), BAD,
            "the weight space is missing or too small");
    char *space = static_cast<char *>(const_cast<void *>(weightSpace));
    *mAddr = space + given.bytes(given.matrix_offset(linLayerID));
    *bAddr = given.has_biases ? space + given.bytes(given.bias_offset(linLayerID)) : nullptr;
    if (cudnnStatus_t status = describe_block(mDesc, given, given.width_of(linLayerID)))
        return status;
    return describe_block(bDesc, given, 1);
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                              cudnnForwardMode_t fwdMode, const int32_t devSeqLengths[],
                              cudnnRNNDataDescriptor_t xDesc, const void *x,
                              cudnnRNNDataDescriptor_t yDesc, void *y,
                              cudnnTensorDescriptor_t hDesc, const void *hx, void *hy,
                              cudnnTensorDescriptor_t cDesc, const void *cx, void *cy,
                              size_t weightSpaceSize, const void *weightSpace, size_t workSpaceSize,
                              void *workSpace, size_t reserveSpaceSize, void *reserveSpace) {
    BEGIN();
    REQUIRE(fwdMode == CUDNN_FWD_MODE_TRAINING, UNSUPPORTED,
            "nothing promises that inference mode gives the bits of training mode");
    recurrent_operands at = {x, y, nullptr, hx, cx, nullptr, nullptr, weightSpace, nullptr, hy, cy};
    return run(handle, FORWARD,
               {rnnDesc, xDesc, yDesc, hDesc, cDesc, devSeqLengths, weightSpaceSize, workSpaceSize,
                reserveSpaceSize, workSpace, reserveSpace},
               at);
}

cudnnStatus_t cudnnRNNBackwardData_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                      const int32_t devSeqLengths[], cudnnRNNDataDescriptor_t yDesc,
                                      const void *y, const void *dy, cudnnRNNDataDescriptor_t xDesc,
                                      void *dx, cudnnTensorDescriptor_t hDesc, const void *hx,
                                      const void *dhy, void *dhx, cudnnTensorDescriptor_t cDesc,
                                      const void *cx, const void *dcy, void *dcx,
                                      size_t weightSpaceSize, const void *weightSpace,
                                      size_t workSpaceSize, void *workSpace,
                                      size_t reserveSpaceSize, void *reserveSpace) {
    BEGIN();
    recurrent_operands at = {nullptr, y, dy, hx, cx, dhy, dcy, weightSpace, dx};
    at.dhx = dhx;
    at.dcx = dcx;
    return run(handle, BACKWARD_DATA,
               {rnnDesc, xDesc, yDesc, hDesc, cDesc, devSeqLengths, weightSpaceSize, workSpaceSize,
                reserveSpaceSize, workSpace, reserveSpace},
               at);
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                         cudnnWgradMode_t addGrad, const int32_t devSeqLengths[],
                                         cudnnRNNDataDescriptor_t xDesc, const void *x,
                                         cudnnTensorDescriptor_t hDesc, const void *hx,
                                         cudnnRNNDataDescriptor_t yDesc, const void *y,
                                         size_t weightSpaceSize, void *dweightSpace,
                                         size_t workSpaceSize, void *workSpace,
                                         size_t reserveSpaceSize, void *reserveSpace) {
    BEGIN();
    REQUIRE(addGrad == CUDNN_WGRAD_MODE_ADD, UNSUPPORTED, "cuDNN only adds weight gradients");
    recurrent_operands at = {x, y, nullptr, hx};
    at.dweights = dweightSpace;
    return run(handle, BACKWARD_WEIGHTS,
               {rnnDesc, xDesc, yDesc, hDesc, hDesc, devSeqLengths, weightSpaceSize, workSpaceSize,
                reserveSpaceSize, workSpace, reserveSpace},
               at);
}
