/* The attention layers and the gated MLP: what they compute, and that replays repeat it. */
#include "tests/reversible/models.h"

#define PLAIN .norm = NEAP_NORM_NONE, .bias = false

static neap_tensor linear_of(const neap_layer *layer, const char *name, neap_tensor x) {
    return neap_apply_linear(x, neap_weight(layer, text("%s.weight", name)), NEAP_NONE);
}

/* Some heads of width 2 from [2, steps, ..]. */
static neap_tensor heads_of(neap_tensor x, int64_t first, int64_t end) {
    neap_tensor all = neap_reshape(x, NEAP_SHAPE(2, neap_dim(x, 1), -1, 2));
    return neap_transpose(neap_slice(all, 2, first, end), 1, 2);
}

static neap_tensor out_of(const neap_layer *layer, neap_tensor mixed) {
    return linear_of(layer, "out", neap_reshape(neap_transpose(mixed, 1, 2), NEAP_SHAPE(2, -1, 8)));
}

static neap_tensor call_all(neap_layer *layer, const neap_tensor *inputs, int count) {
    neap_tensor output;
    neap_call_many(layer, inputs, count, &output, 1);
    return output;
}

TEST(layers, a_gated_mlp_is_swiglu_unless_it_has_another_activation) {
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, 3, 5), 1);
    neap_activation_function *const given[] = {NULL, neap_relu}, *const meant[] = {neap_silu,
                                                                                   neap_relu};
    for (int i = 0; i < LENGTH(given); i++) {
        neap_layer *mlp = neap_mlp(neap_root(ctx), NULL, 5, 7, .gated = true,
                                   .activation = given[i], .norm = NEAP_NORM_RMS, .bias = false);
        neap_tensor normed = neap_apply_rms_norm(x, NEAP_NONE, 1e-5);
        neap_tensor gate = meant[i](linear_of(mlp, "gate", normed));
        EXPECT_CLOSE(neap_call(mlp, x),
                     linear_of(mlp, "down", neap_mul(gate, linear_of(mlp, "up", normed))), 1e-6);
    }
}

TEST(layers, self_attention_hands_its_options_to_the_ops) {
    neap_layer *layer =
        neap_attention(neap_root(ctx), NULL, 8, 4, .head_groups = 2, .rotary = true,
                       .rotary_base = 30, .sliding_window = 2, .additive_bias = true, PLAIN);
    const neap_tensor inputs[] = {noise(ctx, NEAP_F32, NEAP_SHAPE(2, 5, 8), 1), NEAP_NONE,
                                  noise(ctx, NEAP_F32, NEAP_SHAPE(1, 4, 5, 5), 2)};
    EXPECT_SHAPE(neap_weight(layer, "qkv.weight"), 16, 8);
    neap_tensor all = linear_of(layer, "qkv", inputs[0]);
    neap_tensor mixed =
        neap_apply_attention(neap_apply_rotary(heads_of(all, 0, 4), .base = 30),
                             neap_apply_rotary(heads_of(all, 4, 6), .base = 30),
                             heads_of(all, 6, 8), .sliding_window = 2, .bias = inputs[2]);
    EXPECT_CLOSE(call_all(layer, inputs, 3), out_of(layer, mixed), 1e-6);
}

TEST(layers, cross_attention_takes_keys_and_values_from_the_memory) {
    neap_layer *layer = neap_cross_attention(neap_root(ctx), NULL, 8, 4, .head_groups = 1,
                                             .memory_width = 3, .additive_bias = true, PLAIN);
    const neap_tensor inputs[] = {noise(ctx, NEAP_F32, NEAP_SHAPE(2, 5, 8), 1),
                                  noise(ctx, NEAP_F32, NEAP_SHAPE(2, 3, 3), 2),
                                  TENSOR(ctx, NEAP_BOOL, NEAP_SHAPE(2, 3), 1, 1, 1, 1, 0, 1),
                                  noise(ctx, NEAP_F32, NEAP_SHAPE(2, 1, 1, 3), 3)};
    neap_tensor both = linear_of(layer, "kv", inputs[1]);
    neap_tensor mixed =
        neap_apply_attention(heads_of(linear_of(layer, "q", inputs[0]), 0, 4), heads_of(both, 0, 1),
                             heads_of(both, 1, 2), .key_mask = inputs[2], .bias = inputs[3]);
    EXPECT_CLOSE(call_all(layer, inputs, 4), out_of(layer, mixed), 1e-6);
}

