/* The ops of neural networks, against known values and their compositions from simpler ops. */
#include "tests/support/support.h"

static neap_tensor mean_of_rows(neap_tensor x) {
    return neap_mean(x, .axes = NEAP_AXES(-1), .keep_dims = true);
}

static neap_tensor over_root_mean_square(neap_tensor x, double eps) {
    return neap_div(x, neap_sqrt(neap_add_scalar(mean_of_rows(neap_square(x)), eps)));
}

TEST(linear, is_a_product_with_the_transposed_weight_plus_the_bias) {
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, 3, 5), 1);
    neap_tensor weight = noise(ctx, NEAP_F32, NEAP_SHAPE(4, 5), 2);
    neap_tensor bias = noise(ctx, NEAP_F32, NEAP_SHAPE(4), 3);
    EXPECT_CLOSE(neap_apply_linear(x, weight, bias),
                 neap_add(neap_matmul(x, neap_transpose(weight, 0, 1)), bias), 1e-6);
    EXPECT_SHAPE(neap_apply_linear(x, weight, NEAP_NONE), 2, 3, 4);
}

TEST(linear, on_an_empty_batch_gives_zero_loss_and_zero_gradients) {
    neap_layer *layer = neap_linear(neap_root(ctx), "layer", 5, 2);
    neap_tensor loss = neap_sum(neap_call(layer, neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(0, 5))));
    EXPECT_VALUES(loss, 0);
    neap_backward(loss);
    cr_expect_eq(largest_magnitude(gradients_of(layer)), 0);
}

TEST(norms, follow_their_formulas) {
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, 3, 19), 1);
    neap_tensor scale = noise(ctx, NEAP_F32, NEAP_SHAPE(19), 2);
    neap_tensor shift = noise(ctx, NEAP_F32, NEAP_SHAPE(19), 3);
    neap_tensor standard = over_root_mean_square(neap_sub(x, mean_of_rows(x)), 0.1);
    EXPECT_CLOSE(neap_apply_layer_norm(x, NEAP_NONE, NEAP_NONE, 0.1), standard, 2e-6);
    EXPECT_CLOSE(neap_apply_layer_norm(x, scale, shift, 0.1),
                 neap_add(neap_mul(standard, scale), shift), 2e-6);
    EXPECT_CLOSE(neap_apply_rms_norm(x, scale, 0.1), neap_mul(over_root_mean_square(x, 0.1), scale),
                 2e-6);
}

TEST(norms, layer_norm_survives_a_large_mean_and_a_constant_row) {
    neap_tensor x =
        TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 4), 99999, 100001, 99999, 100001, 7, 7, 7, 7);
    EXPECT_NEAR(neap_apply_layer_norm(x, NEAP_NONE, NEAP_NONE, 1e-5), 1e-4, -1, 1, -1, 1, 0, 0, 0,
                0);
}

/* With x = [1, -1] and eps = 3 both norms divide by 2, and the derivatives are short by hand. */
TEST(norms, the_input_gradient_carries_the_scale) {
    neap_tensor scale = VECTOR(ctx, NEAP_F32, 2, -3);
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 1, -1));
    neap_backward(neap_sum(neap_apply_layer_norm(x, scale, NEAP_NONE, 3)));
    EXPECT_NEAR(neap_grad(x), 1e-6, 0.9375, -0.9375);
    neap_zero_grad(x);
    neap_backward(neap_sum(neap_apply_rms_norm(x, scale, 3)));
    EXPECT_NEAR(neap_grad(x), 1e-6, 0.6875, -1.1875);
}

TEST(softmax, follows_its_formula_along_any_axis) {
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, 3, 19), 1);
    for (int axis = -3; axis < 3; axis++) {
        neap_tensor total = neap_sum(neap_exp(x), .axes = NEAP_AXES(axis), .keep_dims = true);
        EXPECT_CLOSE(neap_softmax(x, axis), neap_div(neap_exp(x), total), 1e-6);
        EXPECT_CLOSE(neap_log_softmax(x, axis), neap_sub(x, neap_log(total)), 1e-6);
    }
}

