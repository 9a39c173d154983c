/* What LSTM and GRU compute, on cases whose answers are known. */
#include "tests/layers/recurrent/models.h"

#define ZEROS                                                           \
    .input_init = NEAP_CONSTANT(0), .recurrent_init = NEAP_CONSTANT(0), \
    .bias_init = NEAP_CONSTANT(0)

TEST(values, an_lstms_gates_are_input_forget_candidate_and_output) {
    neap_layer *lstm = neap_lstm(neap_root(ctx), "lstm", 1, 1, ZEROS);
    neap_assign(neap_weight(lstm, "bias_ih_l0"), VECTOR(ctx, NEAP_F32, 1, 2, 3, 4));
    neap_recurrent_state state = {.c = neap_ones(ctx, NEAP_F32, S(1, 1, 1))};
    EXPECT_NEAR(neap_recur_step(lstm, neap_ones(ctx, NEAP_F32, S(1, 1)), &state), 3e-7, 0.9063001);
    EXPECT_NEAR(state.h, 3e-7, 0.9063001);
    EXPECT_NEAR(state.c, 3e-7, 1.6082404);
}

TEST(values, a_grus_recurrent_bias_is_inside_the_reset_product) {
    neap_layer *gru = neap_gru(neap_root(ctx), "gru", 1, 1, ZEROS);
    neap_assign(neap_weight(gru, "weight_hh_l0"), TENSOR(ctx, NEAP_F32, S(3, 1), 0, 0, 1));
    neap_assign(neap_weight(gru, "bias_hh_l0"), VECTOR(ctx, NEAP_F32, 0, 0, 1));
    neap_recurrent_state state = {.h = neap_ones(ctx, NEAP_F32, S(1, 1, 1))};
    EXPECT_NEAR(neap_recur_step(gru, neap_ones(ctx, NEAP_F32, S(1, 1)), &state), 3e-7, 0.8807971);
    cr_expect(neap_is_none(state.c));
}

static struct values row_of(neap_tensor x, int axis, int row) {
    return values_of(neap_slice(x, axis, row, row + 1));
}

static void expect_passed_through(neap_tensor first, neap_tensor last, int row) {
    neap_tensor weights = noise(first.ctx, NEAP_F32, neap_shape_of(first), 13);
    EXPECT_SAME_BITS(row_of(last, 1, row), row_of(first, 1, row));
    EXPECT_SAME_BITS(row_of(neap_grad(first), 1, row), row_of(weights, 1, row));
}

TEST(values, an_empty_row_gives_zeros_and_passes_the_state_and_its_gradient_through) {
    for (int trial = 0; trial < 2 * CELLS; trial++) {
        enum cell cell = trial % CELLS;
        int empty_rows = trial < CELLS ? 1 : 3;
        neap_layer *layer = CELL(cell, neap_root(ctx), 2, 3, .bidirectional = true);
        neap_tensor x = neap_variable(noise(ctx, NEAP_F32, S(3, 3, 2), 1));
        neap_tensor lengths =
            empty_rows == 1 ? VECTOR(ctx, NEAP_I64, 0, 3, 2) : VECTOR(ctx, NEAP_U8, 0, 0, 0);
        neap_recurrent_state first = noisy_state(ctx, cell, S(2, 3, 3)), last = first;
        neap_tensor y = neap_recur(layer, x, lengths, &last);
        neap_tensor loss = neap_add(weighted_sum(y), weighted_sum(last.h));
        neap_backward(cell == LSTM ? neap_add(loss, weighted_sum(last.c)) : loss);
        for (int row = 0; row < empty_rows; row++) {
            cr_expect_eq(largest_magnitude(row_of(y, 0, row)), 0);
            cr_expect_eq(largest_magnitude(row_of(neap_grad(x), 0, row)), 0);
            expect_passed_through(first.h, last.h, row);
            if (cell == LSTM)
                expect_passed_through(first.c, last.c, row);
        }
        cr_expect_eq(largest_magnitude(gradients_of(layer)) == 0, empty_rows == 3);
    }
}

static void expect_rows_as_if_alone(neap_ctx *ctx, enum cell cell, double padding) {
    static const int64_t lengths[] = {6, 5, 3};
    neap_layer *layer =
        CELL(cell, neap_root(ctx), 2, 3, .layers = 2, .bidirectional = true, .segment_steps = 4);
    neap_tensor x = noise(ctx, NEAP_F32, S(3, 6, 2), 1);
    for (int row = 0; row < 3; row++)
        neap_assign(neap_slice(neap_slice(x, 0, row, row + 1), 1, lengths[row], NEAP_TO_END),
                    neap_scalar_like(x, padding));
    neap_recurrent_state together = {0};
    neap_tensor y = neap_recur(layer, x, neap_from_array(ctx, NEAP_I64, S(3), lengths), &together);
    neap_backward(neap_add(neap_sum(y), neap_sum(together.h)));
    struct values gradients = gradients_of(layer);
    neap_zero_grads(layer);
    for (int row = 0; row < 3; row++) {
        neap_recurrent_state alone = {0};
        neap_tensor own = neap_slice(neap_slice(x, 0, row, row + 1), 1, 0, lengths[row]);
        own = neap_recur(layer, own, NEAP_NONE, &alone);
        neap_tensor padded = neap_slice(y, 0, row, row + 1);
        EXPECT_CLOSE(neap_slice(padded, 1, 0, lengths[row]), own, 1e-6);
        EXPECT_VALUES(neap_sum(neap_abs(neap_slice(padded, 1, lengths[row], NEAP_TO_END))), 0);
        EXPECT_CLOSE(neap_slice(together.h, 1, row, row + 1), alone.h, 1e-6);
        neap_backward(neap_add(neap_sum(own), neap_sum(alone.h)));
    }
    expect_close(HERE, gradients, gradients_of(layer), 1e-5, 1e-5);
}

