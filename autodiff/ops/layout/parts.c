/* Ops that cut tensors along an axis, and join them. */
#include "autodiff/in_ops.h"
#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/shift.h"
#include "tensor/stream.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <stdlib.h>

struct range {
    int axis;
    int64_t start, count, step;
};

static struct tensor *view_of(const struct tensor *x, const struct range *range) {
    return tensor_slice_step(x, range->axis, range->start, range->count, range->step);
}

static void slice_backward(struct node *node) {
    const struct range *range = node->data;
    const struct tensor *g = output_gradient(node, 0);
    if (!starts_gradient(node, 0))
        tensor_add_into(view_of(accumulator(node, 0), range), g);
    else if (range->step == 1)
        give(node, 0,
             tensor_shift(g, NULL, (struct cut){range->axis, -range->start},
                          input_port(node, 0)->shape, true));
    else
        tensor_copy_into(view_of(accumulator(node, 0), range), g);
}

static struct tensor *slice_tangent(const struct node *node, const struct tensor *x) {
    return view_of(x, node->data);
}

static const struct node_type slice_type = {.name = "slice",
                                            .data_bytes = sizeof(struct range),
                                            .backward = slice_backward,
                                            .tangent = slice_tangent};

static struct tensor *slice(const struct tensor *x, int axis, int64_t start, int64_t stop,
                            int64_t step) {
    if (!shape_axis(x->ctx, x->shape, &axis))
        return NULL;
    int64_t dim = x->shape.dims[axis], first = start < 0 ? start + dim : start;
    int64_t end = stop < 0 ? stop + dim : stop;
    end = stop == NEAP_TO_END ? dim : end;
    if (step < 1) {
        fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "wants a step of at least 1, got %" PRId64, step);
        return NULL;
    }
    if (first < 0 || first > end || end > dim) {
        fail_op(x->ctx, NEAP_ERROR_INDEX,
                "got [%" PRId64 ", %" PRId64 "), which is out of range for axis %d of %s", start,
                stop == NEAP_TO_END ? dim : stop, axis, SHAPE_TEXT(x->shape));
        return NULL;
    }
    struct range range = {axis, first, first == end ? 0 : (end - first - 1) / step + 1, step};
    struct tensor *out = view_of(x, &range);
    save_data(RECORD(&slice_type, out, x), &range);
    return out;
}

neap_tensor neap_slice_step(neap_tensor x, int axis, int64_t start, int64_t stop, int64_t step) {
    struct call call = {.op = "slice"};
    const struct tensor *tensor = call_view_operand(&call, x);
    return call_end(&call, call_begin(&call) ? slice(tensor, axis, start, stop, step) : NULL);
}

neap_tensor neap_slice(neap_tensor x, int axis, int64_t start, int64_t stop) {
    return neap_slice_step(x, axis, start, stop, 1);
}

static void join_gradients(struct node *node) {
    neap_tensor *parts = host_allocate(node->ctx, (size_t)node->output_count, sizeof *parts);
    for (int i = 0; parts && i < node->output_count; i++) {
        const struct port *port = &node->outputs[i];
        parts[i] = port->gradient
                       ? gradient_handle(node, i)
                       : neap_broadcast(neap_scalar(node->ctx, port->dtype, 0), port->shape);
    }
    give_handle(node, 0, neap_concatenate(parts, node->output_count, *(const int *)node->data));
    free(parts);
}

/* Gradients that lie side by side already need no copy. */
static void split_backward(struct node *node) {
    if (!wants(node, 0))
        return;
    const int *axis = node->data;
    const struct tensor *dx = output_gradient(node, 0);
    for (int i = 1; i < node->output_count; i++)
        dx = tensor_rejoin(dx, output_gradient(node, i), *axis);
    if (dx)
        give(node, 0, dx);
    else
        join_gradients(node);
}

static const struct node_type split_type = {.name = "split",
                                            .data_bytes = sizeof(int),
                                            .backward = split_backward,
                                            .in_ops = join_gradients};

static bool check_sizes(const struct tensor *x, int axis, const int64_t *sizes, int count) {
    int64_t left = x->shape.dims[axis];
    for (int i = 0; sizes && i < count && left >= 0; i++)
        left = sizes[i] < 0 ? -1 : left - sizes[i];
    if (sizes ? left == 0 : left % count == 0)
        return true;
    return fail_op(x->ctx, NEAP_ERROR_SHAPE, "cannot cut axis %d of %s into %d parts of %s", axis,
                   SHAPE_TEXT(x->shape), count, sizes ? "the given sizes" : "equal size");
}

