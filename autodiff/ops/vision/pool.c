/* Max and average pooling, in windows and over whole images. Neither keeps its input. */
#include "autodiff/backward.h"
#include "autodiff/ops/vision/window.h"
#include "neap/arrange.h"
#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/view.h"

DEFINE_OPTIONS(pool, NEAP_POOL_OPTIONS)

enum { X };
enum { WINNERS, SAVED_COUNT };

static void pool_backward(struct node *node) {
    struct pool_args args = *(const struct pool_args *)node->data;
    const struct tensor *dx = tensor_new(node->ctx, args.dtype, input_port(node, X)->shape);
    args.winners = tensor_data(saved(node, WINNERS));
    args.dy = tensor_data(tensor_dense(output_gradient(node, 0)));
    args.dx = tensor_data(dx);
    if (args.planes > 0)
        launch_pool_backward(node->ctx, &args);
    give(node, X, dx);
}

static struct tensor *pooled(const struct tensor *x, struct pool_args args, neap_shape out,
                             const struct tensor *winners) {
    struct tensor *y = tensor_new(x->ctx, x->dtype, out);
    args.x = tensor_data(tensor_dense(x));
    args.y = tensor_data(y);
    args.winners = tensor_data(winners);
    if (args.planes > 0)
        launch_pool(x->ctx, &args);
    return y;
}

static struct tensor *average_tangent(const struct node *node, const struct tensor *x) {
    return pooled(x, *(const struct pool_args *)node->data, node->outputs[0].shape, NULL);
}

/* Where in the in plane each window starts, or else how far from there each tap is. */
static neap_tensor places(neap_ctx *ctx, const struct sliding *sliding, bool of_taps) {
    neap_tensor all = neap_zeros(ctx, NEAP_I64, NEAP_SHAPE(1));
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        struct slide slide = sliding->axes[axis];
        neap_tensor own =
            neap_range(ctx, NEAP_I64, 0, (double)(of_taps ? slide.taps : slide.out), 1);
        own = neap_mul_scalar(own, (double)(of_taps ? slide.dilation : slide.stride));
        own = neap_add_scalar(own, of_taps ? 0 : (double)-slide.padding);
        all =
            neap_add(neap_reshape(neap_mul_scalar(all, (double)slide.in), NEAP_SHAPE(-1, 1)), own);
    }
    return neap_reshape(all, NEAP_SHAPE(-1));
}

/* Picks what lies in the winners' places. */
static struct tensor *max_tangent(const struct node *node, const struct tensor *x) {
    const struct pool_args *sizes = node->data;
    const struct sliding *sliding = &sizes->sliding;
    neap_shape rows = NEAP_SHAPE(sizes->planes, out_plane(sliding));
    neap_tensor taps = neap_reshape(handle_of(saved(node, WINNERS)), NEAP_SHAPE(shape_count(rows)));
    neap_tensor offsets =
        neap_gather(places(node->ctx, sliding, true), 0, neap_clamp(taps, 0, INT32_MAX));
    neap_tensor sources = neap_add(neap_reshape(offsets, rows), places(node->ctx, sliding, false));
    neap_tensor planes = neap_reshape(handle_of(x), NEAP_SHAPE(sizes->planes, in_plane(sliding)));
    neap_tensor picked =
        neap_gather(planes, 1, neap_clamp(sources, 0, (double)(in_plane(sliding) - 1)));
    neap_tensor is_empty = neap_reshape(neap_equal(taps, neap_scalar_like(taps, NO_WINNER)), rows);
    picked = neap_where(is_empty, neap_scalar_like(picked, 0), picked);
    return resolve(neap_reshape(picked, node->outputs[0].shape), node->type->name);
}

static const struct node_type max_pool_type = {.name = "max_pool",
                                               .saved_count = SAVED_COUNT,
                                               .data_bytes = sizeof(struct pool_args),
                                               .backward = pool_backward,
                                               .tangent = max_tangent};
static const struct node_type average_pool_type = {.name = "average_pool",
                                                   .saved_count = SAVED_COUNT,
                                                   .data_bytes = sizeof(struct pool_args),
                                                   .backward = pool_backward,
                                                   .tangent = average_tangent};

