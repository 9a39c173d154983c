/* The matrix product, with NumPy's rules for vectors and batches. */
#include "autodiff/in_ops.h"
#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/product.h"
#include "tensor/storage/narrow.h"
#include "tensor/view.h"

enum { LEFT, RIGHT, SAVED_COUNT };

/* The kernel sees [.., m, k] and [.., k, n] with equal leading axes. */
struct product_shape {
    neap_shape left, right, product, result;
    bool is_folded; /* one matrix on the right, so the left's batches count as more rows */
    bool is_by_weight;
};

static struct tensor *flipped(const struct tensor *x) {
    return x ? tensor_transpose(x, x->shape.rank - 2, x->shape.rank - 1) : NULL;
}

/* A weight that has a format and one that has none must take the same path. */
static struct tensor *times_right(const struct product_shape *plan, const struct tensor *left,
                                  const struct tensor *right) {
    return (plan->is_by_weight ? weight_product : tensor_product)(left, right, NULL);
}

static void matmul_backward(struct node *node) {
    const struct product_shape *plan = node->data;
    /* A thin product rounds by its operands' layout, and a gradient's must not matter. */
    const struct tensor *g = tensor_packed(tensor_reshape(output_gradient(node, 0), plan->product));
    if (wants(node, LEFT)) {
        const struct tensor *dleft = times_right(plan, g, flipped(saved(node, RIGHT)));
        give(node, LEFT,
             plan->is_folded ? tensor_reshape(dleft, input_port(node, LEFT)->shape) : dleft);
    }
    if (!wants(node, RIGHT))
        return;
    const struct tensor *left = flipped(saved(node, LEFT));
    if (plan->is_folded)
        tensor_product_into(tensor_reshape(accumulator(node, RIGHT), plan->right), left, g, true);
    else
        give(node, RIGHT, tensor_product(left, g, NULL));
}

static void matmul_in_ops(struct node *node) {
    const struct product_shape *plan = node->data;
    neap_tensor g = neap_reshape(gradient_handle(node, 0), plan->product);
    if (wants(node, LEFT))
        give_handle(node, LEFT,
                    neap_matmul(g, neap_transpose(saved_input(node, RIGHT, RIGHT), -2, -1)));
    if (wants(node, RIGHT))
        give_handle(node, RIGHT,
                    neap_matmul(neap_transpose(saved_input(node, LEFT, LEFT), -2, -1), g));
}

static const struct node_type matmul_type = {.name = "matmul",
                                             .saved_count = SAVED_COUNT,
                                             .data_bytes = sizeof(struct product_shape),
                                             .backward = matmul_backward,
                                             .in_ops = matmul_in_ops};

static neap_shape appended(neap_shape shape, int64_t dim) {
    shape.dims[shape.rank++] = dim;
    return shape;
}

static bool make_plan(neap_ctx *ctx, neap_shape x, neap_shape y, struct product_shape *plan) {
    if (x.rank == 0 || y.rank == 0 || shape_last(x) != y.dims[y.rank > 1 ? y.rank - 2 : 0])
        return fail_op(ctx, NEAP_ERROR_SHAPE, "wants [.., m, k] and [.., k, n], got %s and %s",
                       SHAPE_TEXT(x), SHAPE_TEXT(y));
    int64_t m = x.rank > 1 ? x.dims[x.rank - 2] : 1, k = shape_last(x);
    int64_t n = y.rank > 1 ? shape_last(y) : 1;
    neap_shape batch = shape_leading(x, x.rank > 2 ? x.rank - 2 : 0);
    if (y.rank > 2 && !shape_broadcast(ctx, &batch, shape_leading(y, y.rank - 2)))
        return false;
    plan->result = x.rank > 1 ? appended(batch, m) : batch;
    plan->result = y.rank > 1 ? appended(plan->result, n) : plan->result;

    plan->is_folded = y.rank <= 2;
    if (plan->is_folded) {
        m *= shape_count(batch);
        batch = NEAP_SCALAR;
    }
    plan->left = appended(appended(batch, m), k);
    plan->right = appended(appended(batch, k), n);
    plan->product = appended(appended(batch, m), n);
    return shape_check(ctx, plan->left) && shape_check(ctx, plan->right);
}

static struct tensor *matmul(const struct tensor *x, const struct tensor *y) {
    struct product_shape plan = {0};
    if (!require_float(x) || !require_same_dtype(x, y) ||
        !make_plan(x->ctx, x->shape, y->shape, &plan))
        return NULL;
    plan.is_by_weight =
        plan.is_folded && (is_encoded(y) || buffer_kind(y->buffer) == NEAP_MEMORY_WEIGHTS);
    const struct tensor *left =
        plan.is_folded ? tensor_reshape(x, plan.left) : tensor_broadcast(x, plan.left);
    const struct tensor *right =
        plan.is_folded ? tensor_reshape(y, plan.right) : tensor_broadcast(y, plan.right);
    struct tensor *out = tensor_reshape(times_right(&plan, left, right), plan.result);

    struct node *node = RECORD(&matmul_type, out, x, y);
    save_data(node, &plan);
    save(node, LEFT, wants(node, RIGHT) ? left : NULL);
    save(node, RIGHT, wants(node, LEFT) ? right : NULL);
    return out;
}

neap_tensor neap_matmul(neap_tensor x, neap_tensor y) {
    struct call call = {.op = "matmul", .applies_weights = true};
    const struct tensor *a = call_operand(&call, x), *b = call_weight_operand(&call, y);
    return call_end(&call, call_begin(&call) ? matmul(a, b) : NULL);
}