TEST(softmax, survives_huge_and_masked_logits) {
    neap_tensor x = TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 3), 1e4, 1e4, -INFINITY, -1e4, -2e4, -1e30);
    EXPECT_NEAR(neap_softmax(x, 1), 1e-6, 0.5, 0.5, 0, 1, 0, 0);
    EXPECT_NEAR(neap_log_softmax(x, 1), 1e-6, -M_LN2, -M_LN2, -INFINITY, 0, -1e4, (float)-1e30);
    neap_tensor logits = neap_variable(x);
    neap_tensor loss = neap_cross_entropy(logits, VECTOR(ctx, NEAP_I32, 0, 1));
    EXPECT_NEAR(loss, 1e-3, (M_LN2 + 1e4) / 2);
    neap_backward(loss);
    EXPECT_NEAR(neap_grad(logits), 1e-6, -0.25, 0.25, 0, 0.5, -0.5, 0);
}

TEST(softmax, does_not_hide_nan) {
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1, NAN, 2);
    EXPECT_VALUES(neap_softmax(x, 0), NAN, NAN, NAN);
    EXPECT_VALUES(neap_cross_entropy(x, neap_scalar(ctx, NEAP_I32, 0)), NAN);
}

TEST(cross_entropy, leaves_ignored_targets_out_of_the_sum_and_the_mean) {
    neap_tensor logits = neap_log(TENSOR(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 1, 3, 5, 5, 1, 7));
    neap_tensor targets = VECTOR(ctx, NEAP_I64, 0, -100, 0);
    EXPECT_NEAR(neap_cross_entropy(logits, targets, .reduction = NEAP_REDUCE_NONE), 1e-6, log(4), 0,
                log(8));
    EXPECT_NEAR(neap_cross_entropy(logits, targets, .reduction = NEAP_REDUCE_SUM), 1e-6, log(32));
    EXPECT_NEAR(neap_cross_entropy(logits, targets), 1e-6, log(32) / 2);
    EXPECT_NEAR(neap_cross_entropy(logits, VECTOR(ctx, NEAP_U8, 0, 1, 0), .ignore_index = 0), 1e-6,
                log(2));
}

TEST(cross_entropy, with_every_target_ignored_gives_zero_loss_and_gradient) {
    neap_tensor logits = neap_variable(TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 2), 1, 2, NAN, 4));
    neap_tensor loss = neap_cross_entropy(logits, VECTOR(ctx, NEAP_I32, -100, -100));
    EXPECT_VALUES(loss, 0);
    neap_backward(loss);
    EXPECT_VALUES(neap_grad(logits), 0, 0, 0, 0);
}

TEST(squared_error, divides_by_the_total_weight_of_the_elements) {
    neap_tensor x = counting(ctx, NEAP_F32, NEAP_SHAPE(2, 2)),
                weights = VECTOR(ctx, NEAP_F32, 3, 1);
    neap_tensor ones = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(2, 2));
    EXPECT_VALUES(neap_squared_error(x, ones), 1.5);
    EXPECT_VALUES(neap_squared_error(x, ones, .weights = weights), 1);
    EXPECT_VALUES(neap_squared_error(x, ones, .weights = weights, .reduction = NEAP_REDUCE_SUM), 8);
    EXPECT_VALUES(neap_squared_error(x, ones, .weights = weights, .reduction = NEAP_REDUCE_NONE), 3,
                  0, 1, 4);
}

TEST(squared_error, with_no_weight_gives_zero_loss_and_gradient) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 1, 2)), zeros = VECTOR(ctx, NEAP_F32, 0, 0);
    neap_tensor loss = neap_squared_error(x, zeros, .weights = zeros),
                none = neap_slice(x, 0, 0, 0);
    EXPECT_VALUES(loss, 0);
    EXPECT_VALUES(neap_squared_error(none, none), 0);
    neap_backward(loss);
    EXPECT_VALUES(neap_grad(x), 0, 0);
}

static neap_tensor composed_attention(const neap_tensor *qkv, neap_tensor mask, bool causal,
                                      double scale) {
    neap_ctx *ctx = mask.ctx;
    int64_t queries = neap_dim(qkv[0], 2), keys = neap_dim(qkv[1], 2);
    neap_tensor visible = neap_reshape(mask, NEAP_SHAPE(-1, 1, 1, keys));
    if (causal) {
        neap_tensor last_key = neap_add_scalar(counting(ctx, NEAP_I32, NEAP_SHAPE(queries, 1)),
                                               (double)(keys - queries));
        visible = neap_logical_and(
            visible, neap_less_equal(counting(ctx, NEAP_I32, NEAP_SHAPE(keys)), last_key));
    }
    neap_tensor scores = neap_mul_scalar(neap_matmul(qkv[0], neap_transpose(qkv[1], 2, 3)), scale);
    scores = neap_where(visible, scores, neap_scalar_like(scores, -1e30));
    return neap_matmul(neap_mul(neap_softmax(scores, -1), neap_cast(visible, NEAP_F32)), qkv[2]);
}

