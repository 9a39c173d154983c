/* The ways of calling LSTM and GRU: in steps, in either layout, and with state that carries. */
#include "tests/layers/recurrent/models.h"

/* The outputs, and the gradients of the weights and of both inputs. */
static struct values outputs_and_gradients(struct translator *model) {
    neap_tensor pair[2];
    make_pair(neap_layer_context(model->all), 1, pair);
    pair[0] = neap_variable(pair[0]);
    pair[1] = neap_variable(pair[1]);
    neap_zero_grads(model->all);
    neap_tensor y = translate(model, pair);
    neap_backward(weighted_sum(y));
    struct values all = join_values(values_of(y), gradients_of(model->all));
    return join_values(all,
                       join_values(values_of(neap_grad(pair[0])), values_of(neap_grad(pair[1]))));
}

TEST(calls, a_decoder_stepped_in_a_loop_matches_one_call_in_outputs_and_gradients) {
    for (enum cell cell = 0; cell < CELLS; cell++) {
        struct translator model = make_translator(ctx, cell, false);
        struct values whole = outputs_and_gradients(&model);
        model.stepped = true;
        expect_close(HERE, outputs_and_gradients(&model), whole, 1e-5, 1e-6);
    }
}

/* Feeds each output back in, until their sum reaches a limit. */
static neap_tensor run_until_limit(const neap_tensor *inputs, void *layer) {
    neap_recurrent_state state = {0};
    neap_tensor y = inputs[0], total = neap_scalar_like(y, 0);
    double so_far = 0;
    while (neap_item(total, &so_far) == NEAP_OK && so_far < 3) {
        y = neap_recur_step(layer, y, &state);
        total = neap_add(total, neap_sum(neap_exp(y)));
    }
    return total;
}

TEST(calls, gradients_pass_through_a_loop_whose_length_depends_on_the_data) {
    neap_layer *lstm = neap_lstm(neap_root(ctx), "lstm", 1, 1);
    neap_tensor x = TENSOR(ctx, NEAP_F32, S(1, 1), 0.5);
    neap_check_report report = {.size = sizeof report};
    cr_expect_eq(neap_check_gradients(ctx, run_until_limit, &x, 1, .user = lstm, .model = lstm,
                                      .report = &report),
                 NEAP_CHECK_PASSED, "%s", report.text);
}

static void expect_a_gradient(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    cr_expect_gt(largest_magnitude(values_of(neap_grad(weight))), 0, "%s", name);
}

TEST(calls, every_parameter_of_an_encoder_and_decoder_has_a_gradient_and_changes) {
    for (enum cell cell = 0; cell < CELLS; cell++) {
        struct translator model = make_translator(ctx, cell, false);
        neap_optim *sgd = neap_sgd(model.all, .lr = 1);
        struct values before = weights_of(model.all);
        for (uint64_t step = 0; step < 3; step++) {
            neap_tensor pair[2];
            make_pair(ctx, step, pair);
            neap_backward(weighted_sum(translate(&model, pair)));
            neap_visit(model.all, expect_a_gradient, NULL);
            neap_update(sgd);
        }
        struct values after = weights_of(model.all);
        int64_t changed = 0;
        for (int64_t i = 0; i < after.count; i++)
            changed += after.at[i] != before.at[i];
        cr_expect_eq(changed, after.count);
    }
}

static struct values run_in_layout(bool time_first, bool training) {
    neap_ctx *ctx = OPEN(.guard_memory = true);
    neap_set_training(ctx, training);
    neap_layer *gru = neap_gru(neap_root(ctx), "gru", 2, 3, .layers = 2, .bidirectional = true,
                               .dropout = 0.5, .segment_steps = 2, .time_first = time_first);
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, S(2, 3, 2), 1));
    neap_tensor y = neap_recur(gru, neap_transpose(x, 0, time_first), NEAP_NONE, NULL);
    y = neap_transpose(y, 0, time_first);
    neap_backward(weighted_sum(y));
    struct values all = join_values(values_of(y), values_of(neap_grad(x)));
    close_context(ctx);
    return all;
}

