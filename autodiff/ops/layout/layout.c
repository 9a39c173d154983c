/* Ops that keep every element and change how they are laid out or stored. */
#include "autodiff/in_ops.h"
#include "backends/kernels/math/element.h"
#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/sparse.h"
#include "tensor/view.h"

static const struct node_type reshape_type = {
    .name = "reshape", .backward = pass_gradient_on, .in_ops = pass_gradient_on};

/* Replaces a -1 with what is left of x's elements. */
static bool complete_shape(const struct tensor *x, neap_shape *shape) {
    neap_shape asked = *shape;
    int open_axis = -1;
    for (int axis = 0; axis < shape->rank && axis < NEAP_MAX_RANK && open_axis < 0; axis++) {
        if (shape->dims[axis] == -1) {
            open_axis = axis;
            shape->dims[axis] = 1;
        }
    }
    if (!shape_check(x->ctx, *shape))
        return false;
    int64_t known = shape_count(*shape);
    if (open_axis >= 0 && known > 0)
        shape->dims[open_axis] = x->count / known;
    if (shape_count(*shape) != x->count || (open_axis >= 0 && known == 0))
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "cannot turn %s into %s", SHAPE_TEXT(x->shape),
                       SHAPE_TEXT(asked));
    return true;
}

static struct tensor *reshape(const struct tensor *x, neap_shape shape) {
    struct tensor *out = complete_shape(x, &shape) ? tensor_reshape(x, shape) : NULL;
    RECORD(&reshape_type, out, x);
    return out;
}

neap_tensor neap_reshape(neap_tensor x, neap_shape shape) {
    struct call call = {.op = "reshape", .takes_narrow = true};
    const struct tensor *tensor = call_stream_operand(&call, x);
    return call_end(&call, call_begin(&call) ? reshape(tensor, shape) : NULL);
}

static void permute_backward(struct node *node) {
    const neap_axes *inverse = node->data;
    give_handle(node, 0, neap_permute(gradient_handle(node, 0), *inverse));
}

static const struct node_type permute_type = {.name = "permute",
                                              .data_bytes = sizeof(neap_axes),
                                              .backward = permute_backward,
                                              .in_ops = permute_backward};

static bool invert_order(const struct tensor *x, neap_axes *order, neap_axes *inverse) {
    if (order->count != x->shape.rank)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants %d axes for %s, got %d", x->shape.rank,
                       SHAPE_TEXT(x->shape), order->count);
    axis_set seen = 0;
    for (int i = 0; i < order->count; i++) {
        if (!shape_axis(x->ctx, x->shape, &order->at[i]))
            return false;
        if (seen >> order->at[i] & 1)
            return fail_op(x->ctx, NEAP_ERROR_SHAPE, "got axis %d twice", order->at[i]);
        seen |= 1U << order->at[i];
        inverse->at[order->at[i]] = i;
    }
    return true;
}

static struct tensor *permute(const struct tensor *x, neap_axes order) {
    neap_axes inverse = {.count = order.count};
    struct tensor *out = invert_order(x, &order, &inverse) ? tensor_permute(x, order.at) : NULL;
    save_data(RECORD(&permute_type, out, x), &inverse);
    return out;
}

neap_tensor neap_permute(neap_tensor x, neap_axes order) {
    struct call call = {.op = "permute"};
    const struct tensor *tensor = call_view_operand(&call, x);
    return call_end(&call, call_begin(&call) ? permute(tensor, order) : NULL);
}

static struct tensor *transpose(const struct tensor *x, int axis, int other_axis) {
    if (!shape_axis(x->ctx, x->shape, &axis) || !shape_axis(x->ctx, x->shape, &other_axis))
        return NULL;
    neap_axes order = {.count = x->shape.rank};
    for (int i = 0; i < order.count; i++)
        order.at[i] = i;
    order.at[axis] = other_axis;
    order.at[other_axis] = axis;
    return permute(x, order);
}

neap_tensor neap_transpose(neap_tensor x, int axis, int other_axis) {
    struct call call = {.op = "transpose"};
    const struct tensor *tensor = call_view_operand(&call, x);
    return call_end(&call, call_begin(&call) ? transpose(tensor, axis, other_axis) : NULL);
}

static void cast_backward(struct node *node) {
    neap_tensor g = gradient_handle(node, 0);
    if (!wants(node, 0))
        return;
    neap_dtype dtype = input_port(node, 0)->dtype;
    give_handle(node, 0, node->outputs[0].dtype == dtype ? g : neap_cast(g, dtype));
}

static const struct node_type cast_type = {
    .name = "cast", .backward = cast_backward, .in_ops = cast_backward};

/* give sums over broadcast axes by itself. */
static const struct node_type broadcast_type = {
    .name = "broadcast", .backward = pass_gradient_on, .in_ops = pass_gradient_on};

static struct tensor *broadcast(const struct tensor *x, neap_shape shape) {
    if (!shape_check(x->ctx, shape))
        return NULL;
    if (!shape_stretches_to(x->shape, shape)) {
        fail_op(x->ctx, NEAP_ERROR_SHAPE, "cannot stretch %s to %s", SHAPE_TEXT(x->shape),
                SHAPE_TEXT(shape));
        return NULL;
    }
    struct tensor *out = tensor_broadcast(x, shape);
    RECORD(&broadcast_type, out, x);
    return out;
}

neap_tensor neap_broadcast(neap_tensor x, neap_shape shape) {
    struct call call = {.op = "broadcast"};
    const struct tensor *tensor = call_operand(&call, x);
    return call_end(&call, call_begin(&call) ? broadcast(tensor, shape) : NULL);
}

static struct tensor *cast(const struct tensor *x, neap_dtype dtype) {
    struct tensor *out =
        dtype == x->dtype
            ? tensor_copy(x)
            : tensor_copy_into(tensor_laid_like(tensor_new(x->ctx, dtype, x->shape), x, NULL), x);
    if (is_float(dtype))
        RECORD(&cast_type, out, x);
    return out;
}

neap_tensor neap_cast(neap_tensor x, neap_dtype dtype) {
    struct call call = {.op = "cast"};
    struct tensor *tensor = read_if_stream(call_sparse_operand(&call, x));
    if (!call_begin(&call))
        return call_end(&call, NULL);
    if (!is_sparse(tensor))
        return call_end(&call, cast(tensor, dtype));
    return call_end(&call, is_float(dtype) ? sparse_cast(tensor, dtype)
                                           : tensor_cast(sparse_to_dense(tensor), dtype));
}

neap_tensor neap_copy(neap_tensor x) {
    struct call call = {.op = "copy"};
    const struct tensor *tensor = call_stream_operand(&call, x);
    return call_end(&call, call_begin(&call) ? cast(tensor, tensor->dtype) : NULL);
}
