/* Convolution and its transpose, which is the same three kernels with x and y exchanged. The
 * weight's gradient adds straight into the accumulator. */
#include "autodiff/in_ops.h"
#include "autodiff/ops/vision/window.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

#include <inttypes.h>

DEFINE_OPTIONS(apply_convolution, NEAP_APPLY_CONVOLUTION_OPTIONS)
DEFINE_OPTIONS(apply_transposed_convolution, NEAP_APPLY_TRANSPOSED_CONVOLUTION_OPTIONS)

enum { X, WEIGHT, BIAS };

static void give_bias_gradient(struct node *node, const struct tensor *dy) {
    axis_set others = ((1U << dy->shape.rank) - 1) & ~(1U << CHANNEL_AXIS);
    const struct tensor *sums = tensor_reduce(REDUCE_SUM, dy, others);
    give(node, BIAS, tensor_reshape(sums, input_port(node, BIAS)->shape));
}

/* The kernels' shape is that of the plain convolution, also for its transpose. */
struct convolution_op {
    struct convolution_shape shape;
    bool is_transposed;
};

/* Takes a dense tensor through the weight, the way of the plain convolution or against it. */
static void pass_through(const struct convolution_shape *shape, bool is_against,
                         const struct tensor *from, const struct tensor *weight,
                         const struct tensor *bias, struct tensor *to) {
    if (!from || !to || to->count == 0)
        return;
    struct convolution_args args = {.dtype = to->dtype,
                                    .precision = precision_for(to->ctx, to->dtype),
                                    .shape = *shape,
                                    .weight = tensor_data(weight)};
    if (!is_against) {
        args.x = tensor_data(from);
        args.bias = tensor_data(bias);
        args.y = tensor_data(to);
        launch_convolution(to->ctx, &args);
        return;
    }
    args.dy = tensor_data(from);
    args.dx = tensor_data(to);
    launch_convolution_backward_input(to->ctx, &args);
    neap_shape per_channel = {to->shape.rank - CHANNEL_AXIS, {shape->in_channels, 1, 1, 1}};
    tensor_add_into(to, tensor_reshape(bias, per_channel));
}

/* Adds to dweight, from dense tensors. */
static void correlate(const struct convolution_op *op, const struct tensor *x,
                      const struct tensor *dy, struct tensor *dweight) {
    if (!dy)
        return;
    const struct convolution_args args = {.dtype = dy->dtype,
                                          .precision = precision_for(dy->ctx, dy->dtype),
                                          .shape = op->shape,
                                          .x = tensor_data(op->is_transposed ? dy : x),
                                          .dy = tensor_data(op->is_transposed ? x : dy),
                                          .dweight = tensor_data(dweight)};
    if (dy->count > 0)
        launch_convolution_backward_weight(dy->ctx, &args);
}

static void convolution_backward(struct node *node) {
    const struct convolution_op *op = node->data;
    const struct tensor *dy = tensor_dense(output_gradient(node, 0));
    if (!dy)
        return;
    if (wants(node, BIAS))
        give_bias_gradient(node, dy);
    if (wants(node, WEIGHT))
        correlate(op, saved(node, X), dy, accumulator(node, WEIGHT));
    if (!wants(node, X))
        return;
    struct tensor *dx = tensor_new(node->ctx, dy->dtype, input_port(node, X)->shape);
    pass_through(&op->shape, !op->is_transposed, dy, saved(node, WEIGHT), NULL, dx);
    give(node, X, dx);
}

static void convolution_in_ops(struct node *node);

static const struct node_type convolution_type = {.name = "convolution",
                                                  .saved_count = WEIGHT + 1,
                                                  .data_bytes = sizeof(struct convolution_op),
                                                  .backward = convolution_backward,
                                                  .in_ops = convolution_in_ops};
static const struct node_type transposed_type = {.name = "transposed_convolution",
                                                 .saved_count = WEIGHT + 1,
                                                 .data_bytes = sizeof(struct convolution_op),
                                                 .backward = convolution_backward,
                                                 .in_ops = convolution_in_ops};

static struct tensor *apply(struct convolution_op op, const struct tensor *x,
                            const struct tensor *weight, const struct tensor *bias,
                            neap_shape out) {
    const struct tensor *dense_x = tensor_dense(x), *dense_weight = tensor_dense(weight);
    struct tensor *y = tensor_new(x->ctx, x->dtype, out);
    pass_through(&op.shape, op.is_transposed, dense_x, dense_weight, tensor_dense(bias), y);

    struct node *node =
        RECORD(op.is_transposed ? &transposed_type : &convolution_type, y, x, weight, bias);
    save_data(node, &op);
    save(node, X, wants(node, WEIGHT) ? dense_x : NULL);
    save(node, WEIGHT, wants(node, X) ? dense_weight : NULL);
    return y;
}

/* Gives an input the node's op of `from`, or that op's transpose. */
static void give_applied(struct node *node, int input, bool turns, neap_tensor from,
                         neap_tensor weight) {
    struct convolution_op op = *(const struct convolution_op *)node->data;
    op.is_transposed ^= turns;
    struct call call = {.op = node->type->name};
    const struct tensor *x = call_operand(&call, from), *w = call_operand(&call, weight);
    give_handle(node, input,
                call_end(&call, call_begin(&call)
                                    ? apply(op, x, w, NULL, input_port(node, input)->shape)
                                    : NULL));
}

/* The weight's gradient is an op on x and dy, whose own derivatives are convolutions. */
enum { DY = X + 1 };

static void correlation_backward(struct node *node) {
    if (wants(node, X))
        give_applied(node, X, true, saved_input(node, DY, DY), gradient_handle(node, 0));
    if (wants(node, DY))
        give_applied(node, DY, false, saved_input(node, X, X), gradient_handle(node, 0));
}

