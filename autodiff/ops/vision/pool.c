/* Max and average pooling, in windows and over whole images. Neither keeps its input. */
#include "autodiff/backward.h"
#include "autodiff/ops/vision/window.h"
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

static const struct node_type max_pool_type = {.name = "max_pool",
                                               .saved_count = SAVED_COUNT,
                                               .data_bytes = sizeof(struct pool_args),
                                               .backward = pool_backward};
static const struct node_type average_pool_type = {.name = "average_pool",
                                                   .saved_count = SAVED_COUNT,
                                                   .data_bytes = sizeof(struct pool_args),
                                                   .backward = pool_backward};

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

    struct tensor *y = tensor_new(x->ctx, x->dtype, out);
    const struct tensor *winners = is_max ? tensor_new(x->ctx, NEAP_I32, out) : NULL;
    struct pool_args args = sizes;
    args.x = tensor_data(tensor_dense(x));
    args.y = tensor_data(y);
    args.winners = tensor_data(winners);
    if (args.planes > 0)
        launch_pool(x->ctx, &args);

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

/* Of [batch, channels, plane]. Unlike neap_max, it gives all of the gradient to one element. */
static neap_tensor first_largest(neap_tensor planes) {
    return neap_gather(planes, -1, neap_argmax(planes, .axes = NEAP_AXES(-1), .keep_dims = true));
}

static neap_tensor plane_means(neap_tensor planes) {
    return neap_mean(planes, .axes = NEAP_AXES(-1));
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
                                 neap_tensor (*reduce)(neap_tensor planes)) {
    struct call call = {.op = op};
    const struct tensor *input = call_operand(&call, x);
    if (!call_begin(&call) || !check_image(input))
        return call_end(&call, NULL);
    neap_shape out = input->shape;
    neap_shape planes = NEAP_SHAPE(out.dims[BATCH_AXIS], out.dims[CHANNEL_AXIS],
                                   shape_span(out, FIRST_SPATIAL_AXIS, out.rank));
    for (int axis = FIRST_SPATIAL_AXIS; axis < out.rank; axis++)
        out.dims[axis] = 1;
    return call_end_handle(&call, neap_reshape(reduce(neap_reshape(x, planes)), out));
}

neap_tensor neap_apply_global_max_pool(neap_tensor x) {
    return pool_globally("global_max_pool", x, first_largest);
}

neap_tensor neap_apply_global_average_pool(neap_tensor x) {
    return pool_globally("global_average_pool", x, plane_means);
}