static struct tensor *pool(const struct node_type *type, const struct tensor *x, neap_shape window,
                           const neap_pool_options *given) {
    neap_pool_options options;
    if (!read_pool_options(x->ctx, given, &options) || !require_float(x))
        return NULL;
    bool is_max = type == &max_pool_type;
    struct sliding_request request;
    struct complaint complaint = check_pool(window, &options, is_max, &request);
    if (complaint.text[0]) {
        fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "%s", complaint.text);
        return NULL;
    }
    enum pooling average = options.count_padding ? POOL_AVERAGE_WITH_PADDING : POOL_AVERAGE;
    struct pool_args sizes = {.dtype = x->dtype, .pooling = is_max ? POOL_MAX : average};
    neap_shape out = NEAP_SCALAR;
    if (!fit_sliding(x, &request, &sizes.sliding, &out))
        return NULL;
    sizes.planes = shape_span(x->shape, 0, FIRST_SPATIAL_AXIS);

    const struct tensor *winners = is_max ? tensor_new(x->ctx, NEAP_I32, out) : NULL;
    struct tensor *y = pooled(x, sizes, out, winners);
    struct node *node = RECORD(type, y, x);
    save_data(node, &sizes);
    save(node, WINNERS, winners);
    return y;
}

static neap_tensor apply(const struct node_type *type, neap_tensor x, neap_shape window,
                         const neap_pool_options *options) {
    struct call call = {.op = type->name};
    const struct tensor *input = call_operand(&call, x);
    return call_end(&call, call_begin(&call) ? pool(type, input, window, options) : NULL);
}

neap_tensor neap_apply_max_pool_with(neap_tensor x, neap_shape window,
                                     const neap_pool_options *options) {
    return apply(&max_pool_type, x, window, options);
}

neap_tensor neap_apply_average_pool_with(neap_tensor x, neap_shape window,
                                         const neap_pool_options *options) {
    return apply(&average_pool_type, x, window, options);
}

/* Unlike neap_max, it gives all of the gradient to one element. */
static neap_tensor first_largest(neap_tensor x) {
    neap_shape shape = neap_shape_of(x);
    neap_tensor planes =
        neap_reshape(x, NEAP_SHAPE(shape.dims[BATCH_AXIS], shape.dims[CHANNEL_AXIS],
                                   shape_span(shape, FIRST_SPATIAL_AXIS, shape.rank)));
    return neap_gather(planes, -1, neap_argmax(planes, .axes = NEAP_AXES(-1), .keep_dims = true));
}

static neap_tensor plane_means(neap_tensor x) {
    neap_axes spatial = {0};
    for (int axis = FIRST_SPATIAL_AXIS; axis < neap_shape_of(x).rank; axis++)
        spatial.at[spatial.count++] = axis;
    return neap_mean(x, .axes = spatial);
}

static bool check_image(const struct tensor *x) {
    if (x->shape.rank <= FIRST_SPATIAL_AXIS ||
        shape_span(x->shape, FIRST_SPATIAL_AXIS, x->shape.rank) == 0)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE,
                       "wants [batch, channels, spatial..] with no empty spatial axis, got %s",
                       SHAPE_TEXT(x->shape));
    return require_float(x);
}

static neap_tensor pool_globally(const char *op, neap_tensor x,
                                 neap_tensor (*reduce)(neap_tensor x)) {
    struct call call = {.op = op};
    const struct tensor *input = call_operand(&call, x);
    if (!call_begin(&call) || !check_image(input))
        return call_end(&call, NULL);
    neap_shape out = input->shape;
    for (int axis = FIRST_SPATIAL_AXIS; axis < out.rank; axis++)
        out.dims[axis] = 1;
    return call_end_handle(&call, neap_reshape(reduce(x), out));
}

neap_tensor neap_apply_global_max_pool(neap_tensor x) {
    return pool_globally("global_max_pool", x, first_largest);
}

neap_tensor neap_apply_global_average_pool(neap_tensor x) {
    return pool_globally("global_average_pool", x, plane_means);
}
