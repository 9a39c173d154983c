/* The linear op. Its weight and bias gradients add straight into their accumulators. */
#include "autodiff/ops/network/linear.h"

#include "autodiff/backward.h"
#include "neap/nn.h"
#include "tensor/call.h"
#include "tensor/product.h"
#include "tensor/view.h"

enum { X, WEIGHT, BIAS };

static void sum_columns(struct tensor *sums, const struct tensor *rows, bool accumulate) {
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
                                                   .outer = 1,
                                                   .length = rows->shape.dims[0],
                                                   .inner = rows->shape.dims[1],
                                                   .x = tensor_data(rows),
                                                   .out = tensor_data(sums)});
}

void add_column_sums(struct tensor *sums, const struct tensor *rows) {
    sum_columns(sums, rows, true);
}

static void add_bias_gradient(struct node *node, const struct tensor *dy) {
    bool is_blank;
    struct tensor *dbias = accumulator_or_blank(node, BIAS, &is_blank);
    sum_columns(dbias, dy, !is_blank);
}

static void add_weight_gradient(struct node *node, const struct tensor *dy) {
    const bool *is_transposed = node->data;
    const struct tensor *left = *is_transposed ? saved(node, X) : dy;
    const struct tensor *right = *is_transposed ? dy : saved(node, X);
    struct tensor *turned = tensor_transpose(left, 0, 1);
    bool is_blank;
    struct tensor *dweight = accumulator_or_blank(node, WEIGHT, &is_blank);
    tensor_product_into(dweight, turned, right, !is_blank);
    tensor_release(turned);
}

static void linear_backward(struct node *node) {
    const struct tensor *dy = tensor_dense(tensor_rows(output_gradient(node, 0)));
    add_bias_gradient(node, dy);
    add_weight_gradient(node, dy);
    drop_saved(node, X); /* its gradient can take its place, in the arena and in the caches */
    if (wants(node, X)) {
        const struct tensor *dx = weight_product(dy, saved(node, WEIGHT), NULL);
        give(node, X, tensor_reshape(dx, input_port(node, X)->shape));
    }
}

static const struct node_type linear_type = {.name = "linear",
                                             .saved_count = WEIGHT + 1,
                                             .data_bytes = sizeof(bool),
                                             .backward = linear_backward};

bool check_linear(const struct tensor *x, const struct tensor *weight, const struct tensor *bias) {
    if (weight->shape.rank != 2)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants a weight [out, in], got %s",
                       SHAPE_TEXT(weight->shape));
    return require_float(x) && require_same_dtype(x, weight) && require_same_dtype(x, bias) &&
           require_width(x, weight->shape.dims[1]) &&
           (!bias || require_shape(bias, shape_leading(weight->shape, 1), "a bias"));
}

static struct tensor *linear(const struct tensor *x, const struct tensor *stored,
                             const struct tensor *bias, bool is_transposed) {
    const struct tensor *weight =
        is_transposed && stored->shape.rank == 2 ? tensor_transpose(stored, 0, 1) : stored;
    if (!weight || !check_linear(x, weight, bias))
        return NULL;
    neap_shape shape = x->shape;
    shape.dims[shape.rank - 1] = weight->shape.dims[0];
    const struct tensor *rows = tensor_rows(x);
    struct tensor *y =
        tensor_reshape(weight_product(rows, tensor_transpose(weight, 0, 1), bias), shape);

    struct node *node = RECORD(&linear_type, y, x, stored, bias);
    save_data(node, &is_transposed);
    save(node, X, wants(node, WEIGHT) ? rows : NULL);
    save(node, WEIGHT, wants(node, X) ? weight : NULL);
    return y;
}

static neap_tensor apply(neap_tensor x, neap_tensor weight, neap_tensor bias, bool is_transposed) {
    struct call call = {.op = "linear", .applies_weights = true};
    const struct tensor *input = call_operand(&call, x), *w = call_weight_operand(&call, weight);
    const struct tensor *b = call_optional(&call, bias);
    return call_end(&call, call_begin(&call) ? linear(input, w, b, is_transposed) : NULL);
}

neap_tensor neap_apply_linear(neap_tensor x, neap_tensor weight, neap_tensor bias) {
    return apply(x, weight, bias, false);
}

neap_tensor apply_transposed_linear(neap_tensor x, neap_tensor weight, neap_tensor bias) {
    return apply(x, weight, bias, true);
}