/* The side inputs are a memory and a bias, and both take gradients. The variant is chunk_rows. */
static void build_decoder(struct model *model) {
    neap_layer *stack = neap_reversible(model->net, "stack", .chunk_rows = (int64_t)model->variant);
    neap_layer *block = neap_coupling(stack, NULL);
    neap_route(neap_attention(block, "self", 4, 2, .head_groups = 1, .rotary = true, .causal = true,
                              .attention_dropout = 0.3, .additive_bias = true),
               (int[]){2, 1}, 2);
    neap_route(neap_cross_attention(block, "cross", 4, 2, .attention_dropout = 0.3), (int[]){0}, 1);
    neap_mlp(neap_half_residual(stack, NULL), "mlp", 4, 6, .gated = true, .dropout = 0.3);
    const neap_shape shapes[] = {NEAP_SHAPE(3, 5, 4), NEAP_SHAPE(3, 2, 4), NEAP_SHAPE(1, 2, 5, 5)};
    for (int i = 0; i < LENGTH(shapes); i++)
        model->inputs[i] = neap_variable(noise(model->ctx, NEAP_F32, shapes[i], (uint64_t)i));
    model->input_count = LENGTH(shapes);
}

TEST(layers, a_decoder_with_dropout_and_a_bias_has_the_same_bits_under_every_policy) {
    expect_same_under_every_policy(build_decoder, 10);
}

TEST(layers, a_decoder_passes_the_gradient_checker) {
    if (!test_device_is_host())
        skip_test("it takes hundreds of passes");
    struct model model = open_model(build_decoder, 10, NEAP_POLICY_REVERSE);
    neap_check_report report = {.size = sizeof report};
    cr_expect_eq(neap_check_gradients(model.ctx, model.net, model.inputs, model.input_count,
                                      .report = &report, .max_elements = 1),
                 NEAP_CHECK_PASSED, "%s", report.text);
    close_context(model.ctx);
}

TEST(layers, dropped_weights_do_not_depend_on_the_chunks) {
    struct model whole = open_model(build_decoder, 100, NEAP_POLICY_REVERSE);
    struct model chunked = open_model(build_decoder, 5, NEAP_POLICY_REVERSE);
    EXPECT_CLOSE(model_output(&chunked), model_output(&whole), 1e-5);
    close_context(whole.ctx);
    close_context(chunked.ctx);
}

TEST(layers, weights_are_dropped_anew_in_each_step_of_a_capture_and_never_in_eval_mode) {
    neap_layer *layer = neap_attention(neap_root(ctx), NULL, 4, 2, .attention_dropout = 0.5);
    neap_capture *capture = neap_capture_layer(layer);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, 5, 4), 1), y;
    struct values replayed[3];
    for (int step = 0; step < LENGTH(replayed); step++) {
        neap_scope scope = neap_scope_open(ctx);
        neap_set_step(ctx, step);
        neap_replay(capture, &x, 1, &y, 1);
        replayed[step] = values_of(y);
        neap_set_step(ctx, step);
        EXPECT_SAME_BITS(replayed[step], values_of(neap_call(layer, x)));
        neap_scope_close(scope);
    }
    cr_expect_gt(neap_replayed_calls(capture), 0);
    cr_expect_not(same_bits(replayed[1], replayed[2]));
    neap_set_training(ctx, false);
    EXPECT_SAME_BITS(values_of(neap_call(layer, x)), values_of(neap_call(layer, x)));
}
