/* Rotary positions. The derivative is the same turn the other way, so nothing is saved. */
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

static struct tensor *turned(const struct tensor *x, struct rotary_args args) {
    neap_shape by_head = NEAP_SHAPE(args.batch, args.heads, args.steps, args.width);
    struct tensor *out = tensor_new(x->ctx, x->dtype, by_head);
    args.x = as_heads(with_dense_rows(tensor_reshape(x, by_head)));
    args.out = as_heads(out);
    if (x->count > 0)
        launch_rotary(x->ctx, &args);
    return tensor_reshape(out, x->shape);
}

static void rotary_backward(struct node *node) {
    struct rotary_args args = *(const struct rotary_args *)node->data;
    args.backwards = true;
    give(node, 0, turned(output_gradient(node, 0), args));
}

static const struct node_type rotary_type = {
    .name = "rotary", .data_bytes = sizeof(struct rotary_args), .backward = rotary_backward};

static bool check(const struct tensor *x, const neap_apply_rotary_options *options) {
    if (x->shape.rank < 2 || shape_last(x->shape) % 2 != 0)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE,
                       "wants [.., steps, width] with an even width, got %s", SHAPE_TEXT(x->shape));
    if (!(options->base >= 1 && isfinite(options->base)))
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "wants a finite base of 1 or more, got %g",
                       options->base);
    int64_t steps = x->shape.dims[x->shape.rank - 2];
    if (options->offset < -FARTHEST_POSITION || options->offset > FARTHEST_POSITION - steps)
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT,
                       "wants positions within 2^31 of 0, got %" PRId64 " steps from %" PRId64,
                       steps, options->offset);
    return require_float(x);
}

static struct tensor *rotary(const struct tensor *x, const neap_apply_rotary_options *options) {
    if (!check(x, options))
        return NULL;
    int step_axis = x->shape.rank - 2, head_axis = step_axis > 0 ? step_axis - 1 : 0;
    struct rotary_args args = {.dtype = x->dtype,
                               .interleaved = options->interleaved,
                               .batch = shape_span(x->shape, 0, head_axis),
                               .heads = shape_span(x->shape, head_axis, step_axis),
                               .steps = x->shape.dims[step_axis],
                               .width = shape_last(x->shape),
                               .offset = options->offset,
                               .base = options->base};
    struct tensor *out = turned(x, args);
    save_data(RECORD(&rotary_type, out, x), &args);
    return out;
}

neap_tensor neap_apply_rotary_with(neap_tensor x, const neap_apply_rotary_options *given) {
    struct call call = {.op = "rotary"};
    const struct tensor *tensor = call_operand(&call, x);
    neap_apply_rotary_options options;
    read_apply_rotary_options(call.ctx, given, &options);
    return call_end(&call, call_begin(&call) ? rotary(tensor, &options) : NULL);
}
