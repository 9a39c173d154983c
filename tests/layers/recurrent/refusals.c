/* What LSTM and GRU refuse, and how they say so. */
#include "tests/layers/recurrent/models.h"

TEST(refusals, senseless_options_are_refused_and_leave_the_name_free) {
    neap_layer *root = neap_root(ctx);
    EXPECT_REFUSED(neap_lstm(root, "a", 2, 0), ARGUMENT, "a: the hidden width");
    EXPECT_REFUSED(neap_lstm(root, "a", 2, INT64_MAX), ARGUMENT, "below 2^31");
    EXPECT_REFUSED(neap_lstm(root, "a", 2, 3, .layers = 0), ARGUMENT, "from 1 to 64, got 0");
    EXPECT_REFUSED(neap_lstm(root, "a", 2, 3, .dropout = 0.5), ARGUMENT, "between layers");
    EXPECT_REFUSED(neap_lstm(root, "a", 2, 3, .layers = 2, .dropout = NAN), ARGUMENT, "0 to 1");
    EXPECT_REFUSED(neap_lstm(root, "a", 2, 3, .segment_steps = 0), ARGUMENT, "segment_steps");
    EXPECT_REFUSED(neap_lstm(root, "a", 2, 3, .stateful_batch = -1), ARGUMENT, "stateful_batch");
    EXPECT_REFUSED(neap_gru(root, "a", 2, 3, .forget_bias = 1), ARGUMENT, "for an lstm");
    cr_expect_not_null(neap_gru(root, "a", 2, 3));
}

TEST(refusals, a_layer_names_itself_and_the_shape_that_it_wants) {
    neap_layer *root = neap_root(ctx), *gru = neap_gru(root, "g", 2, 3, .bidirectional = true);
    neap_layer *lstm = neap_lstm(root, "l", 2, 3, .time_first = true, .stateful_batch = 4);
    neap_tensor x = neap_zeros(ctx, NEAP_F32, S(4, 5, 2)), row = neap_zeros(ctx, NEAP_F32, S(4, 2));
    neap_recurrent_state state = {.h = neap_zeros(ctx, NEAP_F32, S(1, 4, 3))};
    EXPECT_REFUSED(neap_call(gru, row), SHAPE, "g: gru wants [batch, steps, 2], got [4, 2]");
    EXPECT_REFUSED(neap_call(gru, neap_transpose(x, 1, 2)), SHAPE, "steps, 2], got [4, 2, 5]");
    EXPECT_REFUSED(neap_call(gru, neap_cast(x, NEAP_F64)), DTYPE, "f64 and f32");
    EXPECT_REFUSED(neap_recur(gru, x, NEAP_NONE, &state), SHAPE, "h of shape [2, 4, 3]");
    state = noisy_state(ctx, LSTM, S(2, 4, 3));
    EXPECT_REFUSED(neap_recur(gru, x, NEAP_NONE, &state), ARGUMENT, "has no c");
    EXPECT_REFUSED(neap_recur_step(gru, row, NULL), ARGUMENT, "bidirectional");
    EXPECT_REFUSED(neap_recur_step(lstm, x, NULL), SHAPE, "one step [batch, 2], got [4, 5, 2]");
    EXPECT_REFUSED(neap_call(lstm, x), SHAPE, "l: lstm carries", "of 4, but got one of 5");
    EXPECT_REFUSED(neap_recur(neap_linear(root, "n", 2, 3), x, NEAP_NONE, NULL), ARGUMENT,
                   "n: recur wants an lstm or a gru");
    EXPECT_REFUSED(neap_recur(NULL, x, NEAP_NONE, NULL), ARGUMENT, "NULL");
    EXPECT_REFUSED(neap_recur(gru, NEAP_NONE, NEAP_NONE, NULL), HANDLE, "NEAP_NONE");
}

TEST(refusals, lengths_must_fit_the_batch_and_the_steps) {
    neap_layer *gru = neap_gru(neap_root(ctx), "g", 1, 2);
    neap_tensor x = neap_zeros(ctx, NEAP_F32, S(2, 3, 1));
    EXPECT_REFUSED(neap_recur(gru, x, VECTOR(ctx, NEAP_I32, 1, 4), NULL), INDEX,
                   "g: gru wants lengths from 0 to the 3 steps, got 4");
    EXPECT_REFUSED(neap_recur(gru, x, VECTOR(ctx, NEAP_I64, -1, 3), NULL), INDEX, "got -1");
    EXPECT_REFUSED(neap_recur(gru, x, VECTOR(ctx, NEAP_I32, 1), NULL), SHAPE, "[2], got [1]");
    EXPECT_REFUSED(neap_recur(gru, x, VECTOR(ctx, NEAP_F32, 1, 2), NULL), DTYPE, "lengths");
    EXPECT_REFUSED(neap_recur(gru, x, VECTOR(ctx, NEAP_BOOL, 1, 1), NULL), SHAPE, "[2, 3]");
}

TEST(refusals, the_ops_check_their_weights) {
    neap_tensor x = neap_zeros(ctx, NEAP_F32, S(1, 1, 2)), bias = neap_zeros(ctx, NEAP_F32, S(3));
    neap_recurrent_weights weights = {.input = neap_zeros(ctx, NEAP_F32, S(3, 2)),
                                      .recurrent = neap_zeros(ctx, NEAP_F32, S(3, 1))};
    EXPECT_REFUSED(neap_apply_lstm(x, weights, NULL), SHAPE, "[4 * hidden, in]",
                   "[3, 2] and [3, 1]");
    EXPECT_REFUSED(neap_apply_gru(x, weights, NULL, .segment_steps = 0), ARGUMENT, "at least 1");
    weights.input_bias = bias;
    EXPECT_REFUSED(neap_apply_gru(x, weights, NULL), ARGUMENT, "both biases or neither");
    weights.recurrent_bias = neap_slice(bias, 0, 0, 2);
    EXPECT_REFUSED(neap_apply_gru(x, weights, NULL), SHAPE, "a bias of shape [3]");
}
