/* Convolution. Its weight's gradient adds straight into the accumulator. */
#include "autodiff/backward.h"
#include "autodiff/ops/window.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/options.h"
#include "tensor/view.h"

#include <inttypes.h>

DEFINE_OPTIONS(apply_convolution, NEAP_APPLY_CONVOLUTION_OPTIONS)

enum { X, WEIGHT, BIAS };

static void give_bias_gradient(struct node *node, const struct tensor *dy) {
    axis_set others = ((1U << dy->shape.rank) - 1) & ~(1U << CHANNEL_AXIS);
    const struct tensor *sums = tensor_reduce(REDUCE_SUM, dy, others);
    give(node, BIAS, tensor_reshape(sums, input_port(node, BIAS)->shape));
}

static void convolution_backward(struct node *node) {
    const struct tensor *dy = tensor_dense(output_gradient(node, 0)), *dx = NULL;
    if (!dy)
        return;
    if (wants(node, BIAS))
        give_bias_gradient(node, dy);
    if (wants(node, X))
        dx = tensor_new(node->ctx, dy->dtype, input_port(node, X)->shape);
    const struct convolution_args args = {.dtype = dy->dtype,
                                          .shape = *(const struct convolution_shape *)node->data,
                                          .x = tensor_data(saved(node, X)),
                                          .weight = tensor_data(saved(node, WEIGHT)),
                                          .dy = tensor_data(dy),
                                          .dx = tensor_data(dx),
                                          .dweight = tensor_data(accumulator(node, WEIGHT))};
    if (wants(node, WEIGHT) && dy->count > 0)
        launch_convolution_backward_weight(node->ctx, &args);
    if (wants(node, X) && dy->count > 0)
        launch_convolution_backward_input(node->ctx, &args);
    give(node, X, dx);
}

static const struct node_type convolution_type = {
    "convolution", WEIGHT + 1, sizeof(struct convolution_shape), convolution_backward, NULL};

static bool check_weights(const struct tensor *x, const struct tensor *weight,
                          const struct tensor *bias, int64_t groups) {
    int axes = weight->shape.rank - FIRST_SPATIAL_AXIS;
    if (axes < 1 || axes > SPATIAL_AXES || weight->count == 0)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE,
                       "wants a weight [out, in / groups, window..] with 1 to %d spatial axes and "
                       "none empty, got %s",
                       SPATIAL_AXES, SHAPE_TEXT(weight->shape));
    if (groups < 1 || weight->shape.dims[0] % groups != 0)
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT,
                       "cannot divide %" PRId64 " output channels into %" PRId64 " groups",
                       weight->shape.dims[0], groups);
    return require_float(x) && require_same_dtype(x, weight) && require_same_dtype(x, bias) &&
           (!bias || require_shape(bias, shape_leading(weight->shape, 1), "a bias"));
}

static bool find_shape(const struct tensor *x, const struct tensor *weight,
                       const neap_apply_convolution_options *options,
                       struct convolution_shape *shape, neap_shape *out) {
    struct sliding_request request = {.window.rank = weight->shape.rank - FIRST_SPATIAL_AXIS,
                                      .stride = options->stride,
                                      .padding = options->padding,
                                      .dilation = options->dilation};
    for (int axis = 0; axis < request.window.rank; axis++)
        request.window.dims[axis] = weight->shape.dims[FIRST_SPATIAL_AXIS + axis];
    struct complaint complaint = check_sliding(&request);
    if (complaint.text[0])
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "%s", complaint.text);
    *shape = (struct convolution_shape){.batch = x->shape.dims[BATCH_AXIS],
                                        .in_channels = weight->shape.dims[1] * options->groups,
                                        .out_channels = weight->shape.dims[0],
                                        .groups = options->groups};
    if (!require_channels(x, shape->in_channels) || !fit_sliding(x, &request, &shape->sliding, out))
        return false;
    out->dims[CHANNEL_AXIS] = shape->out_channels;
    return true;
}

static struct tensor *convolve(const struct tensor *x, const struct tensor *weight,
                               const struct tensor *bias,
                               const neap_apply_convolution_options *given) {
    neap_apply_convolution_options options;
    struct convolution_args args = {.dtype = x->dtype};
    neap_shape out = NEAP_SCALAR;
    if (!read_apply_convolution_options(x->ctx, given, &options) ||
        !check_weights(x, weight, bias, options.groups) ||
        !find_shape(x, weight, &options, &args.shape, &out))
        return NULL;
    const struct tensor *dense_x = tensor_dense(x), *dense_weight = tensor_dense(weight);
    struct tensor *y = tensor_new(x->ctx, x->dtype, out);
    args.x = tensor_data(dense_x);
    args.weight = tensor_data(dense_weight);
    args.bias = tensor_data(tensor_dense(bias));
    args.y = tensor_data(y);
    if (x->count > 0)
        launch_convolution(x->ctx, &args);

    struct node *node = RECORD(&convolution_type, y, x, weight, bias);
    save_data(node, &args.shape);
    save(node, X, wants(node, WEIGHT) ? dense_x : NULL);
    save(node, WEIGHT, wants(node, X) ? dense_weight : NULL);
    return y;
}

neap_tensor neap_apply_convolution_with(neap_tensor x, neap_tensor weight, neap_tensor bias,
                                        const neap_apply_convolution_options *options) {
    struct call call = {.op = convolution_type.name};
    const struct tensor *input = call_operand(&call, x), *w = call_operand(&call, weight);
    const struct tensor *b = call_optional(&call, bias);
    return call_end(&call, call_begin(&call) ? convolve(input, w, b, options) : NULL);
}
