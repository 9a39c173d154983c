/* Softmax and its logarithm, over any axis. The kernels see that axis last. */
#include "autodiff/in_ops.h"
#include "neap/nn.h"
#include "tensor/call.h"
#include "tensor/view.h"

enum { Y, SAVED_COUNT };

struct softmax {
    int axis;
    bool logarithm;
};

/* Its own inverse. */
static struct tensor *swap_last(const struct tensor *x, int axis) {
    return x ? tensor_transpose(x, axis, x->shape.rank - 1) : NULL;
}

static struct softmax_args arguments(const struct tensor *y, bool logarithm) {
    return (struct softmax_args){.dtype = y->dtype,
                                 .logarithm = logarithm,
                                 .rows = shape_span(y->shape, 0, y->shape.rank - 1),
                                 .width = shape_last(y->shape),
                                 .y = tensor_data(y)};
}

static void softmax_backward(struct node *node) {
    const struct softmax *softmax = node->data;
    const struct tensor *y = saved(node, Y), *dx = tensor_like(y);
    struct softmax_args args = arguments(y, softmax->logarithm);
    args.dy = tensor_data(tensor_dense(swap_last(output_gradient(node, 0), softmax->axis)));
    args.dx = tensor_data(dx);
    if (y->count > 0)
        launch_softmax_backward(node->ctx, &args);
    give(node, 0, swap_last(dx, softmax->axis));
}

static void softmax_in_ops(struct node *node) {
    const struct softmax *softmax = node->data;
    neap_tensor y = as_output(node, 0, swap_last(saved(node, Y), softmax->axis));
    neap_tensor g = gradient_handle(node, 0);
    neap_tensor terms = softmax->logarithm ? g : neap_mul(g, y);
    neap_tensor total = neap_sum(terms, .axes = NEAP_AXES(softmax->axis), .keep_dims = true);
    give_handle(node, 0, neap_sub(terms, neap_mul(softmax->logarithm ? neap_exp(y) : y, total)));
}

static const struct node_type softmax_type = {.name = "softmax",
                                              .saved_count = SAVED_COUNT,
                                              .data_bytes = sizeof(struct softmax),
                                              .backward = softmax_backward,
                                              .in_ops = softmax_in_ops};

static struct tensor *normalise(const struct tensor *x, struct softmax softmax) {
    if (!require_float(x) || !shape_axis(x->ctx, x->shape, &softmax.axis))
        return NULL;
    const struct tensor *rows = tensor_dense(swap_last(x, softmax.axis)), *y = tensor_like(rows);
    if (!y)
        return NULL;
    struct softmax_args args = arguments(y, softmax.logarithm);
    args.x = tensor_data(rows);
    if (y->count > 0)
        launch_softmax(x->ctx, &args);

    struct tensor *out = swap_last(y, softmax.axis);
    struct node *node = RECORD(&softmax_type, out, x);
    save_data(node, &softmax);
    save(node, Y, y);
    return out;
}

static neap_tensor apply(const char *op, neap_tensor x, struct softmax softmax) {
    struct call call = {.op = op};
    const struct tensor *tensor = call_operand(&call, x);
    return call_end(&call, call_begin(&call) ? normalise(tensor, softmax) : NULL);
}

neap_tensor neap_softmax(neap_tensor x, int axis) {
    return apply("softmax", x, (struct softmax){axis, false});
}

neap_tensor neap_log_softmax(neap_tensor x, int axis) {
    return apply("log_softmax", x, (struct softmax){axis, true});
}
