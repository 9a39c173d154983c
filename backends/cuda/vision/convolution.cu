/* Convolution: cuDNN where it has a deterministic algorithm, and plain sums where it has none. */
#include "backends/cuda/common/sliding.cuh"
#include "backends/cuda/libraries/dnn.h"

namespace neap_cuda {
namespace {

/* The planes of x and y and the window of the weight that one pair of channels links. */
template <typename T> struct channel_pair {
    const T *x, *weight, *dy;

    /* `input` counts the channels within the output's group. */
    DEVICE_INLINE channel_pair(const convolution_args &args, int64_t example, int64_t output,
                               int64_t input) {
        const convolution_shape &shape = args.shape;
        int64_t inputs = shape.in_channels / shape.groups;
        int64_t channel = output / (shape.out_channels / shape.groups) * inputs + input;
        x = at(args.x, (example * shape.in_channels + channel) * in_plane(&shape.sliding));
        weight = at(args.weight, (output * inputs + input) * tap_count(&shape.sliding));
        dy = at(args.dy, (example * shape.out_channels + output) * out_plane(&shape.sliding));
    }

    static DEVICE_INLINE const T *at(const void *array, int64_t offset) {
        return array ? static_cast<const T *>(array) + offset : nullptr;
    }
};

template <typename T> KERNEL output_kernel(IN_PLACE convolution_args args) {
    const convolution_shape &shape = args.shape;
    int64_t plane = out_plane(&shape.sliding), channels = shape.out_channels;
    for_each_index(shape.batch * channels * plane, [&](int64_t i) {
        T sum = 0;
        for (int64_t input = 0; input < shape.in_channels / shape.groups; input++) {
            channel_pair<T> of(args, i / plane / channels, i / plane % channels, input);
            for_each_tap(shape.sliding, i % plane, [&](int tap, int64_t source) {
                sum = fma(of.x[source], of.weight[tap], sum);
            });
        }
        static_cast<T *>(args.y)[i] = sum;
    });
}

template <typename T> KERNEL input_gradient_kernel(IN_PLACE convolution_args args) {
    const convolution_shape &shape = args.shape;
    int64_t plane = in_plane(&shape.sliding), channels = shape.in_channels;
    int64_t inputs = channels / shape.groups, outputs = shape.out_channels / shape.groups;
    for_each_index(shape.batch * channels * plane, [&](int64_t i) {
        int64_t channel = i / plane % channels, first = channel / inputs * outputs;
        T sum = 0;
        for (int64_t output = first; output < first + outputs; output++) {
            channel_pair<T> of(args, i / plane / channels, output, channel % inputs);
            for_each_reader(shape.sliding, i % plane, [&](int tap, int64_t out) {
                sum = fma(of.dy[out], of.weight[tap], sum);
            });
        }
        static_cast<T *>(args.dx)[i] = sum;
    });
}

/* A warp for each element of the weight. */
template <typename T> KERNEL weight_gradient_kernel(IN_PLACE convolution_args args) {
    const convolution_shape &shape = args.shape;
    int64_t taps = tap_count(&shape.sliding), inputs = shape.in_channels / shape.groups;
    for_each_index(shape.out_channels * inputs * taps * WARP, [&](int64_t thread) {
        int64_t i = thread / WARP, lane = thread % WARP;
        T sum = 0;
        for (int64_t example = 0; example < shape.batch; example++) {
            channel_pair<T> of(args, example, i / taps / inputs, i / taps % inputs);
            T part = 0;
            for (int64_t out = lane; out < out_plane(&shape.sliding); out += WARP) {
                int64_t source = sliding_source(&shape.sliding, out, i % taps);
                part = source == IN_PADDING ? part : fma(of.x[source], of.dy[out], part);
            }
            sum += part;
        }
        sum = across_lanes(sum, add());
        if (lane == 0)
            static_cast<T *>(args.dweight)[i] += sum;
    });
}

template <typename T> KERNEL bias_kernel(IN_PLACE convolution_args args) {
    int64_t plane = out_plane(&args.shape.sliding), channels = args.shape.out_channels;
    for_each_index(args.shape.batch * channels * plane, [&](int64_t i) {
        static_cast<T *>(args.y)[i] += static_cast<const T *>(args.bias)[i / plane % channels];
    });
}

void sum_plainly(gpu *gpu, const convolution_args &args, const dnn_problem &problem) {
    int64_t count = problem.elements(problem.result);
    if (problem.result == DNN_Y)
        launch(gpu, FOR_FLOAT(output_kernel, args.dtype), grid_of_threads(gpu, count), args);
    else if (problem.result == DNN_X)
        launch(gpu, FOR_FLOAT(input_gradient_kernel, args.dtype), grid_of_threads(gpu, count),
               args);
    else
        launch(gpu, FOR_FLOAT(weight_gradient_kernel, args.dtype),
               grid_of_threads(gpu, count * WARP), args);
}

/* The operands as given, and as cuDNN gets them: a misaligned view has a stand-in in scratch. */
struct placement {
    void *given[DNN_OPERANDS], *used[DNN_OPERANDS];
    void *workspace;
};

placement place(scratch_layout &scratch, const convolution_args &args, const dnn_plan &plan) {
    const void *read[DNN_OPERANDS] = {args.x, args.weight, args.dy};
    void *written[DNN_OPERANDS] = {args.dx, args.dweight, args.y};
    placement at = {{}, {}, scratch.take<char>(int64_t(plan.workspace_bytes))};
    for (dnn_operand i : {DNN_X, DNN_WEIGHT, DNN_Y}) {
        at.used[i] = at.given[i] =
            i == plan.problem.result ? written[i] : const_cast<void *>(read[i]);
        if (reinterpret_cast<uintptr_t>(at.given[i]) % DNN_ALIGNMENT != 0)
            at.used[i] = scratch.take<char>(int64_t(plan.problem.bytes(i)));
    }
    return at;
}

dnn_problem problem_of(const convolution_args &args, dnn_operand result) {
    return {args.shape, args.dtype, result, args.precision != NEAP_PRECISION_F32};
}

/* Planning is a cache that asks the library. What goes wrong here stops the run that follows. */
size_t scratch_for(const gpu *base, const convolution_args &args, dnn_operand result,
                   size_t (*stated)(const convolution_args *, gpu_traits)) {
    auto *self = const_cast<gpu *>(base);
    CALL(self, cudaSetDevice, self->ordinal);
    const dnn_plan *plan = dnn_find_plan(self, problem_of(args, result)).plan;
    return plan ? stated(&args, traits_of(base, plan->workspace_bytes)) : 0;
}

void convolve(gpu *gpu, const convolution_args &args, dnn_operand result, scratch_layout scratch) {
    const dnn_problem problem = problem_of(args, result);
    const dnn_choice<dnn_plan> choice = dnn_find_plan(gpu, problem);
    choice.note(gpu, args.dtype, args.precision);
    const dnn_plan *plan = choice.plan;
    if (!plan) {
        sum_plainly(gpu, args, problem);
        return;
    }
    placement at = place(scratch, args, *plan);
    for (dnn_operand i : {DNN_X, DNN_WEIGHT, DNN_Y})
        copy_on_device(gpu, at.used[i], at.given[i], problem.bytes(i));
    dnn_convolve(gpu, *plan, at.used, at.workspace);
    copy_on_device(gpu, at.given[result], at.used[result], problem.bytes(result));
}

} // namespace

size_t convolution_scratch(const gpu *gpu, const convolution_args &args) {
    return scratch_for(gpu, args, DNN_Y, convolution_gpu_scratch);
}

size_t convolution_backward_input_scratch(const gpu *gpu, const convolution_args &args) {
    return scratch_for(gpu, args, DNN_X, convolution_backward_input_gpu_scratch);
}

size_t convolution_backward_weight_scratch(const gpu *gpu, const convolution_args &args) {
    return scratch_for(gpu, args, DNN_WEIGHT, convolution_backward_weight_gpu_scratch);
}

void run_convolution(gpu *gpu, const convolution_args &args, void *scratch) {
    convolve(gpu, args, DNN_Y, {scratch});
    int64_t count = args.shape.batch * args.shape.out_channels * out_plane(&args.shape.sliding);
    if (args.bias)
        launch(gpu, FOR_FLOAT(bias_kernel, args.dtype), grid_of_threads(gpu, count), args);
}

void run_convolution_backward_input(gpu *gpu, const convolution_args &args, void *scratch) {
    convolve(gpu, args, DNN_X, {scratch});
}

void run_convolution_backward_weight(gpu *gpu, const convolution_args &args, void *scratch) {
    convolve(gpu, args, DNN_WEIGHT, {scratch});
}

} // namespace neap_cuda
