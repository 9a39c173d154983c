/* The linear op. Its weight and bias gradients add straight into their accumulators. */
#include "autodiff/ops/network/linear.h"

#include "autodiff/in_ops.h"
#include "neap/nn.h"
#include "tensor/call.h"
#include "tensor/product.h"
#include "tensor/storage/narrow.h"
#include "tensor/view.h"

enum { X, WEIGHT, BIAS, ONTO };

static void sum_columns(struct tensor *sums, const struct tensor *rows, bool accumulate,
                        struct tensor *rounded) {
    if (!sums || !rows)
        return;
    if (rows->count == 0) {
        if (!accumulate)
            tensor_fill(sums, 0);
        return;
    }
    launch_reduce(rows->ctx, &(struct reduce_args){.dtype = rows->dtype,
                                                   .op = REDUCE_SUM,
                                                   .accumulate = accumulate,
                                                   .x_is_narrow = is_narrow(rows),
                                                   .outer = 1,
                                                   .length = rows->shape.dims[0],
                                                   .inner = rows->shape.dims[1],
                                                   .x = tensor_data(rows),
                                                   .out = tensor_data(sums),
                                                   .rounded = tensor_data(rounded)});
}

void add_column_sums(struct tensor *sums, const struct tensor *rows) {
    sum_columns(sums, rows, true, NULL);
}

/* Whether its operands are rounded beforehand, and so once for all the products that they are in.
 */
static bool rounds_first(const struct tensor *weight) {
    return multiplies_narrow(weight->ctx, weight->dtype) && suits_narrow(weight->shape.dims[0]) &&
           suits_narrow(weight->shape.dims[1]);
}

struct layout {
    bool is_transposed, rounds_first;
};

/* Returns dy for the products. The sum's pass over it rounds it too. */
static const struct tensor *add_bias_gradient(struct node *node, const struct tensor *dy) {
    const struct layout *layout = node->data;
    bool is_blank, rounds = dy && layout->rounds_first && !is_narrow(dy);
    struct tensor *dbias = accumulator_or_blank(node, BIAS, &is_blank);
    struct tensor *rounded =
        rounds && dbias ? tensor_new_stored(node->ctx, dy->dtype, dy->shape, true) : NULL;
    sum_columns(dbias, dy, !is_blank, rounded);
    return rounded ? rounded : rounds ? tensor_narrow(dy) : dy;
}

static void add_weight_gradient(struct node *node, const struct tensor *dy) {
    const struct layout *layout = node->data;
    const struct tensor *left = layout->is_transposed ? saved(node, X) : dy;
    const struct tensor *right = layout->is_transposed ? dy : saved(node, X);
    struct tensor *turned = tensor_transpose(left, 0, 1);
    bool is_blank;
    struct tensor *dweight = accumulator_or_blank(node, WEIGHT, &is_blank);
    tensor_product_into(dweight, turned, right, !is_blank);
    tensor_release(turned);
}

/* As [out, in]. */
static const struct tensor *upright(const struct tensor *stored, bool is_transposed) {
    return is_transposed && stored && stored->shape.rank == 2 ? tensor_transpose(stored, 0, 1)
                                                              : stored;
}

/* An adapter's product has so few terms that adding it as it is made gives the bits of adding it
 * after. That holds for our own kernels, and bf16 may go to a library. */
static bool adds_directly(const struct node *node) {
    enum { FEW_TERMS = 64 };
    const struct tensor *waiting = input_port(node, X)->gradient;
    return !node->ctx->device->queued && neap_current_precision(node->ctx) != NEAP_PRECISION_BF16 &&
           shape_last(node->outputs[0].shape) <= FEW_TERMS && tensor_is_exclusive(waiting);
}

static void add_input_gradient(struct node *node, const struct tensor *dy) {
    const struct layout *layout = node->data;
    const struct port *port = input_port(node, X);
    const struct tensor *weight =
        upright(weight_recall(saved(node, WEIGHT)), layout->is_transposed);
    if (has_gradient_waiting(node, X) && (layout->rounds_first || adds_directly(node)))
        weight_product_into(tensor_rows(accumulator(node, X)), dy, weight, true);
    else
        give(node, X,
             tensor_reshape(weight_product_stored(dy, weight, NULL,
                                                  port->is_narrow &&
                                                      multiplies_narrow(node->ctx, port->dtype)),
                            port->shape));
}

static void linear_backward(struct node *node) {
    const struct tensor *dy =
        add_bias_gradient(node, tensor_packed(tensor_rows(output_gradient(node, 0))));
    add_weight_gradient(node, dy);
    drop_saved(node, X); /* its gradient can take its place, in the arena and in the caches */
    if (wants(node, X))
        add_input_gradient(node, dy);
    give(node, ONTO, output_gradient(node, 0));
}

static neap_tensor apply(neap_tensor x, neap_tensor weight, neap_tensor bias, neap_tensor onto,
                         bool is_transposed, bool may_be_narrow);

