/* Cross-entropy's class weights and label smoothing, and its fusion with an output layer. */
#include "tests/support/support.h"

TEST(cross_entropy, weighs_classes_and_smooths_labels_by_the_formula) {
    neap_tensor logits = neap_log(TENSOR(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 1, 3, 5, 5, 1, 7));
    neap_tensor targets = VECTOR(ctx, NEAP_I64, 0, -100, 1), weights = VECTOR(ctx, NEAP_F32, 2, 3);
    double first[] = {log(4), log(4. / 3)}, last[] = {log(8), log(8. / 7)};
    EXPECT_NEAR(neap_cross_entropy(logits, targets, .class_weights = weights), 1e-6,
                (2 * first[0] + 3 * last[1]) / 5);
    EXPECT_NEAR(
        neap_cross_entropy(logits, targets, .label_smoothing = 0.2, .reduction = NEAP_REDUCE_NONE),
        1e-6, 0.9 * first[0] + 0.1 * first[1], 0, 0.1 * last[0] + 0.9 * last[1]);
    EXPECT_NEAR(
        neap_cross_entropy(logits, targets, .class_weights = weights, .label_smoothing = 0.2), 1e-6,
        (2 * (0.9 * first[0] + 0.1 * last[0]) + 3 * (0.1 * first[1] + 0.9 * last[1])) / 5);
}

TEST(cross_entropy, without_smoothing_takes_classes_that_are_masked_out) {
    neap_tensor logits = neap_variable(VECTOR(ctx, NEAP_F32, 1, -INFINITY, 1));
    neap_tensor loss = neap_cross_entropy(logits, neap_scalar(ctx, NEAP_I32, 2),
                                          .class_weights = VECTOR(ctx, NEAP_F32, 1, 2, 3));
    EXPECT_NEAR(loss, 1e-6, M_LN2);
    neap_backward(loss);
    EXPECT_NEAR(neap_grad(logits), 1e-6, 0.5, 0, -0.5);
}

TEST(cross_entropy, refuses_senseless_options) {
    neap_tensor x = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(2, 3)), y = VECTOR(ctx, NEAP_I32, 0, 1);
    neap_tensor two = VECTOR(ctx, NEAP_F32, 1, 2);
    EXPECT_REFUSED(neap_cross_entropy(x, y, .label_smoothing = 1.5), ARGUMENT, "0 to 1, got 1.5");
    EXPECT_REFUSED(neap_cross_entropy(x, y, .class_weights = two), SHAPE, "weights of shape [3]");
    EXPECT_REFUSED(
        neap_linear_cross_entropy(x, x, NEAP_NONE, y, .class_weights = neap_variable(two)),
        ARGUMENT, "detach");
    EXPECT_REFUSED(neap_linear_cross_entropy(x, x, NEAP_NONE, y, .chunk_rows = -1), ARGUMENT, "-1");
    EXPECT_REFUSED(neap_linear_cross_entropy(two, x, NEAP_NONE, y), SHAPE, "wants [.., 3]");
    EXPECT_REFUSED(
        neap_linear_cross_entropy(x, x, NEAP_NONE, VECTOR(ctx, NEAP_I32, 0, 2), .chunk_rows = 1),
        INDEX, "linear_cross_entropy", "2");
}

/* Of a loss that is scaled, so that the fused op cannot count on a gradient of 1. */
static neap_tensor take_gradient(neap_tensor loss, neap_tensor variable) {
    neap_backward(neap_sum(neap_mul(loss, noise(loss.ctx, NEAP_F32, neap_shape_of(loss), 5))));
    neap_tensor gradient = neap_add_scalar(neap_grad(variable), 0);
    neap_zero_grad(variable);
    return gradient;
}

TEST(linear_cross_entropy, with_a_tied_weight_equals_the_two_ops) {
    neap_tensor table = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(5, 4), 1));
    neap_tensor bias = VECTOR(ctx, NEAP_F32, 0, 2, -1, 1, 0.5), weights = neap_exp(bias);
    neap_tensor inputs = TENSOR(ctx, NEAP_I32, NEAP_SHAPE(2, 4), 0, 4, 2, 2, 1, 3, 0, 4);
    neap_tensor targets = TENSOR(ctx, NEAP_I32, NEAP_SHAPE(2, 4), 4, 2, 2, 1, 3, 0, 4, 1);
    for (int i = 0; i < 6; i++) {
        neap_reduction reduction = (neap_reduction)(i / 2);
        neap_tensor predictions = NEAP_NONE;
        neap_tensor logits = neap_apply_linear(neap_apply_embedding(inputs, table), table, bias);
        neap_tensor apart =
            neap_cross_entropy(logits, targets, .ignore_index = 1, .class_weights = weights,
                               .label_smoothing = 0.1, .reduction = reduction);
        neap_tensor fused = neap_linear_cross_entropy(
            neap_apply_embedding(inputs, table), table, bias, targets, .ignore_index = 1,
            .class_weights = weights, .label_smoothing = 0.1, .reduction = reduction,
            .predictions = &predictions, .chunk_rows = i % 2 ? 3 : 0);
        EXPECT_CLOSE(fused, apart, 1e-5);
        EXPECT_SHAPE(predictions, 2, 4);
        EXPECT_CLOSE(predictions, neap_argmax(logits, .axes = NEAP_AXES(-1)), 0);
        neap_tensor expected = take_gradient(apart, table);
        EXPECT_CLOSE(take_gradient(fused, table), expected, 1e-5);
    }
}