TEST(calls, both_layouts_have_the_same_bits_and_drop_out_only_in_training) {
    struct values training = run_in_layout(false, true), evaluating = run_in_layout(false, false);
    EXPECT_SAME_BITS(run_in_layout(true, true), training);
    EXPECT_SAME_BITS(run_in_layout(true, false), evaluating);
    cr_expect_not(same_bits(training, evaluating));
}

TEST(calls, dropout_comes_between_the_layers_and_not_after_the_last) {
    neap_layer *lstm = neap_lstm(neap_root(ctx), "lstm", 2, 3, .layers = 2, .dropout = 1);
    neap_tensor y = neap_call(lstm, noise(ctx, NEAP_F32, S(2, 3, 2), 1));
    EXPECT_CLOSE(neap_slice(y, 0, 0, 1), neap_slice(y, 0, 1, 2), 1e-7);
    cr_expect_gt(moments_of(values_of(neap_abs(y))).low, 0);
}

TEST(calls, without_sequences_the_output_is_the_top_layers_final_h) {
    neap_layer *lstm = neap_lstm(neap_root(ctx), "lstm", 2, 3, .layers = 2, .bidirectional = true,
                                 .sequences = false);
    neap_recurrent_state state = {0};
    neap_tensor y = neap_recur(lstm, noise(ctx, NEAP_F32, S(5, 4, 2), 1), NEAP_NONE, &state);
    EXPECT_SHAPE(y, 5, 6);
    EXPECT_SHAPE(state.c, 4, 5, 3);
    EXPECT_CLOSE(y, neap_transpose(neap_slice(state.h, 0, 2, 4), 0, 1), 0);
}

TEST(calls, a_stateful_layer_carries_on_where_it_stopped_until_it_is_reset) {
    for (enum cell cell = 0; cell < CELLS; cell++) {
        neap_layer *layer = CELL(cell, neap_root(ctx), 2, 3, .layers = 2, .stateful_batch = 2);
        neap_tensor x = noise(ctx, NEAP_F32, S(2, 5, 2), 1), whole = neap_call(layer, x);
        neap_reset_recurrent(neap_root(ctx));
        neap_tensor early = neap_call(layer, neap_slice(x, 1, 0, 3));
        neap_backward(neap_sum(early));
        neap_tensor late = neap_call(layer, neap_slice(x, 1, 3, 5));
        neap_backward(neap_sum(late));
        EXPECT_CLOSE(neap_concatenate((neap_tensor[]){early, late}, 2, 1), whole, 1e-6);
        EXPECT_CLOSE(neap_slice(neap_weight(layer, "state_h"), 0, 1, 2), neap_slice(whole, 1, 4, 5),
                     1e-6);
    }
}

TEST(calls, frozen_weights_get_no_gradient_and_the_others_the_same_bits) {
    neap_layer *gru = neap_gru(neap_root(ctx), "gru", 2, 3);
    neap_tensor x = noise(ctx, NEAP_F32, S(2, 3, 2), 1), bias = neap_weight(gru, "bias_ih_l0");
    neap_backward(weighted_sum(neap_call(gru, x)));
    struct values expected = values_of(neap_grad(bias));
    neap_zero_grads(gru);
    neap_freeze(gru);
    neap_set_trainable(bias, true);
    neap_backward(weighted_sum(neap_call(gru, x)));
    EXPECT_SAME_BITS(values_of(neap_grad(bias)), expected);
    cr_expect_eq(largest_magnitude(values_of(neap_grad(neap_weight(gru, "weight_hh_l0")))), 0);
}

TEST(calls, a_stateless_call_returns_the_carried_state_and_leaves_the_layers_alone) {
    neap_layer *gru = neap_gru(neap_root(ctx), "gru", 2, 3, .stateful_batch = 2);
    neap_tensor x = noise(ctx, NEAP_F32, S(2, 3, 2), 1), own = neap_weight(gru, "state_h"), next;
    neap_tensor y = neap_call_stateless(gru, x, .new_state = &next, .state_count = 1);
    cr_expect_eq(largest_magnitude(values_of(own)), 0);
    EXPECT_CLOSE(y, neap_call(gru, x), 0);
    EXPECT_CLOSE(next, own, 0);
}