static const struct node_type correlation_type = {.name = "the gradient of a convolution's weight",
                                                  .saved_count = DY + 1,
                                                  .data_bytes = sizeof(struct convolution_op),
                                                  .backward = correlation_backward,
                                                  .in_ops = correlation_backward};

static void give_correlation(struct node *node, const struct tensor *dy) {
    const struct tensor *x = resolve(saved_input(node, X, X), node->type->name);
    struct tensor *dweight = tensor_full(node->ctx, dy->dtype, input_port(node, WEIGHT)->shape, 0);
    correlate(node->data, x, tensor_dense(dy), dweight);
    struct node *recorded = RECORD(&correlation_type, dweight, x, dy);
    save_data(recorded, node->data);
    save(recorded, X, x);
    save(recorded, DY, dy);
    give(node, WEIGHT, dweight);
}

static void convolution_in_ops(struct node *node) {
    neap_tensor dy = gradient_handle(node, 0);
    if (wants(node, BIAS))
        give_handle(node, BIAS, neap_transpose(dy, CHANNEL_AXIS, -1));
    if (wants(node, WEIGHT))
        give_correlation(node, output_gradient(node, 0));
    if (wants(node, X))
        give_applied(node, X, true, dy, saved_input(node, WEIGHT, WEIGHT));
}

/* The options of either op. The window comes from the weight. */
struct request {
    struct sliding_request sliding;
    int64_t groups;
    bool is_transposed;
};

static bool check_weight(const struct tensor *weight, struct request *request) {
    int axes = weight->shape.rank - FIRST_SPATIAL_AXIS;
    if (axes < 1 || axes > SPATIAL_AXES || weight->count == 0)
        return fail_op(weight->ctx, NEAP_ERROR_SHAPE,
                       "wants a weight [%s / groups, window..] with 1 to %d spatial axes and "
                       "none empty, got %s",
                       request->is_transposed ? "in, out" : "out, in", SPATIAL_AXES,
                       SHAPE_TEXT(weight->shape));
    if (request->groups < 1 || weight->shape.dims[0] % request->groups != 0)
        return fail_op(weight->ctx, NEAP_ERROR_ARGUMENT,
                       "cannot divide %" PRId64 " %s channels into %" PRId64 " groups",
                       weight->shape.dims[0], request->is_transposed ? "input" : "output",
                       request->groups);
    request->sliding.window.rank = axes;
    for (int axis = 0; axis < axes; axis++)
        request->sliding.window.dims[axis] = weight->shape.dims[FIRST_SPATIAL_AXIS + axis];
    struct complaint complaint = check_sliding(&request->sliding);
    return !complaint.text[0] || fail_op(weight->ctx, NEAP_ERROR_ARGUMENT, "%s", complaint.text);
}

static bool find_shape(const struct tensor *x, const struct tensor *weight,
                       const struct request *request, struct convolution_shape *shape,
                       neap_shape *out) {
    *shape = (struct convolution_shape){.batch = x->shape.dims[BATCH_AXIS],
                                        .in_channels = weight->shape.dims[1] * request->groups,
                                        .out_channels = weight->shape.dims[0],
                                        .groups = request->groups};
    bool is_transposed = request->is_transposed;
    if (!require_channels(x, is_transposed ? shape->out_channels : shape->in_channels) ||
        !(is_transposed ? fit_transposed : fit_sliding)(x, &request->sliding, &shape->sliding, out))
        return false;
    out->dims[CHANNEL_AXIS] = is_transposed ? shape->in_channels : shape->out_channels;
    return true;
}

static struct tensor *convolve(const struct tensor *x, const struct tensor *weight,
                               const struct tensor *bias, struct request *request) {
    struct convolution_op op = {.is_transposed = request->is_transposed};
    neap_shape out = NEAP_SCALAR;
    if (!check_weight(weight, request) || !require_float(x) || !require_same_dtype(x, weight) ||
        !require_same_dtype(x, bias) || !find_shape(x, weight, request, &op.shape, &out) ||
        (bias && !require_shape(bias, NEAP_SHAPE(out.dims[CHANNEL_AXIS]), "a bias")))
        return NULL;
    return apply(op, x, weight, bias, out);
}

neap_tensor neap_apply_convolution_with(neap_tensor x, neap_tensor weight, neap_tensor bias,
                                        const neap_apply_convolution_options *given) {
    struct call call = {.op = convolution_type.name};
    const struct tensor *input = call_operand(&call, x), *w = call_operand(&call, weight);
    const struct tensor *b = call_optional(&call, bias);
    neap_apply_convolution_options options;
    read_apply_convolution_options(call.ctx, given, &options);
    struct request request = {
        {.stride = options.stride, .padding = options.padding, .dilation = options.dilation},
        .groups = options.groups};
    return call_end(&call, call_begin(&call) ? convolve(input, w, b, &request) : NULL);
}

neap_tensor
neap_apply_transposed_convolution_with(neap_tensor x, neap_tensor weight, neap_tensor bias,
                                       const neap_apply_transposed_convolution_options *given) {
    struct call call = {.op = transposed_type.name};
    const struct tensor *input = call_operand(&call, x), *w = call_operand(&call, weight);
    const struct tensor *b = call_optional(&call, bias);
    neap_apply_transposed_convolution_options options;
    read_apply_transposed_convolution_options(call.ctx, given, &options);
    struct request request = {{.stride = options.stride,
                               .padding = options.padding,
                               .dilation = options.dilation,
                               .output_padding = options.output_padding},
                              .groups = options.groups,
                              .is_transposed = true};
    return call_end(&call, call_begin(&call) ? convolve(input, w, b, &request) : NULL);
}