TEST(linear_cross_entropy, fewer_rows_than_a_given_chunk_need_no_more_memory) {
    enum { CHUNK = 128, CLASSES = 256, WIDTH = 2 };
    neap_tensor weight = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(CLASSES, WIDTH), 2));
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(CHUNK, WIDTH), 1);
    neap_tensor targets = counting(ctx, NEAP_I32, NEAP_SHAPE(CHUNK));
    neap_reset_peaks(ctx);
    neap_backward(neap_linear_cross_entropy(x, weight, NEAP_NONE, targets, .chunk_rows = CHUNK));
    cr_expect_lt(neap_peak_bytes(ctx, NEAP_MEMORY_ACTIVATIONS),
                 (int64_t)sizeof(float) * CHUNK * CLASSES * 3 / 2);
}

TEST(linear_cross_entropy, holds_one_chunk_of_logits_forward_and_backward) {
    enum { ROWS = 32, CLASSES = 256, WIDTH = 2 };
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(ROWS, WIDTH), 1));
    neap_tensor weight = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(CLASSES, WIDTH), 2));
    neap_tensor targets = counting(ctx, NEAP_I32, NEAP_SHAPE(ROWS));
    for (neap_reduction reduction = NEAP_REDUCE_SUM; reduction <= NEAP_REDUCE_NONE; reduction++) {
        int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS);
        neap_reset_peaks(ctx);
        neap_backward(neap_sum(neap_linear_cross_entropy(x, weight, NEAP_NONE, targets,
                                                         .chunk_rows = 8, .reduction = reduction)));
        cr_expect_lt(neap_peak_bytes(ctx, NEAP_MEMORY_ACTIVATIONS) - before,
                     (int64_t)sizeof(float) * ROWS * CLASSES * 3 / 4);
    }
}

/* Three tiles, of which the last is short. Without smoothing, all of the first is masked out. */
TEST(linear_cross_entropy, tiles_of_classes_equal_the_two_ops) {
    int64_t tile = test_device_is_host() ? 2048 : 1 << 17, classes = 2 * tile + 5;
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(4, 2), 1));
    neap_tensor table = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(classes, 2), 2));
    neap_tensor bias = noise(ctx, NEAP_F32, NEAP_SHAPE(classes), 3), weights = neap_exp(bias);
    neap_tensor masked = neap_where(neap_less(counting(ctx, NEAP_F32, NEAP_SHAPE(classes)),
                                              neap_scalar_like(bias, (double)tile)),
                                    neap_scalar_like(bias, -INFINITY), bias);
    neap_tensor targets =
        VECTOR(ctx, NEAP_I32, (double)tile, -100, (double)classes - 1, 2.0 * (double)tile - 1);
    for (int i = 0; i < heavy(4, 2); i++) {
        neap_reduction reduction = i == 0 || i == 3 ? NEAP_REDUCE_NONE : NEAP_REDUCE_MEAN;
        neap_tensor added = i % 2 ? masked : bias, logits = neap_apply_linear(x, table, added);
        neap_tensor variable = i < 2 ? x : table, predictions = NEAP_NONE;
        double smoothing = i % 2 ? 0 : 0.1;
        neap_tensor apart =
            neap_cross_entropy(logits, targets, .class_weights = weights,
                               .label_smoothing = smoothing, .reduction = reduction);
        neap_tensor fused = neap_linear_cross_entropy(
            x, table, added, targets, .class_weights = weights, .label_smoothing = smoothing,
            .reduction = reduction, .predictions = &predictions, .chunk_rows = 3);
        EXPECT_CLOSE(fused, apart, 1e-5);
        EXPECT_CLOSE(predictions, neap_argmax(logits, .axes = NEAP_AXES(-1)), 0);
        neap_zero_grad(variable);
        neap_tensor expected = take_gradient(apart, variable);
        EXPECT_CLOSE(take_gradient(fused, variable), expected, 1e-5);
    }
}