TEST(values, each_padded_row_equals_that_sequence_alone) {
    for (enum cell cell = 0; cell < CELLS; cell++) {
        expect_rows_as_if_alone(ctx, cell, 1e6);
        expect_rows_as_if_alone(ctx, cell, NAN);
    }
}

TEST(values, a_mask_skips_steps_anywhere) {
    neap_layer *lstm =
        neap_lstm(neap_root(ctx), "lstm", 2, 3, .bidirectional = true, .sequences = false);
    neap_tensor y, inputs[] = {noise(ctx, NEAP_F32, S(1, 5, 2), 1),
                               TENSOR(ctx, NEAP_BOOL, S(1, 5), 0, 1, 0, 1, 0)};
    neap_call_many(lstm, inputs, 2, &y, 1);
    EXPECT_CLOSE(y, neap_call(lstm, neap_slice_step(inputs[0], 1, 1, NEAP_TO_END, 2)), 1e-6);
}

TEST(values, saturated_gates_stay_finite_and_nan_is_not_hidden) {
    for (enum cell cell = 0; cell < CELLS; cell++) {
        neap_layer *layer = CELL(cell, neap_root(ctx), 1, 3);
        neap_tensor y = neap_call(layer, TENSOR(ctx, NEAP_F32, S(1, 3, 1), 1e30, -1e30, 200));
        neap_backward(neap_sum(y));
        cr_expect_leq(largest_magnitude(values_of(y)), 1);
        cr_expect(isfinite(value_of(neap_sum(neap_grad(neap_weight(layer, "weight_hh_l0"))))));
        y = neap_call(layer, TENSOR(ctx, NEAP_F32, S(1, 2, 1), NAN, 0));
        EXPECT_VALUES(y, NAN, NAN, NAN, NAN, NAN, NAN);
    }
}

TEST(values, a_stack_with_lengths_and_dropout_passes_finite_differences) {
    neap_ctx *reference = OPEN_ON("reference", .guard_memory = true);
    for (enum cell cell = 0; cell < CELLS; cell++) {
        neap_layer *layer = CELL(cell, neap_root(reference), 2, 2, .layers = 2, .dropout = 0.3,
                                 .bidirectional = true, .bias = cell == LSTM, .segment_steps = 2);
        neap_tensor inputs[] = {noise(reference, NEAP_F32, S(2, 3, 2), 1),
                                VECTOR(reference, NEAP_I32, 2, 3)};
        neap_check_report report = {.size = sizeof report};
        cr_expect_eq(neap_check_gradients(reference, layer, inputs, 2, .report = &report),
                     NEAP_CHECK_PASSED, "%s", report.text);
    }
    close_context(reference);
}

TEST(values, weights_have_pytorchs_names_and_can_start_as_in_keras) {
    neap_layer *lstm = neap_lstm(neap_root(ctx), "lstm", 5, 2, .layers = 2, .bidirectional = true,
                                 .recurrent_init = NEAP_ORTHOGONAL(1),
                                 .bias_init = NEAP_CONSTANT(0), .forget_bias = 1);
    EXPECT_SHAPE(neap_weight(lstm, "weight_ih_l0_reverse"), 8, 5);
    EXPECT_SHAPE(neap_weight(lstm, "weight_ih_l1"), 8, 4);
    EXPECT_VALUES(neap_weight(lstm, "bias_ih_l1_reverse"), 0, 0, 1, 1, 0, 0, 0, 0);
    EXPECT_VALUES(neap_weight(lstm, "bias_hh_l1"), 0, 0, 0, 0, 0, 0, 0, 0);
    neap_tensor weight = neap_weight(lstm, "weight_hh_l0");
    EXPECT_NEAR(neap_matmul(neap_transpose(weight, 0, 1), weight), 1e-6, 1, 0, 0, 1);

    neap_layer *gru = neap_gru(neap_root(ctx), "gru", 3, 16, .bias = false);
    cr_expect_eq(neap_parameter_count(gru), (int64_t)48 * (3 + 16));
    double largest = largest_magnitude(values_of(neap_weight(gru, "weight_ih_l0")));
    cr_expect(largest > 0.23 && largest <= 0.25, "%g is not 1 / sqrt(hidden)", largest);
}
