/* Rotary positions. The derivative is the same turn the other way, so x is not saved. */
#include "autodiff/backward.h"
#include "autodiff/ops/network/heads.h"
#include "neap/nn.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/view.h"

#include <inttypes.h>

DEFINE_OPTIONS(apply_rotary, NEAP_APPLY_ROTARY_OPTIONS)

/* Up to here an angle in f64 is about as exact as a sine in f32. */
#define FARTHEST_POSITION ((int64_t)1 << 31)

static struct tensor *turned(const struct tensor *x, const struct tensor *frequencies,
                             struct rotary_args args) {
    int64_t width = shape_last(x->shape);
    neap_shape by_head = NEAP_SHAPE(args.batch, args.heads, args.steps, width);
    const struct tensor *rows = with_dense_rows(tensor_reshape(x, by_head));
    if (!rows)
        return NULL;
    args.is_narrow = is_narrow(rows);
    /* Laid out as x is, so that heads which were split from a row can be joined again for free. */
    struct tensor *out =
        x->shape.rank == HEADS_RANK && rows->strides[STEP_AXIS] > rows->strides[HEAD_AXIS]
            ? new_heads(rows, args.is_narrow)
            : tensor_new_stored(x->ctx, x->dtype, by_head, args.is_narrow);
    args.x = as_heads(rows);
    args.out = as_heads(out);
    args.frequencies = tensor_data(frequencies);
    if (x->count > 0 && args.width > 0)
        launch_rotary(x->ctx, &args);
    if (args.width < width)
        tensor_copy_into(tensor_slice(out, WIDTH_AXIS, args.width, width - args.width),
                         tensor_slice(rows, WIDTH_AXIS, args.width, width - args.width));
    return tensor_reshape(out, x->shape);
}

static void rotary_backward(struct node *node) {
    struct rotary_args args = *(const struct rotary_args *)node->data;
    args.backwards = true;
    give(node, 0, turned(output_gradient(node, 0), saved(node, 0), args));
}

static struct tensor *rotary_tangent(const struct node *node, const struct tensor *x) {
    return turned(x, saved(node, 0), *(const struct rotary_args *)node->data);
}

static const struct node_type rotary_type = {.name = "rotary",
                                             .saved_count = 1,
                                             .data_bytes = sizeof(struct rotary_args),
                                             .backward = rotary_backward,
                                             .tangent = rotary_tangent};

static bool check_frequencies(const struct tensor *x, const struct tensor *frequencies) {
    if (frequencies->shape.rank != 1 || frequencies->count > shape_last(x->shape) / 2)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE,
                       "wants a vector of at most width / 2 frequencies, got %s for %s",
                       SHAPE_TEXT(frequencies->shape), SHAPE_TEXT(x->shape));
    if (needs_gradient(frequencies))
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "has no gradient for its frequencies");
    return require_dtype(frequencies, NEAP_F64, "frequencies");
}

static bool check(const struct tensor *x, const neap_apply_rotary_options *options) {
    if (x->shape.rank < 2 || shape_last(x->shape) % 2 != 0)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE,
                       "wants [.., steps, width] with an even width, got %s", SHAPE_TEXT(x->shape));
    if (!(options->base >= 1 && isfinite(options->base)))
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "wants a finite base of 1 or more, got %g",
                       options->base);
    if (!isfinite(options->gain))
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "wants a finite gain, got %g", options->gain);
    int64_t steps = x->shape.dims[x->shape.rank - 2];
    if (options->offset < -FARTHEST_POSITION || options->offset > FARTHEST_POSITION - steps)
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT,
                       "wants positions within 2^31 of 0, got %" PRId64 " steps from %" PRId64,
                       steps, options->offset);
    return require_float(x);
}

static struct tensor *rotary(const struct tensor *x, const struct tensor *frequencies,
                             const neap_apply_rotary_options *options) {
    if (!check(x, options) || (frequencies && !check_frequencies(x, frequencies)))
        return NULL;
    int step_axis = x->shape.rank - 2, head_axis = step_axis > 0 ? step_axis - 1 : 0;
    struct rotary_args args = {.dtype = x->dtype,
                               .interleaved = options->interleaved,
                               .batch = shape_span(x->shape, 0, head_axis),
                               .heads = shape_span(x->shape, head_axis, step_axis),
                               .steps = x->shape.dims[step_axis],
                               .width = frequencies ? 2 * frequencies->count : shape_last(x->shape),
                               .offset = options->offset,
                               .base = options->base,
                               .gain = options->gain};
    frequencies = tensor_dense(frequencies);
    struct tensor *out = turned(x, frequencies, args);
    struct node *node = RECORD(&rotary_type, out, x);
    save_data(node, &args);
    save(node, 0, frequencies);
    return out;
}

neap_tensor neap_apply_rotary_with(neap_tensor x, const neap_apply_rotary_options *given) {
    struct call call = {.op = "rotary", .takes_narrow = true};
    const struct tensor *tensor = call_operand(&call, x);
    neap_apply_rotary_options options;
    read_apply_rotary_options(call.ctx, given, &options);
    const struct tensor *frequencies = call_optional(&call, options.frequencies);
    return call_end(&call, call_begin(&call) ? rotary(tensor, frequencies, &options) : NULL);
}
