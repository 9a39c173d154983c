/* Runs the same products, forward and backward, in two contexts. */
#include "tests/backends/precision/products.h"

static neap_tensor variable(neap_ctx *ctx, neap_shape shape, uint64_t seed) {
    return neap_variable(noise(ctx, NEAP_F32, shape, seed));
}

static neap_tensor odd_transpose(neap_tensor x) {
    return neap_transpose(neap_slice(x, -1, 1, NEAP_TO_END), -1, -2);
}

/* The output and then the gradients, end to end. */
static struct values results_of(neap_ctx *ctx, struct sides s) {
    neap_scope scope = neap_scope_open(ctx);
    neap_tensor a, b, out;
    if (s.batches == 0) {
        a = variable(ctx, NEAP_SHAPE(s.m, s.k), 1);
        b = variable(ctx, NEAP_SHAPE(s.n, s.k), 2);
        neap_backward(neap_sum(b)); /* so that there is a gradient to add to */
        out = neap_apply_linear(a, b, noise(ctx, NEAP_F32, NEAP_SHAPE(s.n), 3));
    } else {
        a = variable(ctx, NEAP_SHAPE(s.k, s.m + 1), 1);
        b = variable(ctx, NEAP_SHAPE(s.batches, s.n, s.k + 1), 2);
        out = neap_matmul(odd_transpose(a), odd_transpose(b));
    }
    neap_backward_from(out, noise(ctx, NEAP_F32, neap_shape_of(out), 4));
    struct values gradients = join_values(values_of(neap_grad(a)), values_of(neap_grad(b)));
    struct values results = join_values(values_of(out), gradients);
    neap_scope_close(scope);
    return results;
}

/* One operand that was not rounded would be off by far more than the tolerance. */
void expect_reference_products(neap_ctx *ctx, struct sides sides) {
    neap_ctx *reference = OPEN_ON("reference", .precision = NEAP_PRECISION_BF16);
    neap_set_precision(ctx, NEAP_PRECISION_BF16);
    expect_close(text("%d of [%d, %d] by [%d, %d]", (int)sides.batches, (int)sides.m, (int)sides.k,
                      (int)sides.k, (int)sides.n),
                 results_of(ctx, sides), results_of(reference, sides), 2e-5, 2e-5);
    close_context(reference);
    free_scratch();
}
