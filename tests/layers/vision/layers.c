/* The layers for images: their weights, batch norm's state, and how they behave in a stack. */
#include "tests/support/support.h"

#define S(...) NEAP_SHAPE(__VA_ARGS__)

static const neap_policy policies[] = {NEAP_POLICY_STORE, NEAP_POLICY_RECOMPUTE,
                                       NEAP_POLICY_REVERSE};

TEST(layers, a_convolution_starts_uniform_within_one_over_the_root_of_its_fan_in) {
    neap_layer *layer = neap_convolution(neap_root(ctx), "c", 8, 600, S(2, 2), .groups = 2);
    EXPECT_SHAPE(neap_weight(layer, "weight"), 600, 4, 2, 2);
    for (int i = 0; i < 2; i++) {
        struct moments drawn = moments_of(values_of(neap_weight(layer, i ? "bias" : "weight")));
        cr_expect(drawn.low >= -0.25 && drawn.low < -0.24 && drawn.high > 0.24 &&
                  drawn.high <= 0.25);
    }
    layer = neap_convolution(neap_root(ctx), "d", 2, 3, S(5), .bias = false);
    cr_expect_eq(neap_parameter_count(layer), 30);
}

TEST(layers, each_layer_passes_its_options_to_its_op) {
    neap_layer *root = neap_root(ctx);
    neap_tensor x = noise(ctx, NEAP_F32, S(2, 4, 7, 6), 1);
#define SLIDE .stride = S(2, 1), .padding = S(1, 0)
    neap_layer *layer =
        neap_convolution(root, NULL, 4, 2, S(2, 3), SLIDE, .dilation = S(2), .groups = 2);
    EXPECT_CLOSE(neap_call(layer, x),
                 neap_apply_convolution(x, neap_weight(layer, "weight"), neap_weight(layer, "bias"),
                                        SLIDE, .dilation = S(2), .groups = 2),
                 0);
    layer = neap_transposed_convolution(root, NULL, 4, 6, S(2, 3), SLIDE, .dilation = S(2),
                                        .output_padding = S(1, 0), .groups = 2);
    EXPECT_SHAPE(neap_weight(layer, "weight"), 4, 3, 2, 3);
    EXPECT_CLOSE(neap_call(layer, x),
                 neap_apply_transposed_convolution(
                     x, neap_weight(layer, "weight"), neap_weight(layer, "bias"), SLIDE,
                     .dilation = S(2), .output_padding = S(1, 0), .groups = 2),
                 0);
    EXPECT_CLOSE(
        neap_call(neap_upsample(root, NULL, .to = S(9, 8), .mode = NEAP_UPSAMPLE_LINEAR), x),
        neap_apply_upsample(x, .to = S(9, 8), .mode = NEAP_UPSAMPLE_LINEAR), 0);
    EXPECT_CLOSE(neap_call(neap_max_pool(root, NULL, S(2, 3), SLIDE), x),
                 neap_apply_max_pool(x, S(2, 3), SLIDE), 0);
    EXPECT_CLOSE(
        neap_call(neap_average_pool(root, NULL, S(2, 3), SLIDE, .count_padding = false), x),
        neap_apply_average_pool(x, S(2, 3), SLIDE, .count_padding = false), 0);
    EXPECT_CLOSE(neap_call(neap_group_norm(root, NULL, 2, 4, .eps = 0.5), x),
                 neap_apply_group_norm(x, 2, NEAP_NONE, NEAP_NONE, 0.5), 0);
    EXPECT_CLOSE(neap_call(neap_global_max_pool(root, NULL), x),
                 neap_max(x, .axes = NEAP_AXES(2, 3)), 0);
    neap_tensor means = neap_call(neap_global_average_pool(root, NULL), x);
    EXPECT_CLOSE(means, neap_mean(x, .axes = NEAP_AXES(2, 3)), 1e-6);
    EXPECT_SHAPE(means, 2, 4, 1, 1);
    EXPECT_SHAPE(neap_call(neap_flatten(root, NULL), x), 2, 168);
}

static void expect_statistics(const neap_layer *norm, double mean, double variance,
                              double batches) {
    EXPECT_NEAR(neap_weight(norm, "running_mean"), 1e-6, mean);
    EXPECT_NEAR(neap_weight(norm, "running_var"), 1e-6, variance);
    EXPECT_VALUES(neap_weight(norm, "num_batches_tracked"), batches);
}

TEST(layers, batch_norm_tracks_in_train_mode_and_uses_what_it_tracked_in_eval_mode) {
    neap_layer *norm = neap_batch_norm(neap_root(ctx), "norm", 1, .momentum = 0.5, .eps = 0);
    EXPECT_NEAR(neap_call(norm, TENSOR(ctx, NEAP_F32, S(2, 1), 1, 7)), 1e-6, -1, 1);
    expect_statistics(norm, 2, (1 + 18) / 2.0, 1);
    cr_expect_eq(neap_dtype_of(neap_weight(norm, "num_batches_tracked")), NEAP_I64);
    neap_set_training(ctx, false);
    EXPECT_NEAR(neap_call(norm, TENSOR(ctx, NEAP_F32, S(1, 1), 5)), 1e-6, 3 / sqrt(9.5));
    expect_statistics(norm, 2, 9.5, 1);
}

