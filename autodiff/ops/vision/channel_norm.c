/* Batch norm and group norm, which differ only in the planes that they normalise together. */
#include "autodiff/in_ops.h"
#include "autodiff/ops/network/plain_forms.h"
#include "autodiff/ops/vision/window.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

#include <inttypes.h>

DEFINE_OPTIONS(apply_batch_norm, NEAP_APPLY_BATCH_NORM_OPTIONS)

/* The node's inputs, and then what else it saves. */
enum { X, SCALE, SHIFT, MEAN, VARIANCE, SAVED_COUNT };

static void channel_norm_backward(struct node *node) {
    struct channel_norm_args args = *(const struct channel_norm_args *)node->data;
    const struct tensor *x = saved(node, X), *dx = wants(node, X) ? tensor_like(x) : NULL;
    args.x = tensor_data(x);
    args.scale = tensor_data(saved(node, SCALE));
    args.shift = tensor_data(saved(node, SHIFT));
    args.mean = tensor_data(saved(node, MEAN));
    args.variance = tensor_data(saved(node, VARIANCE));
    args.dy = tensor_data(tensor_dense(output_gradient(node, 0)));
    args.dx = tensor_data(dx);
    args.dscale = tensor_data(accumulator(node, SCALE));
    /* Apart from its accumulator, which is also the scale's if one tensor is both. */
    const struct tensor *dshift =
        wants(node, SHIFT) ? tensor_full(node->ctx, x->dtype, NEAP_SHAPE(args.channels), 0) : NULL;
    args.dshift = tensor_data(dshift);
    if (x->count > 0)
        launch_channel_norm_backward(node->ctx, &args);
    give(node, SHIFT, dshift);
    give(node, X, dx);
}

static neap_tensor by_channel(neap_tensor values) {
    return neap_reshape(values, NEAP_SHAPE(-1, 1));
}

/* As [batch, channels, plane]. */
static neap_tensor normalised_in_ops(const struct node *node) {
    const struct channel_norm_args *sizes = node->data;
    neap_shape planes = NEAP_SHAPE(sizes->batch, sizes->channels, sizes->plane);
    neap_tensor x = neap_reshape(saved_input(node, X, X), planes);
    if (sizes->fixed) {
        neap_tensor variance = neap_add_scalar(handle_of(saved(node, VARIANCE)), sizes->eps);
        return neap_div(neap_sub(x, by_channel(handle_of(saved(node, MEAN)))),
                        by_channel(neap_sqrt(variance)));
    }
    if (sizes->groups == 0)
        return plain_norm(x, NEAP_AXES(0, 2), true, sizes->eps);
    x = neap_reshape(x, NEAP_SHAPE(sizes->batch, sizes->groups, -1));
    return neap_reshape(plain_norm(x, NEAP_AXES(2), true, sizes->eps), planes);
}

static void channel_norm_in_ops(struct node *node) {
    if (saved(node, X)->count == 0)
        return;
    neap_tensor y = normalised_in_ops(node);
    neap_tensor scale = saved_input(node, SCALE, SCALE), shift = saved_input(node, SHIFT, SHIFT);
    y = neap_is_none(scale) ? y : neap_mul(y, by_channel(scale));
    y = neap_is_none(shift) ? y : neap_add(y, by_channel(shift));
    splice(node, 0, ((const struct channel_norm_args *)node->data)->relu ? neap_relu(y) : y);
}

static const struct node_type batch_norm_type = {.name = "batch_norm",
                                                 .saved_count = SAVED_COUNT,
                                                 .data_bytes = sizeof(struct channel_norm_args),
                                                 .backward = channel_norm_backward,
                                                 .in_ops = channel_norm_in_ops};
static const struct node_type group_norm_type = {.name = "group_norm",
                                                 .saved_count = SAVED_COUNT,
                                                 .data_bytes = sizeof(struct channel_norm_args),
                                                 .backward = channel_norm_backward,
                                                 .in_ops = channel_norm_in_ops};

/* All but x may be NULL. */
struct operands {
    const struct tensor *x, *scale, *shift, *mean, *variance;
};

enum { OUTPUT, USED_MEAN, USED_VARIANCE, RESULT_COUNT };

static bool check_per_channel(const struct tensor *x, const struct tensor *values) {
    if (!values)
        return true;
    if (values->shape.rank != 1)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants weights and statistics [channels], got %s",
                       SHAPE_TEXT(values->shape));
    return require_same_dtype(x, values) && require_channels(x, values->count);
}

static bool check(const struct operands *given, double eps) {
    const struct tensor *x = given->x;
    if (!(eps >= 0 && isfinite(eps)))
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "wants a finite eps of 0 or more, got %g", eps);
    return require_float(x) && check_per_channel(x, given->scale) &&
           check_per_channel(x, given->shift) && check_per_channel(x, given->mean) &&
           check_per_channel(x, given->variance) && require_channels(x, ANY_CHANNELS);
}

/* Given statistics are copied, since a layer overwrites its running ones while tapes are alive. */
static struct tensor *new_statistic(const struct tensor *x, const struct tensor *given,
                                    int64_t sets) {
    if (given)
        return tensor_copy(given);
    struct tensor *statistic = tensor_new(x->ctx, x->dtype, NEAP_SHAPE(sets));
    return x->count > 0 ? statistic : tensor_fill(statistic, NAN);
}

