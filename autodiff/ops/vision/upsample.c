/* Nearest and linear upsampling, one axis at a time. The op is linear, so it keeps nothing. */
#include "autodiff/backward.h"
#include "autodiff/ops/vision/window.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/view.h"

DEFINE_OPTIONS(upsample, NEAP_UPSAMPLE_OPTIONS)

static void upsample_backward(struct node *node) {
    struct resample_args args = *(const struct resample_args *)node->data;
    const struct tensor *dx = tensor_new(node->ctx, args.dtype, input_port(node, 0)->shape);
    args.dy = tensor_data(tensor_dense(output_gradient(node, 0)));
    args.dx = tensor_data(dx);
    if (args.outer > 0)
        launch_resample_backward(node->ctx, &args);
    give(node, 0, dx);
}

static struct tensor *resampled(const struct tensor *x, struct resample_args args,
                                neap_shape shape) {
    struct tensor *y = tensor_new(x->ctx, x->dtype, shape);
    args.x = tensor_data(tensor_dense(x));
    args.y = tensor_data(y);
    if (args.outer > 0)
        launch_resample(x->ctx, &args);
    return y;
}

static struct tensor *upsample_tangent(const struct node *node, const struct tensor *x) {
    return resampled(x, *(const struct resample_args *)node->data, node->outputs[0].shape);
}

static const struct node_type upsample_type = {.name = "upsample",
                                               .data_bytes = sizeof(struct resample_args),
                                               .backward = upsample_backward,
                                               .tangent = upsample_tangent};

/* Linear upsampling lines up the images' outer edges, or else the centres of their corners. */
static struct resampling resampling_of(int64_t in, int64_t out,
                                       const neap_upsample_options *options) {
    if (options->mode == NEAP_UPSAMPLE_NEAREST)
        return (struct resampling){in, out, .step = in, .unit = out};
    if (options->align_corners)
        return (struct resampling){in, out, .step = in - 1, .unit = out > 1 ? out - 1 : 1,
                                   .blends = true};
    return (struct resampling){
        in, out, .start = in - out, .step = 2 * in, .unit = 2 * out, .blends = true};
}

static struct tensor *resample(const struct tensor *x, int axis, struct resampling resampling) {
    neap_shape shape = x->shape;
    shape.dims[axis] = resampling.out;
    const struct resample_args sizes = {.dtype = x->dtype,
                                        .outer = shape_span(shape, 0, axis),
                                        .inner = shape_span(shape, axis + 1, shape.rank),
                                        .axis = resampling};
    struct tensor *y = resampled(x, sizes, shape);
    save_data(RECORD(&upsample_type, y, x), &sizes);
    return y;
}

/* The last axis goes first, while the image is small: along the others, whole rows move at once. */
static struct tensor *upsample(const struct tensor *x, const neap_upsample_options *given) {
    neap_upsample_options options;
    neap_shape out = NEAP_SCALAR;
    if (!read_upsample_options(x->ctx, given, &options) || !require_float(x) ||
        !fit_upsampling(x, &options, &out))
        return NULL;
    struct tensor *y = tensor_alias(x);
    for (int axis = out.rank - 1; y && axis >= FIRST_SPATIAL_AXIS; axis--) {
        if (out.dims[axis] == x->shape.dims[axis])
            continue;
        struct tensor *before = y;
        y = resample(before, axis, resampling_of(x->shape.dims[axis], out.dims[axis], &options));
        tensor_release(before);
    }
    return y;
}

neap_tensor neap_apply_upsample_with(neap_tensor x, const neap_upsample_options *options) {
    struct call call = {.op = upsample_type.name};
    const struct tensor *input = call_operand(&call, x);
    return call_end(&call, call_begin(&call) ? upsample(input, options) : NULL);
}
