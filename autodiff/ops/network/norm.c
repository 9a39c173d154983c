/* Layer norm and RMS norm. */
#include "autodiff/backward.h"
#include "neap/nn.h"
#include "tensor/call.h"
#include "tensor/view.h"

enum { X, SCALE, SHIFT };
enum { STATISTICS = SCALE + 1, SAVED_COUNT };

/* The kernel overwrites both gradients or adds to both. */
static void bind_accumulators(struct node *node, struct norm_args *args) {
    struct tensor *gradients[SHIFT + 1];
    bool is_blank[SHIFT + 1];
    args->accumulate = args->rows == 0;
    for (int input = SCALE; input <= SHIFT; input++) {
        gradients[input] = accumulator_or_blank(node, input, &is_blank[input]);
        args->accumulate |= gradients[input] && !is_blank[input];
    }
    for (int input = SCALE; input <= SHIFT; input++)
        if (args->accumulate && is_blank[input])
            tensor_fill(gradients[input], 0);
    args->dscale = tensor_data(gradients[SCALE]);
    args->dshift = tensor_data(gradients[SHIFT]);
}

static void norm_backward(struct node *node) {
    struct norm_args args = *(const struct norm_args *)node->data;
    const struct tensor *x = saved(node, X), *dx = wants(node, X) ? tensor_like(x) : NULL;
    args.x = tensor_data(x);
    args.scale = tensor_data(saved(node, SCALE));
    args.statistics = tensor_data(saved(node, STATISTICS));
    args.dy = tensor_data(tensor_dense(output_gradient(node, 0)));
    args.dx = tensor_data(dx);
    bind_accumulators(node, &args);
    /* One tensor may be both scale and shift, but the kernel's outputs may not overlap. */
    const struct tensor *apart = NULL;
    if (args.dshift && args.dshift == args.dscale) {
        apart = tensor_full(node->ctx, x->dtype, NEAP_SHAPE(args.width), 0);
        args.dshift = tensor_data(apart);
    }
    if (x->count > 0)
        launch_norm_backward(node->ctx, &args);
    give(node, SHIFT, apart);
    give(node, X, dx);
}

static const struct node_type layer_norm_type = {"layer_norm", SAVED_COUNT,
                                                 sizeof(struct norm_args), norm_backward, NULL};
static const struct node_type rms_norm_type = {"rms_norm", SAVED_COUNT, sizeof(struct norm_args),
                                               norm_backward, NULL};

static bool check_weight(const struct tensor *x, const struct tensor *weight) {
    if (!weight)
        return true;
    if (weight->shape.rank != 1)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants a scale and shift [width], got %s",
                       SHAPE_TEXT(weight->shape));
    return require_same_dtype(x, weight) && require_width(x, weight->count);
}

static bool check(const struct tensor *x, const struct tensor *scale, const struct tensor *shift,
                  double eps) {
    if (!(eps >= 0 && isfinite(eps)))
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "wants a finite eps of 0 or more, got %g", eps);
    if (x->shape.rank == 0)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants [.., width], got a scalar");
    return require_float(x) && check_weight(x, scale) && check_weight(x, shift);
}

static struct tensor *norm(const struct node_type *type, const struct tensor *x,
                           const struct tensor *scale, const struct tensor *shift, double eps) {
    if (!check(x, scale, shift, eps))
        return NULL;
    const struct norm_args sizes = {.dtype = x->dtype,
                                    .centered = type == &layer_norm_type,
                                    .rows = shape_span(x->shape, 0, x->shape.rank - 1),
                                    .width = shape_last(x->shape),
                                    .eps = eps};
    const struct tensor *dense_x = tensor_dense(x), *dense_scale = tensor_dense(scale);
    const struct tensor *statistics = tensor_new(x->ctx, x->dtype, NEAP_SHAPE(sizes.rows, 2));
    struct tensor *y = tensor_like(x);
    struct norm_args args = sizes;
    args.x = tensor_data(dense_x);
    args.scale = tensor_data(dense_scale);
    args.shift = tensor_data(tensor_dense(shift));
    args.y = tensor_data(y);
    args.statistics = tensor_data(statistics);
    if (x->count > 0)
        launch_norm(x->ctx, &args);

    struct node *node = RECORD(type, y, x, scale, shift);
    save_data(node, &sizes);
    save(node, X, dense_x);
    save(node, SCALE, dense_scale);
    save(node, STATISTICS, statistics);
    return y;
}

static neap_tensor apply(const struct node_type *type, neap_tensor x, neap_tensor scale,
                         neap_tensor shift, double eps) {
    struct call call = {.op = type->name};
    const struct tensor *input = call_operand(&call, x);
    const struct tensor *gain = call_optional(&call, scale), *offset = call_optional(&call, shift);
    return call_end(&call, call_begin(&call) ? norm(type, input, gain, offset, eps) : NULL);
}

neap_tensor neap_apply_layer_norm(neap_tensor x, neap_tensor scale, neap_tensor shift, double eps) {
    return apply(&layer_norm_type, x, scale, shift, eps);
}

neap_tensor neap_apply_rms_norm(neap_tensor x, neap_tensor scale, double eps) {
    return apply(&rms_norm_type, x, scale, NEAP_NONE, eps);
}