static void normalise(const struct operands *given, int64_t groups, double eps, bool relu,
                      struct tensor *results[RESULT_COUNT]) {
    const struct tensor *x = given->x;
    const struct channel_norm_args sizes = {
        .dtype = x->dtype,
        .fixed = given->mean != NULL,
        .relu = relu,
        .batch = x->shape.dims[BATCH_AXIS],
        .channels = x->shape.dims[CHANNEL_AXIS],
        .plane = shape_span(x->shape, FIRST_SPATIAL_AXIS, x->shape.rank),
        .groups = groups,
        .eps = eps};
    const struct tensor *dense_x = tensor_dense(x), *dense_scale = tensor_dense(given->scale);
    results[OUTPUT] = tensor_like(x);
    results[USED_MEAN] = new_statistic(x, given->mean, plane_sets_of(&sizes).count);
    results[USED_VARIANCE] = new_statistic(x, given->variance, plane_sets_of(&sizes).count);
    struct channel_norm_args args = sizes;
    args.x = tensor_data(dense_x);
    args.scale = tensor_data(dense_scale);
    const struct tensor *dense_shift = tensor_dense(given->shift);
    args.shift = tensor_data(dense_shift);
    args.y = tensor_data(results[OUTPUT]);
    args.mean = tensor_data(results[USED_MEAN]);
    args.variance = tensor_data(results[USED_VARIANCE]);
    if (x->count > 0)
        launch_channel_norm(x->ctx, &args);

    struct node *node = RECORD(groups ? &group_norm_type : &batch_norm_type, results[OUTPUT], x,
                               given->scale, given->shift);
    save_data(node, &sizes);
    save(node, X, dense_x);
    save(node, SCALE, dense_scale);
    save(node, SHIFT, relu ? dense_shift : NULL);
    save(node, MEAN, results[USED_MEAN]);
    save(node, VARIANCE, results[USED_VARIANCE]);
}

static bool check_statistics(const struct operands *given) {
    const struct tensor *x = given->x;
    if (!given->mean != !given->variance)
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "wants both a mean and a variance, or neither");
    if (needs_gradient(given->mean) || needs_gradient(given->variance))
        return fail_op(
            x->ctx, NEAP_ERROR_ARGUMENT,
            "has no gradient for a given mean or variance: pass them through neap_detach");
    if (!given->mean && x->count > 0 && x->count == x->shape.dims[CHANNEL_AXIS])
        return fail_op(x->ctx, NEAP_ERROR_SHAPE,
                       "needs more than one value for each channel to measure a variance, got %s: "
                       "use a larger batch, or eval mode",
                       SHAPE_TEXT(x->shape));
    return true;
}

static void hand_over(neap_tensor statistic, neap_tensor *to) {
    if (to)
        *to = statistic;
    else if (neap_is_live(statistic))
        neap_drop(statistic);
}

neap_tensor neap_apply_batch_norm_with(neap_tensor x, neap_tensor scale, neap_tensor shift,
                                       const neap_apply_batch_norm_options *given) {
    struct call call = {.op = batch_norm_type.name};
    struct operands operands = {.x = call_operand(&call, x)};
    operands.scale = call_optional(&call, scale);
    operands.shift = call_optional(&call, shift);
    neap_apply_batch_norm_options options;
    read_apply_batch_norm_options(call.ctx, given, &options);
    operands.mean = call_optional(&call, options.mean);
    operands.variance = call_optional(&call, options.variance);

    struct tensor *results[RESULT_COUNT] = {NULL};
    if (call_begin(&call) && check(&operands, options.eps) && check_statistics(&operands))
        normalise(&operands, 0, options.eps, options.relu, results);
    neap_tensor handles[RESULT_COUNT];
    call_end_many(&call, results, RESULT_COUNT, handles);
    hand_over(handles[USED_MEAN], options.used_mean);
    hand_over(handles[USED_VARIANCE], options.used_variance);
    return handles[OUTPUT];
}

static bool check_groups(const struct tensor *x, int64_t groups) {
    int64_t channels = x->shape.dims[CHANNEL_AXIS];
    return (groups >= 1 && groups <= channels && channels % groups == 0) ||
           fail_op(x->ctx, NEAP_ERROR_ARGUMENT,
                   "cannot divide the %" PRId64 " channels of %s into %" PRId64 " groups", channels,
                   SHAPE_TEXT(x->shape), groups);
}

/* The kernel goes a plane at a time, which is slow where a plane is one element. */
static neap_tensor normalise_rows(neap_tensor x, int64_t groups, neap_tensor scale,
                                  neap_tensor shift, double eps) {
    neap_shape shape = neap_shape_of(x);
    neap_tensor rows = neap_reshape(
        x, NEAP_SHAPE(shape.dims[BATCH_AXIS], groups, shape.dims[CHANNEL_AXIS] / groups));
    neap_tensor y = neap_reshape(neap_apply_layer_norm(rows, NEAP_NONE, NEAP_NONE, eps), shape);
    y = neap_is_none(scale) ? y : neap_mul(y, scale);
    return neap_is_none(shift) ? y : neap_add(y, shift);
}

neap_tensor neap_apply_group_norm(neap_tensor x, int64_t groups, neap_tensor scale,
                                  neap_tensor shift, double eps) {
    struct call call = {.op = group_norm_type.name};
    struct operands operands = {.x = call_operand(&call, x)};
    operands.scale = call_optional(&call, scale);
    operands.shift = call_optional(&call, shift);
    struct tensor *results[RESULT_COUNT] = {NULL};
    if (!call_begin(&call) || !check(&operands, eps) || !check_groups(operands.x, groups))
        return call_end(&call, NULL);
    if (operands.x->shape.rank == FIRST_SPATIAL_AXIS)
        return call_end_handle(&call, normalise_rows(x, groups, scale, shift, eps));
    normalise(&operands, groups, eps, false, results);
    return call_end(&call, results[OUTPUT]);
}