static void linear_in_ops(struct node *node) {
    bool is_transposed = ((const struct layout *)node->data)->is_transposed;
    neap_shape shape = node->outputs[0].shape;
    neap_tensor dy =
        neap_reshape(gradient_handle(node, 0),
                     NEAP_SHAPE(shape_span(shape, 0, shape.rank - 1), shape_last(shape)));
    if (wants(node, X)) {
        neap_tensor weight = saved_input(node, WEIGHT, WEIGHT);
        give_handle(node, X, apply(dy, weight, NEAP_NONE, NEAP_NONE, !is_transposed, false));
    }
    if (wants(node, WEIGHT)) {
        neap_tensor x = saved_input(node, X, X);
        give_handle(
            node, WEIGHT,
            neap_matmul(neap_transpose(is_transposed ? x : dy, 0, 1), is_transposed ? dy : x));
    }
    give_handle(node, BIAS, dy);
    give_handle(node, ONTO, dy);
}

static const struct node_type linear_type = {.name = "linear",
                                             .saved_count = WEIGHT + 1,
                                             .data_bytes = sizeof(struct layout),
                                             .backward = linear_backward,
                                             .in_ops = linear_in_ops};

bool check_linear(const struct tensor *x, const struct tensor *weight, const struct tensor *bias) {
    if (weight->shape.rank != 2)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants a weight [out, in], got %s",
                       SHAPE_TEXT(weight->shape));
    return require_float(x) && require_same_dtype(x, weight) && require_same_dtype(x, bias) &&
           require_width(x, weight->shape.dims[1]) &&
           (!bias || require_shape(bias, shape_leading(weight->shape, 1), "a bias"));
}

/* A weight that has a format, or is too large to copy whole, is left to the product's slabs. */
static void round_operands(const struct tensor **operands, const struct tensor *const *given,
                           bool rounds_bias) {
    const struct tensor *weight = operands[WEIGHT],
                        *bias = rounds_bias ? weight_recall(given[BIAS]) : NULL;
    bool rounds_weight = !is_encoded(weight) && weight->count <= GPU_BF16_SLAB_ELEMENTS;
    const struct tensor *rounded[] = {
        [X] = operands[X], [WEIGHT] = rounds_weight ? weight : NULL, [BIAS] = bias};
    tensors_narrow(rounded, COUNT_OF(rounded));
    for (int input = X; input <= BIAS; input++)
        operands[input] = rounded[input] ? rounded[input] : operands[input];
    if (rounds_weight)
        weight_remember(given[WEIGHT], rounded[WEIGHT]);
    if (bias == given[BIAS])
        weight_remember(bias, rounded[BIAS]);
}

static struct tensor *linear(const struct tensor *const *given, bool is_transposed,
                             bool may_be_narrow) {
    const struct tensor *x = given[X], *checked = upright(given[WEIGHT], is_transposed);
    if (!checked || !check_linear(x, checked, given[BIAS]))
        return NULL;
    neap_shape shape = x->shape;
    shape.dims[shape.rank - 1] = checked->shape.dims[0];
    const struct tensor *operands[] = {tensor_rows(x), weight_recall(given[WEIGHT]), given[BIAS]};
    if (!is_healthy(x->ctx))
        return NULL;
    /* One row reads the weight as it is, and no more than once. */
    struct layout layout = {is_transposed, rounds_first(checked) && operands[X]->shape.dims[0] > 1};
    bool narrow = may_be_narrow && gives_narrow(x->ctx, x->dtype);
    if (layout.rounds_first)
        round_operands(operands, given, narrow);
    const struct tensor *turned = upright(operands[WEIGHT], !is_transposed);
    struct tensor *y = tensor_rows(given[ONTO]);
    if (given[ONTO])
        weight_product_into(y, operands[X], turned, true);
    else
        y = weight_product_stored(operands[X], turned, operands[BIAS], narrow);
    y = tensor_reshape(y, shape);

    struct node *node = record(&linear_type, given, ONTO + 1, &y, 1);
    save_data(node, &layout);
    save(node, X, wants(node, WEIGHT) ? operands[X] : NULL);
    /* A decoded copy would undo what its format saves. */
    save(node, WEIGHT,
         !wants(node, X)             ? NULL
         : is_encoded(given[WEIGHT]) ? given[WEIGHT]
                                     : operands[WEIGHT]);
    return y;
}

static neap_tensor apply(neap_tensor x, neap_tensor weight, neap_tensor bias, neap_tensor onto,
                         bool is_transposed, bool may_be_narrow) {
    struct call call = {.op = "linear", .applies_weights = true, .takes_narrow = true};
    const struct tensor *given[ONTO + 1];
    given[X] = call_operand(&call, x);
    given[WEIGHT] = call_weight_operand(&call, weight);
    given[BIAS] = call_optional(&call, bias);
    given[ONTO] = call_optional(&call, onto);
    return call_end(&call, call_begin(&call) ? linear(given, is_transposed, may_be_narrow) : NULL);
}

neap_tensor neap_apply_linear(neap_tensor x, neap_tensor weight, neap_tensor bias) {
    return apply(x, weight, bias, NEAP_NONE, false, true);
}

neap_tensor apply_transposed_linear(neap_tensor x, neap_tensor weight, neap_tensor bias) {
    return apply(x, weight, bias, NEAP_NONE, true, true);
}

/* The small term comes first. Added to a result that is already narrow, it would round away. */
neap_tensor apply_adapted_linear(neap_tensor x, neap_tensor weight, neap_tensor bias,
                                 bool is_transposed, neap_tensor low, neap_tensor up) {
    neap_tensor start = apply(low, up, bias, NEAP_NONE, false, neap_is_none(bias));
    neap_tensor y = apply(x, weight, NEAP_NONE, start, is_transposed, false);
    neap_drop(start);
    return y;
}
