/* The arranging ops and the losses: what they refuse, and the edges where PyTorch is no guide. */
#include "tests/support/support.h"

TEST(arrange, refusals_name_their_cause) {
    neap_tensor x = counting(ctx, NEAP_F32, NEAP_SHAPE(2, 3)), row = VECTOR(ctx, NEAP_F32, 1, 2);
    neap_tensor indices = VECTOR(ctx, NEAP_I32, 0, 2);
    EXPECT_REFUSED(neap_stack((neap_tensor[]){x, neap_transpose(x, 0, 1)}, 2, 0), SHAPE,
                   "stack wants parts of shape [2, 3], got [3, 2]");
    EXPECT_REFUSED(neap_stack(&x, 1, 3), SHAPE, "cannot add axis 3 to [2, 3]");
    EXPECT_REFUSED(neap_flip(x, 2), SHAPE, "flip", "[2, 3]");
    EXPECT_REFUSED(neap_repeat(x, 0, -1), ARGUMENT, "-1 times");
    EXPECT_REFUSED(neap_repeat(x, 0, INT64_MAX), ARGUMENT, "cannot repeat axis 0");
    EXPECT_REFUSED(neap_pad(x, 1, 3, 0, .mode = NEAP_PAD_REFLECT), SHAPE, "3 elements", "reflect");
    EXPECT_REFUSED(neap_pad(x, 1, 0, -1), SHAPE, "-1 elements");
    EXPECT_REFUSED(neap_range(ctx, NEAP_F32, 0, 1, 0), ARGUMENT, "in steps of 0");
    EXPECT_REFUSED(neap_range(ctx, NEAP_U8, 0, 257, 1), DTYPE, "in uint8");
    EXPECT_REFUSED(neap_range(ctx, NEAP_I32, 0, 1.1, 0.5), DTYPE, "in int32");
    EXPECT_REFUSED(neap_tril(row, 0), SHAPE, "tril wants [.., rows, columns]");
    EXPECT_REFUSED(neap_one_hot(indices, 2, NEAP_F32), INDEX, "one_hot got the index 2");
    EXPECT_REFUSED(neap_scatter_add(row, 0, indices, row), INDEX, "scatter_add got the index 2");
    EXPECT_REFUSED(neap_top_k(x, 4), SHAPE, "cannot take 4 elements from axis 1");
    EXPECT_REFUSED(neap_huber_loss(x, x, 0), ARGUMENT, "huber_loss wants a delta above 0");
    EXPECT_REFUSED(neap_l1_loss(x, row), SHAPE, "l1_loss wants a target of shape [2, 3]");
    EXPECT_REFUSED(neap_binary_cross_entropy(x, x, .label_smoothing = 2), ARGUMENT,
                   "label_smoothing");
}

TEST(arrange, top_k_puts_nan_first_and_ties_in_order) {
    neap_tensor x = VECTOR(ctx, NEAP_F32, -0.0, -INFINITY, NAN, 0, INFINITY, -1, 0), indices;
    neap_top_k(x, 7, .indices = &indices);
    EXPECT_VALUES(indices, 2, 4, 0, 3, 6, 5, 1);
    neap_top_k(x, 4, .indices = &indices, .smallest = true);
    EXPECT_VALUES(indices, 1, 5, 0, 3);
}

TEST(arrange, a_triangle_takes_any_diagonal) {
    EXPECT_VALUES(neap_triangular_mask(ctx, 2, 2, INT64_MAX), 1, 1, 1, 1);
    EXPECT_VALUES(neap_triangular_mask(ctx, 2, 2, INT64_MIN), 0, 0, 0, 0);
}

TEST(arrange, infinite_logarithms_leave_gradients_finite) {
    neap_tensor x = neap_variable(
        TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 2), -INFINITY, -INFINITY, 1000, -INFINITY));
    neap_tensor sums = neap_logsumexp(x, .axes = NEAP_AXES(1));
    EXPECT_VALUES(sums, -INFINITY, 1000);
    neap_backward_from(sums, VECTOR(ctx, NEAP_F32, 1, 1));
    EXPECT_VALUES(neap_grad(x), 0, 0, 1, 0);

    neap_tensor logs = neap_variable(VECTOR(ctx, NEAP_F32, -INFINITY, -2));
    neap_tensor divergence = neap_kl_divergence(logs, VECTOR(ctx, NEAP_F32, 0, 1));
    EXPECT_VALUES(divergence, 2);
    neap_backward(divergence);
    EXPECT_VALUES(neap_grad(logs), 0, -1);
    EXPECT_VALUES(
        neap_binary_cross_entropy(VECTOR(ctx, NEAP_F32, -1e4, 1e4), VECTOR(ctx, NEAP_F32, 1, 1)),
        5000);
}
