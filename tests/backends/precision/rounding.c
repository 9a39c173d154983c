/* What bf16 rounds, how, and what it leaves alone. */
#include "tests/backends/precision/products.h"

#include <float.h>

/* Each of the values, as the left operand of a product and then as the right. */
static void expect_rounded(neap_ctx *ctx, neap_tensor values, struct values expected) {
    neap_tensor one = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(1, 1));
    neap_tensor column = neap_reshape(values, NEAP_SHAPE(expected.count, 1));
    expect_close(HERE, values_of(neap_matmul(column, one)), expected, 0, 0);
    expect_close(HERE, values_of(neap_matmul(one, neap_transpose(column, 0, 1))), expected, 0, 0);
}

static void expect_nearest_even(neap_ctx *ctx) {
    neap_set_precision(ctx, NEAP_PRECISION_BF16);
    expect_rounded(ctx,
                   VECTOR(ctx, NEAP_F32, 0x1.01p0, 0x1.03p0, 0x1.010002p0, 0x1.02fffep0, -0x1.ffp0,
                          0x1.fefffep127, FLT_MAX, -INFINITY),
                   LIST(1, 0x1.04p0, 0x1.02p0, 0x1.02p0, -2, 0x1.fep127, INFINITY, -INFINITY));
    /* A carry would make the first infinity and the second zero. */
    const uint32_t nans[] = {0x7F800001, 0xFFFFFFFF};
    expect_rounded(ctx, neap_from_array(ctx, NEAP_F32, NEAP_SHAPE(2), nans), LIST(NAN, NAN));
}

TEST(rounding, goes_to_the_nearest_and_ties_go_to_even) {
    neap_ctx *reference = OPEN_ON("reference", .seed = 0);
    expect_nearest_even(reference);
    expect_nearest_even(ctx);
    close_context(reference);
}

TEST(rounding, spares_sums_biases_and_f64) {
    neap_set_precision(ctx, NEAP_PRECISION_BF16);
    neap_tensor x = TENSOR(ctx, NEAP_F32, NEAP_SHAPE(1, 2), 1 + 0x1p-9, 0x1p-12);
    neap_tensor ones = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(1, 2));
    EXPECT_VALUES(neap_apply_linear(x, ones, VECTOR(ctx, NEAP_F32, 1 + 0x1p-15)),
                  2 + 0x1p-12 + 0x1p-15);
    EXPECT_VALUES(neap_apply_linear(neap_cast(x, NEAP_F64), neap_cast(ones, NEAP_F64), NEAP_NONE),
                  1 + 0x1p-9 + 0x1p-12);
}

TEST(rounding, products_match_the_reference_in_every_layout) {
    const struct sides cases[] = {{0, 1, 1, 1}, {0, 5, 3, 7},    {0, 33, 67, 41},
                                  {1, 8, 8, 8}, {3, 17, 19, 21}, {2, 1, 9, 2}};
    for (int i = 0; i < LENGTH(cases); i++)
        expect_reference_products(ctx, cases[i]);
}

/* The loss and then the gradients, end to end. Dividing by four rows commutes with rounding. */
static struct values output_layer(neap_ctx *ctx, bool is_fused) {
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(4, 9), 1));
    neap_tensor weight = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(5, 9), 2));
    neap_tensor targets = VECTOR(ctx, NEAP_I32, 4, 0, 2, 2);
    neap_tensor loss =
        is_fused ? neap_linear_cross_entropy(x, weight, NEAP_NONE, targets, .chunk_rows = 3)
                 : neap_cross_entropy(neap_apply_linear(x, weight, NEAP_NONE), targets);
    neap_backward(loss);
    return join_values(values_of(loss),
                       join_values(values_of(neap_grad(x)), values_of(neap_grad(weight))));
}

TEST(rounding, the_fused_output_layer_rounds_as_its_parts_do) {
    struct values exact = output_layer(ctx, false);
    neap_set_precision(ctx, NEAP_PRECISION_BF16);
    struct values rounded = output_layer(ctx, false);
    cr_expect_gt(fabs(rounded.at[0] - exact.at[0]), 1e-4);
    expect_close(HERE, output_layer(ctx, true), rounded, 0, 1e-6);
}