TEST(attention, equals_its_composition_from_matmul_and_softmax) {
    const int64_t lengths[][2] = {{5, 5}, {3, 70}, {70, 3}};
    for (int i = 0; i < 2 * LENGTH(lengths); i++) {
        bool causal = i % 2;
        int64_t queries = lengths[i / 2][0], keys = lengths[i / 2][1];
        const neap_tensor qkv[] = {noise(ctx, NEAP_F32, NEAP_SHAPE(2, 3, queries, 4), 1),
                                   noise(ctx, NEAP_F32, NEAP_SHAPE(2, 3, keys, 4), 2),
                                   noise(ctx, NEAP_F32, NEAP_SHAPE(2, 3, keys, 4), 3)};
        neap_tensor all = neap_ones(ctx, NEAP_BOOL, NEAP_SHAPE(2, keys));
        neap_tensor some = neap_less(noise(ctx, NEAP_F32, NEAP_SHAPE(2, keys), 4),
                                     neap_scalar(ctx, NEAP_F32, 0.3));
        EXPECT_CLOSE(neap_apply_attention(qkv[0], qkv[1], qkv[2], .causal = causal),
                     composed_attention(qkv, all, causal, 0.5), 2e-6);
        EXPECT_CLOSE(neap_apply_attention(qkv[0], qkv[1], qkv[2], .causal = causal,
                                          .key_mask = some, .scale = 200),
                     composed_attention(qkv, some, causal, 200), 1e-4);
    }
}

TEST(attention, a_row_with_every_key_masked_gives_zeros_and_zero_gradients) {
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(2, 1, 2, 2), 1));
    neap_tensor mask = TENSOR(ctx, NEAP_BOOL, NEAP_SHAPE(2, 2), 0, 0, 1, 1);
    neap_tensor mixed = neap_apply_attention(x, x, x, .key_mask = mask);
    EXPECT_VALUES(neap_slice(mixed, 0, 0, 1), 0, 0, 0, 0);
    neap_backward(neap_sum(mixed));
    EXPECT_VALUES(neap_slice(neap_grad(x), 0, 0, 1), 0, 0, 0, 0);
    cr_expect(isnormal(largest_magnitude(values_of(neap_grad(x)))));
}

TEST(attention, what_padding_holds_does_not_matter) {
    neap_tensor query = noise(ctx, NEAP_F32, NEAP_SHAPE(1, 2, 3, 4), 1);
    neap_tensor keys = noise(ctx, NEAP_F32, NEAP_SHAPE(1, 2, 5, 4), 2);
    neap_tensor real = neap_slice(keys, 2, 0, 3);
    neap_tensor mask = TENSOR(ctx, NEAP_BOOL, NEAP_SHAPE(1, 5), 1, 1, 1, 0, 0);
    neap_assign(neap_slice(keys, 2, 3, 5), neap_scalar_like(keys, 1e6));
    EXPECT_CLOSE(neap_apply_attention(query, keys, keys, .key_mask = mask),
                 neap_apply_attention(query, real, real), 1e-6);
}

static int64_t attention_peak(int64_t steps) {
    neap_ctx *ctx = OPEN(.threads = 2);
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(1, 1, steps, 4), 1));
    neap_backward(neap_sum(neap_apply_attention(x, x, x, .causal = true)));
    int64_t peak = neap_peak_bytes(ctx, NEAP_MEMORY_WORKING);
    close_context(ctx);
    return peak;
}

TEST(attention, memory_grows_with_the_length_and_not_its_square) {
    int64_t steps = heavy(1024, 300), once = attention_peak(steps),
            twice = attention_peak(2 * steps);
    cr_expect_leq(twice, once * 5 / 2, "%ld bytes became %ld", (long)once, (long)twice);
}

static neap_tensor scaled_and_shifted_alike(const neap_tensor *inputs, void *user) {
    return neap_apply_layer_norm(inputs[0], inputs[1], inputs[1], 1e-5);
}

TEST(shared_operands, one_tensor_may_be_a_norms_scale_and_its_shift) {
    neap_tensor inputs[] = {noise(ctx, NEAP_F64, NEAP_SHAPE(2, 3), 1),
                            noise(ctx, NEAP_F64, NEAP_SHAPE(3), 2)};
    cr_expect_eq(neap_check_gradients(ctx, scaled_and_shifted_alike, inputs, 2), NEAP_CHECK_PASSED);
}
