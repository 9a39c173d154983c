/* Runs recurrences on cuDNN, always in training mode and with the standard algorithm, so that a
 * first pass, its replay and inference all give the same bits. */
#include "backends/cuda/libraries/dnn_recurrent.h"

#include "backends/cuda/libraries/dnn_library.h"

#include <cstdlib>
#include <type_traits>

namespace neap_cuda {

/* It has no padding, so that it can be compared as bytes. */
struct recurrent_problem {
    int32_t steps, batch, in, hidden;
    cudnnRNNMode_t cell;
    cudnnRNNBiasMode_t biases;
    neap_dtype dtype;
    int32_t allows_tf32;
};

/* Its descriptors never change and are never evicted: cuDNN takes the lengths from them, so a
 * graph may point into them. */
struct recurrent_plan : dnn_recurrence {
    recurrent_plan *next;
    recurrent_problem problem;
    bool is_supported;
    cudnnRNNDescriptor_t rnn;
    cudnnRNNDataDescriptor_t x, y;
    cudnnTensorDescriptor_t state, matrix, bias;
};

namespace {

static_assert(std::has_unique_object_representations_v<recurrent_problem>);

constexpr int64_t MOST_STEPS = 65535;

/* cuDNN counts in int. */
bool is_small_enough(const recurrent_args &args) {
    int64_t widest = larger(args.in, LSTM_GATES * args.hidden);
    return args.steps <= MOST_STEPS &&
           larger(args.steps * args.batch, LSTM_GATES * args.hidden) <= INT32_MAX / widest;
}

/* Rows of one length are packed and dense at once, and need no padded input or output. */
bool describe_sequences(gpu *gpu, recurrent_plan *plan) {
    const recurrent_problem &problem = plan->problem;
    auto *lengths = static_cast<int *>(calloc(size_t(problem.batch), sizeof(int)));
    if (!lengths)
        return fail(gpu, "the host is out of memory");
    for (int row = 0; row < problem.batch; row++)
        lengths[row] = problem.steps;
    auto describe = [&](cudnnRNNDataDescriptor_t *data, int width) {
        return CALL(gpu, cudnnCreateRNNDataDescriptor, data) &&
               CALL(gpu, cudnnSetRNNDataDescriptor, *data, dnn_type(problem.dtype),
                    CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, problem.steps, problem.batch, width,
                    lengths, nullptr);
    };
    bool described = describe(&plan->x, problem.in) && describe(&plan->y, problem.hidden);
    free(lengths);
    return described;
}

bool describe_tensors(gpu *gpu, recurrent_plan *plan) {
    const recurrent_problem &problem = plan->problem;
    const int dims[] = {1, problem.batch, problem.hidden};
    const int strides[] = {problem.batch * problem.hidden, problem.hidden, 1};
    return CALL(gpu, cudnnCreateTensorDescriptor, &plan->matrix) &&
           CALL(gpu, cudnnCreateTensorDescriptor, &plan->bias) &&
           CALL(gpu, cudnnCreateTensorDescriptor, &plan->state) &&
           CALL(gpu, cudnnSetTensorNdDescriptor, plan->state, dnn_type(problem.dtype), 3, dims,
                strides);
}

/* No dropout, which in cuDNN has a state that a replay could not restore. */
bool make_plan(gpu *gpu, cudnnHandle_t handle, recurrent_plan *plan) {
    const recurrent_problem &problem = plan->problem;
    if (!describe_sequences(gpu, plan) || !describe_tensors(gpu, plan) ||
        !CALL(gpu, cudnnCreateRNNDescriptor, &plan->rnn))
        return false;
    cudnnDataType_t type = dnn_type(problem.dtype);
    cudnnStatus_t status = cudnnSetRNNDescriptor_v8(
        plan->rnn, CUDNN_RNN_ALGO_STANDARD, problem.cell, problem.biases, CUDNN_UNIDIRECTIONAL,
        CUDNN_LINEAR_INPUT, type, type, dnn_math(problem.dtype, problem.allows_tf32), problem.in,
        problem.hidden, problem.hidden, 1, nullptr, CUDNN_RNN_PADDED_IO_DISABLED);
    if (status != CUDNN_STATUS_SUCCESS)
        return is_unsupported(status) || check(gpu, "cudnnSetRNNDescriptor_v8", status);
    status = cudnnGetRNNTempSpaceSizes(handle, plan->rnn, CUDNN_FWD_MODE_TRAINING, plan->x,
                                       &plan->workspace_bytes, &plan->reserve_bytes);
    if (status != CUDNN_STATUS_SUCCESS)
        return is_unsupported(status) || check(gpu, "cudnnGetRNNTempSpaceSizes", status);
    plan->is_supported = true;
    return CALL(gpu, cudnnGetRNNWeightSpaceSize, handle, plan->rnn, &plan->weight_bytes);
}

void destroy(gpu *gpu, recurrent_plan *plan) {
    if (plan->rnn)
        CALL(gpu, cudnnDestroyRNNDescriptor, plan->rnn);
    for (cudnnRNNDataDescriptor_t data : {plan->x, plan->y})
        if (data)
            CALL(gpu, cudnnDestroyRNNDataDescriptor, data);
    for (cudnnTensorDescriptor_t tensor : {plan->state, plan->matrix, plan->bias})
        if (tensor)
            CALL(gpu, cudnnDestroyTensorDescriptor, tensor);
    free(plan);
}

const recurrent_plan *cached_plan(gpu *gpu, cudnnHandle_t handle,
                                  const recurrent_problem &problem) {
    for (const recurrent_plan *plan = gpu->recurrences; plan; plan = plan->next)
        if (memcmp(&plan->problem, &problem, sizeof problem) == 0)
            return plan;
    auto *plan = static_cast<recurrent_plan *>(calloc(1, sizeof(recurrent_plan)));
    if (!plan) {
        fail(gpu, "the host is out of memory");
        return nullptr;
    }
    plan->problem = problem;
    if (!make_plan(gpu, handle, plan)) {
        destroy(gpu, plan);
        return nullptr;
    }
    plan->next = gpu->recurrences;
    return gpu->recurrences = plan;
}

} // namespace

dnn_choice<dnn_recurrence> dnn_find_recurrence(gpu *gpu, const recurrent_args &args) {
    if (!is_small_enough(args))
        return {nullptr, DNN_TOO_LARGE};
    cudnnHandle_t handle = dnn_handle(gpu);
    if (!handle)
        return {};
    const recurrent_plan *plan =
        cached_plan(gpu, handle,
                    {int32_t(args.steps), int32_t(args.batch), int32_t(args.in),
                     int32_t(args.hidden), args.cell == CELL_LSTM ? CUDNN_LSTM : CUDNN_GRU,
                     args.input_bias ? CUDNN_RNN_DOUBLE_BIAS : CUDNN_RNN_NO_BIAS, args.dtype,
                     args.precision != NEAP_PRECISION_F32});
    if (plan && !plan->is_supported)
        return {nullptr, "cuDNN: it declines this shape"};
    return {plan, nullptr};
}

/* cuDNN numbers the gates as PyTorch does, and promises nothing about where it puts them. */
dnn_weight_blocks dnn_locate_weights(gpu *gpu, const dnn_recurrence &base, void *space) {
    const auto &plan = static_cast<const recurrent_plan &>(base);
    int gates = gate_count(plan.problem.cell == CUDNN_LSTM ? CELL_LSTM : CELL_GRU);
    dnn_weight_blocks blocks = {};
    for (int block = 0; block < 2 * gates && !has_failed(gpu); block++)
        CALL(gpu, cudnnGetRNNWeightParams, dnn_handle(gpu), plan.rnn, 0, plan.weight_bytes, space,
             block, plan.matrix, &blocks.matrices[block / gates][block % gates], plan.bias,
             &blocks.biases[block / gates][block % gates]);
    return blocks;
}

void dnn_recur(gpu *gpu, const dnn_recurrence &base, const dnn_recurrent_buffers &at) {
    const auto &plan = static_cast<const recurrent_plan &>(base);
    if (cudnnHandle_t handle = dnn_handle(gpu))
        CALL(gpu, cudnnRNNForward, handle, plan.rnn, CUDNN_FWD_MODE_TRAINING, at.lengths, plan.x,
             at.x, plan.y, at.y, plan.state, at.first.h, at.last.h, plan.state, at.first.c,
             at.last.c, plan.weight_bytes, at.weights, plan.workspace_bytes, at.workspace,
             plan.reserve_bytes, at.reserve);
}

/* The first call leaves in the reserve what the second reads. */
void dnn_recur_backward(gpu *gpu, const dnn_recurrence &base, const dnn_recurrent_buffers &at) {
    const auto &plan = static_cast<const recurrent_plan &>(base);
    cudnnHandle_t handle = dnn_handle(gpu);
    if (handle &&
        CALL(gpu, cudnnRNNBackwardData_v8, handle, plan.rnn, at.lengths, plan.y, at.y, at.dy,
             plan.x, at.dx, plan.state, at.first.h, at.dlast.h, at.dfirst.h, plan.state, at.first.c,
             at.dlast.c, at.dfirst.c, plan.weight_bytes, at.weights, plan.workspace_bytes,
             at.workspace, plan.reserve_bytes, at.reserve) &&
        at.dweights)
        CALL(gpu, cudnnRNNBackwardWeights_v8, handle, plan.rnn, CUDNN_WGRAD_MODE_ADD, at.lengths,
             plan.x, at.x, plan.state, at.first.h, plan.y, at.y, plan.weight_bytes, at.dweights,
             plan.workspace_bytes, at.workspace, plan.reserve_bytes, at.reserve);
}

void dnn_close_recurrences(gpu *gpu) {
    while (recurrent_plan *plan = gpu->recurrences) {
        gpu->recurrences = plan->next;
        destroy(gpu, plan);
    }
}

} // namespace neap_cuda