static void split(const struct tensor *x, int axis, const int64_t *sizes, int count,
                  struct tensor **parts) {
    if (!shape_axis(x->ctx, x->shape, &axis) || !check_sizes(x, axis, sizes, count))
        return;
    int64_t start = 0;
    for (int i = 0; i < count; i++) {
        int64_t size = sizes ? sizes[i] : x->shape.dims[axis] / count;
        parts[i] = tensor_slice(x, axis, start, size);
        start += size;
    }
    save_data(record(&split_type, &x, 1, parts, count), &axis);
}

neap_status neap_split(neap_tensor x, int axis, const int64_t *sizes, int count,
                       neap_tensor *parts) {
    struct call call = {.op = "split", .takes_narrow = true};
    const struct tensor *tensor = call_stream_operand(&call, x);
    struct tensor **views = NULL;
    if (call_begin(&call)) {
        if (count < 1 || !parts)
            fail_op(call.ctx, NEAP_ERROR_ARGUMENT, "wants room for at least one part");
        else
            views = host_allocate(call.ctx, (size_t)count, sizeof(struct tensor *));
    }
    if (views)
        split(tensor, axis, sizes, count, views);
    neap_status status = call_end_many(&call, views, parts ? count : 0, parts);
    free(views);
    return status;
}

struct joint {
    int axis;
    int64_t *sizes; /* also of the parts that want no gradient */
};

static void concatenate_backward(struct node *node) {
    const struct joint *joint = node->data;
    int64_t start = 0;
    for (int i = 0; i < node->input_count; start += joint->sizes[i++])
        if (wants(node, i))
            give_handle(
                node, i,
                neap_slice(gradient_handle(node, 0), joint->axis, start, start + joint->sizes[i]));
}

static void concatenate_release(struct node *node) {
    const struct joint *joint = node->data;
    free(joint->sizes);
}

static const struct node_type concatenate_type = {.name = "concatenate",
                                                  .data_bytes = sizeof(struct joint),
                                                  .backward = concatenate_backward,
                                                  .in_ops = concatenate_backward,
                                                  .release = concatenate_release};

static bool joined_shape(const struct tensor *const *parts, int count, int axis,
                         neap_shape *shape) {
    const struct tensor *first = parts[0];
    *shape = first->shape;
    for (int i = 1; i < count; i++) {
        neap_shape other = parts[i]->shape;
        int64_t size = other.dims[axis];
        other.dims[axis] = first->shape.dims[axis];
        if (!shape_equal(other, first->shape))
            return fail_op(first->ctx, NEAP_ERROR_SHAPE, "cannot join %s and %s along axis %d",
                           SHAPE_TEXT(first->shape), SHAPE_TEXT(parts[i]->shape), axis);
        shape->dims[axis] += size;
        if (!require_same_dtype(first, parts[i]) || !shape_check(first->ctx, *shape))
            return false;
    }
    return true;
}

static struct tensor *concatenate(const struct tensor *const *parts, int count, int axis) {
    neap_ctx *ctx = parts[0]->ctx;
    neap_shape shape;
    if (!shape_axis(ctx, parts[0]->shape, &axis) || !joined_shape(parts, count, axis, &shape))
        return NULL;
    struct tensor *out = tensor_new_in_format(ctx, parts[0]->dtype, shape, parts[0]->format);
    int64_t start = 0;
    for (int i = 0; i < count; start += parts[i++]->shape.dims[axis])
        tensor_copy_into(tensor_slice(out, axis, start, parts[i]->shape.dims[axis]), parts[i]);

    struct node *node = record(&concatenate_type, parts, count, &out, 1);
    struct joint joint = {axis, node ? host_allocate(ctx, (size_t)count, sizeof(int64_t)) : NULL};
    for (int i = 0; joint.sizes && i < count; i++)
        joint.sizes[i] = parts[i]->shape.dims[axis];
    save_data(node, &joint);
    return out;
}

neap_tensor neap_concatenate(const neap_tensor *parts, int count, int axis) {
    struct call call = {.op = "concatenate"};
    if (!parts || count < 1)
        return NEAP_NONE; /* there is no context to tell, but the next op will refuse this */
    bool are_streams = true;
    for (int i = 0; i < count; i++)
        are_streams &= is_stream(call_stream_operand(&call, parts[i]));
    const struct tensor **tensors =
        call_begin(&call) ? host_allocate(call.ctx, (size_t)count, sizeof(struct tensor *)) : NULL;
    for (int i = 0; tensors && i < count; i++)
        tensors[i] = (are_streams ? call_stream_operand : call_operand)(&call, parts[i]);
    neap_tensor result =
        call_end(&call, tensors && is_healthy(call.ctx) ? concatenate(tensors, count, axis) : NULL);
    free(tensors);
    return result;
}
