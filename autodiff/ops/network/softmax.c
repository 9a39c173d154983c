/* Softmax and its logarithm, over any axis. */
#include "autodiff/in_ops.h"
#include "neap/nn.h"
#include "tensor/call.h"
#include "tensor/view.h"

enum { Y, SAVED_COUNT };

/* The kernel sees the axes in another order. Axis i goes to places[i]. */
struct softmax {
    int axis, places[NEAP_MAX_RANK];
    bool logarithm;
};

static struct tensor *for_kernel(const struct tensor *x, const struct softmax *softmax) {
    int order[NEAP_MAX_RANK];
    for (int axis = 0; x && axis < x->shape.rank; axis++)
        order[softmax->places[axis]] = axis;
    return tensor_dense(tensor_permute(x, order));
}

/* A CPU takes the axes as they lie in memory, unless too few elements follow the one that is
 * normalised to fill its vectors. Otherwise that one goes last. */
static void choose_places(const struct tensor *x, struct softmax *softmax) {
    enum { LEAST_INNER = 8 };
    const struct tensor *laid = tensor_in_memory_order(x, softmax->places);
    int rank = x->shape.rank, place = softmax->places[softmax->axis];
    if (!laid ||
        (!x->ctx->device->queued && shape_span(laid->shape, place + 1, rank) >= LEAST_INNER))
        return;
    for (int axis = 0; axis < rank; axis++)
        softmax->places[axis] -= softmax->places[axis] > place;
    softmax->places[softmax->axis] = rank - 1;
}

static struct softmax_args arguments(const struct tensor *y, const struct softmax *softmax) {
    int place = softmax->places[softmax->axis];
    return (struct softmax_args){.dtype = y->dtype,
                                 .logarithm = softmax->logarithm,
                                 .rows = shape_span(y->shape, 0, place),
                                 .width = y->shape.dims[place],
                                 .inner = shape_span(y->shape, place + 1, y->shape.rank),
                                 .y = tensor_data(y)};
}

static void softmax_backward(struct node *node) {
    const struct softmax *softmax = node->data;
    const struct tensor *y = saved(node, Y), *dx = tensor_like(y);
    struct softmax_args args = arguments(y, softmax);
    args.dy = tensor_data(for_kernel(output_gradient(node, 0), softmax));
    args.dx = tensor_data(dx);
    if (y->count > 0)
        launch_softmax_backward(node->ctx, &args);
    give(node, 0, tensor_permute(dx, softmax->places));
}

static void softmax_in_ops(struct node *node) {
    const struct softmax *softmax = node->data;
    neap_tensor y = as_output(node, 0, tensor_permute(saved(node, Y), softmax->places));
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
    choose_places(x, &softmax);
    const struct tensor *rows = for_kernel(x, &softmax), *y = tensor_like(rows);
    if (!y)
        return NULL;
    struct softmax_args args = arguments(y, &softmax);
    args.x = tensor_data(rows);
    if (y->count > 0)
        launch_softmax(x->ctx, &args);

    struct tensor *out = tensor_permute(y, softmax.places);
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
    return apply("softmax", x, (struct softmax){.axis = axis});
}

neap_tensor neap_log_softmax(neap_tensor x, int axis) {
    return apply("log_softmax", x, (struct softmax){.axis = axis, .logarithm = true});
}
