/* Ops that are views and a join: stack, roll, repeat and pad. */
#include "neap/arrange.h"

#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"

#include <inttypes.h>
#include <stdlib.h>

DEFINE_OPTIONS(pad, NEAP_PAD_OPTIONS)

static neap_shape with_dim(neap_shape shape, int axis, int64_t dim) {
    shape.dims[axis] = dim;
    return shape;
}

static neap_tensor stack(const struct tensor *first, const neap_tensor *parts, int count,
                         int axis) {
    neap_ctx *ctx = first->ctx;
    neap_shape shape = first->shape;
    if (shape.rank == NEAP_MAX_RANK || axis < -shape.rank - 1 || axis > shape.rank) {
        fail_op(ctx, NEAP_ERROR_SHAPE, "cannot add axis %d to %s", axis, SHAPE_TEXT(shape));
        return NEAP_NONE;
    }
    axis += axis < 0 ? shape.rank + 1 : 0;
    for (int i = shape.rank++; i > axis; i--)
        shape.dims[i] = shape.dims[i - 1];
    neap_tensor *layers = host_allocate(ctx, (size_t)count, sizeof *layers);
    if (!layers)
        return NEAP_NONE;
    for (int i = 0; i < count && require_shape(resolve(parts[i], "stack"), first->shape, "parts");
         i++)
        layers[i] = neap_reshape(parts[i], with_dim(shape, axis, 1));
    neap_tensor stacked = neap_concatenate(layers, count, axis);
    free(layers);
    return stacked;
}

neap_tensor neap_stack(const neap_tensor *parts, int count, int axis) {
    if (!parts || count < 1)
        return NEAP_NONE; /* there is no context to tell, but the next op will refuse this */
    struct call call = {.op = "stack"};
    const struct tensor *first = call_stream_operand(&call, parts[0]);
    for (int i = 1; i < count; i++)
        call_stream_operand(&call, parts[i]);
    return call_end_handle(&call, call_begin(&call) ? stack(first, parts, count, axis) : NEAP_NONE);
}

neap_tensor neap_roll(neap_tensor x, int axis, int64_t shift) {
    struct call call = {.op = "roll"};
    const struct tensor *tensor = call_stream_operand(&call, x);
    if (!call_begin(&call) || !shape_axis(call.ctx, tensor->shape, &axis))
        return call_end(&call, NULL);
    int64_t length = tensor->shape.dims[axis];
    int64_t moved = length == 0 ? 0 : (shift % length + length) % length;
    neap_tensor parts[2];
    neap_split(x, axis, (int64_t[]){length - moved, moved}, 2, parts);
    return call_end_handle(&call, neap_concatenate((neap_tensor[]){parts[1], parts[0]}, 2, axis));
}

/* Repeats what starts at `first_axis`: the axis itself for whole copies, and the next one to
 * interleave. */
static neap_tensor repeat(const struct tensor *x, int axis, int first_axis, int64_t times) {
    neap_shape shape = x->shape;
    if (times < 0 || __builtin_mul_overflow(shape.dims[axis], times, &shape.dims[axis])) {
        fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "cannot repeat axis %d of %s %" PRId64 " times", axis,
                SHAPE_TEXT(x->shape), times);
        return NEAP_NONE;
    }
    neap_shape once = NEAP_SHAPE(shape_span(x->shape, 0, first_axis), 1,
                                 shape_span(x->shape, first_axis, shape.rank));
    neap_tensor copies = neap_broadcast(neap_reshape(handle_of(x), once), with_dim(once, 1, times));
    return neap_reshape(neap_copy(copies), shape);
}

static neap_tensor apply_repeat(const char *op, neap_tensor x, int axis, int64_t times,
                                bool interleaves) {
    struct call call = {.op = op};
    const struct tensor *tensor = call_operand(&call, x);
    if (!call_begin(&call) || !shape_axis(call.ctx, tensor->shape, &axis))
        return call_end(&call, NULL);
    return call_end_handle(&call, repeat(tensor, axis, axis + interleaves, times));
}

neap_tensor neap_repeat(neap_tensor x, int axis, int64_t times) {
    return apply_repeat("repeat", x, axis, times, false);
}

neap_tensor neap_repeat_interleave(neap_tensor x, int axis, int64_t times) {
    return apply_repeat("repeat_interleave", x, axis, times, true);
}

static bool check_margin(const struct tensor *x, int axis, int64_t margin, neap_pad_mode mode) {
    int64_t length = x->shape.dims[axis];
    const struct {
        const char *name;
        int64_t widest;
    } modes[] = {[NEAP_PAD_CONSTANT] = {"constant", INT64_MAX},
                 [NEAP_PAD_REFLECT] = {"reflect", length - 1},
                 [NEAP_PAD_REPLICATE] = {"replicate", length > 0 ? INT64_MAX : 0},
                 [NEAP_PAD_CIRCULAR] = {"circular", length}};
    if ((unsigned)mode >= COUNT_OF(modes))
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "got %d, which is not a mode", (int)mode);
    return margin == 0 || (margin > 0 && margin <= modes[mode].widest) ||
           fail_op(x->ctx, NEAP_ERROR_SHAPE,
                   "cannot add %" PRId64 " elements to axis %d of %s in %s mode", margin, axis,
                   SHAPE_TEXT(x->shape), modes[mode].name);
}

/* The first or last `count` elements along the axis, but for `skipped` at the very edge. */
static neap_tensor edge(neap_tensor x, int axis, bool is_first, int64_t skipped, int64_t count) {
    int64_t start = is_first ? skipped : neap_dim(x, axis) - skipped - count;
    return neap_slice(x, axis, start, start + count);
}

static neap_tensor margin(neap_tensor x, int axis, bool is_before, int64_t count,
                          const neap_pad_options *options) {
    neap_shape shape = with_dim(neap_shape_of(x), axis, count);
    switch (count > 0 ? options->mode : NEAP_PAD_CONSTANT) {
    case NEAP_PAD_REFLECT: return neap_flip(edge(x, axis, is_before, 1, count), axis);
    case NEAP_PAD_REPLICATE: return neap_broadcast(edge(x, axis, is_before, 0, 1), shape);
    case NEAP_PAD_CIRCULAR: return edge(x, axis, !is_before, 0, count);
    default: return neap_broadcast(neap_scalar_like(x, options->value), shape);
    }
}

neap_tensor neap_pad_with(neap_tensor x, int axis, int64_t before, int64_t after,
                          const neap_pad_options *given) {
    struct call call = {.op = "pad"};
    const struct tensor *tensor = call_operand(&call, x);
    neap_pad_options options;
    if (!call_begin(&call) || !read_pad_options(call.ctx, given, &options) ||
        !shape_axis(call.ctx, tensor->shape, &axis) ||
        !check_margin(tensor, axis, before, options.mode) ||
        !check_margin(tensor, axis, after, options.mode))
        return call_end(&call, NULL);
    neap_tensor parts[3] = {[1] = handle_of(tensor)};
    parts[0] = margin(parts[1], axis, true, before, &options);
    parts[2] = margin(parts[1], axis, false, after, &options);
    return call_end_handle(&call, neap_concatenate(parts, 3, axis));
}