static struct values norm_then_relu(neap_layer *root, bool is_fused, neap_shape shape) {
    neap_ctx *ctx = neap_layer_context(root);
    neap_layer *norm = neap_batch_norm(root, NULL, 3, .relu = is_fused);
    neap_assign(neap_weight(norm, "weight"), TENSOR(ctx, NEAP_F32, S(3), 2, -1, 0));
    neap_assign(neap_weight(norm, "bias"), TENSOR(ctx, NEAP_F32, S(3), 0.5, -0.25, 0));
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, shape, 1)), y = neap_call(norm, x);
    y = is_fused ? y : neap_relu(y);
    neap_backward_from(y, noise(ctx, NEAP_F32, shape, 2));
    return join_values(join_values(values_of(y), values_of(neap_grad(x))), gradients_of(norm));
}

TEST(layers, batch_norm_with_relu_equals_the_two_apart_in_both_modes) {
    for (int trial = 0; trial < 4; trial++) {
        neap_shape shape = trial % 2 ? S(4, 3, 19) : S(9, 3);
        neap_set_training(ctx, trial < 2);
        expect_close(HERE, norm_then_relu(neap_root(ctx), true, shape),
                     norm_then_relu(neap_root(ctx), false, shape), 1e-6, 1e-6);
    }
}

TEST(layers, batch_norm_without_tracking_measures_in_both_modes) {
    neap_layer *norm =
        neap_batch_norm(neap_root(ctx), "norm", 1, .track_statistics = false, .affine = false);
    cr_expect_eq(weights_of(norm).count, 0);
    neap_set_training(ctx, false);
    EXPECT_NEAR(neap_call(norm, TENSOR(ctx, NEAP_F32, S(2, 1), 1, 7)), 1e-5, -1, 1);
}

TEST(layers, an_empty_batch_leaves_the_running_statistics_alone) {
    neap_layer *norm = neap_batch_norm(neap_root(ctx), "norm", 1);
    EXPECT_SHAPE(neap_call(norm, neap_zeros(ctx, NEAP_F32, S(0, 1, 3))), 0, 1, 3);
    expect_statistics(norm, 0, 1, 1);
}

/* With one row in a chunk, a branch that was chunked would have too few values. */
TEST(layers, batch_norm_in_a_branch_sees_the_whole_batch_and_counts_it_once) {
    for (int i = 0; i < LENGTH(policies); i++) {
        neap_layer *stack = neap_reversible(neap_root(ctx), NULL, .chunk_rows = 1);
        neap_layer *coupling = neap_coupling(stack, NULL);
        neap_layer *norm = neap_batch_norm(coupling, "f", 1);
        neap_linear(coupling, "g", 1, 1);
        neap_set_policy(stack, policies[i]);
        neap_tensor loss = neap_sum(neap_call(stack, TENSOR(ctx, NEAP_F32, S(2, 1), 1, 3)));
        expect_statistics(norm, 0.2, 1.1, 1);
        cr_assert_eq(neap_backward(loss), NEAP_OK, "%s", neap_message(ctx));
        expect_statistics(norm, 0.2, 1.1, 1);
    }
}

static neap_tensor loss_that_fails(void *norm) {
    neap_ctx *ctx = neap_layer_context(norm);
    neap_tensor y = neap_call(norm, TENSOR(ctx, NEAP_F32, S(2, 1), 1, 3));
    neap_fail(ctx, "on purpose");
    return y;
}

TEST(layers, a_step_that_fails_takes_back_its_statistics) {
    neap_layer *norm = neap_batch_norm(neap_root(ctx), "norm", 1);
    EXPECT_REFUSED(neap_train_step(neap_sgd(norm), loss_that_fails, norm), USER, "on purpose");
    expect_statistics(norm, 0, 1, 0);
}

/* Its g runs in chunks of one image, and its f cannot. */
static neap_layer *small_revnet(neap_ctx *ctx) {
    neap_layer *net = neap_series(neap_root(ctx), "net", .chunk_rows = 1);
    neap_convolution(net, NULL, 1, 4, S(3, 3), .padding = S(1));
    for (int stage = 0; stage < 2; stage++) {
        neap_layer *coupling = neap_coupling(net, NULL, .split_axis = 1);
        neap_layer *f = neap_sequential(coupling, "f"), *g = neap_sequential(coupling, "g");
        neap_batch_norm(f, NULL, 2);
        neap_activation(f, NULL, neap_tanh);
        neap_convolution(f, NULL, 2, 2, S(3, 3), .padding = S(1));
        neap_group_norm(g, NULL, 1, 2);
        neap_convolution(g, NULL, 2, 2, S(3, 3), .padding = S(1), .groups = 2);
        (stage == 0 ? neap_max_pool_with : neap_average_pool_with)(net, NULL, S(2, 2), NULL);
    }
    neap_flatten(net, NULL);
    return net;
}

TEST(layers, a_revnet_has_the_same_gradients_and_statistics_under_every_policy) {
    struct values stored = {0};
    for (int i = 0; i < LENGTH(policies); i++) {
        neap_ctx *own = OPEN(.guard_memory = true);
        neap_layer *net = small_revnet(own);
        neap_set_policy(net, policies[i]);
        neap_tensor y = neap_call(net, noise(own, NEAP_F32, S(3, 1, 5, 7), 1));
        neap_backward_from(y, noise(own, NEAP_F32, S(3, 4), 2));
        struct values found = join_values(gradients_of(net), weights_of(net));
        cr_expect_gt(largest_magnitude(values_of(neap_grad(neap_weight(net, "0.weight")))), 0);
        stored = i == 0 ? found : stored;
        EXPECT_SAME_BITS(found, stored);
        close_context(own);
    }
}
