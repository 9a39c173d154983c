/* When the back end uses cuDNN's RNN calls. The op table and tests/recurrent/ check the values. */
#include "tests/backends/cuda/emulated.h"
#include "tests/layers/recurrent/models.h"

static void assign_noise(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    neap_assign(weight, noise(weight.ctx, NEAP_F32, neap_shape_of(weight), 2));
}

/* Runs forward and backward, and returns the output and the gradients. */
static struct values run_lstm(neap_ctx *ctx, neap_tensor lengths) {
    neap_scope scope = neap_scope_open(ctx);
    neap_layer *lstm = neap_child_count(neap_root(ctx)) ? neap_child_at(neap_root(ctx), 0)
                                                        : CELL(LSTM, neap_root(ctx), 2, 3);
    neap_visit(lstm, assign_noise, NULL);
    neap_zero_grads(lstm);
    neap_tensor y = neap_recur(lstm, noise(ctx, NEAP_F32, S(2, 4, 2), 1), lengths, NULL);
    neap_backward(neap_sum(y));
    struct values all = {0};
    if (neap_synchronize(ctx) == NEAP_OK)
        all = join_values(values_of(y), gradients_of(lstm));
    neap_scope_close(scope);
    return all;
}

TEST(recurrent, cudnn_runs_unless_there_are_lengths_or_it_declines) {
    require_emulated_cudnn(ctx);
    int64_t before = read_counts().recurrent_calls;
    struct values expected = run_lstm(ctx, NEAP_NONE);
    cr_expect_eq(read_counts().recurrent_calls, before + 3);
    expect_close(HERE, run_lstm(ctx, VECTOR(ctx, NEAP_I32, 4, 4)), expected, 1e-5, 1e-6);
    static const char *const declining[] = {"no_rnn", "greedy_rnn"};
    for (int i = 0; i < LENGTH(declining); i++) {
        set_emulator("CUDNN", declining[i]);
        neap_ctx *other = OPEN(.guard_memory = true);
        expect_close(HERE, run_lstm(other, NEAP_NONE), expected, 1e-5, 1e-6);
        close_context(other);
    }
    cr_expect_eq(read_counts().recurrent_calls, before + 3);
}

TEST(recurrent, cudnn_runs_each_step_of_a_loop_and_each_replayed_segment) {
    require_emulated_cudnn(ctx);
    enum { FORWARD_AND_BACKWARD = 3, ENCODER_LAYERS = 2, DECODER_STEPS = 2 * 5 };
    struct translator model = make_translator(ctx, GRU, true);
    neap_set_policy(model.encoder, NEAP_POLICY_RECOMPUTE);
    neap_tensor pair[2];
    make_pair(ctx, 1, pair);
    int64_t before = read_counts().recurrent_calls;
    neap_backward(neap_sum(translate(&model, pair)));
    neap_synchronize(ctx);
    cr_expect_eq(read_counts().recurrent_calls - before,
                 FORWARD_AND_BACKWARD * (ENCODER_LAYERS + DECODER_STEPS) + ENCODER_LAYERS);
}

TEST(recurrent, tf32_is_used_only_when_it_is_asked_for) {
    require_emulated_cudnn(ctx);
    neap_ctx *rounding = OPEN(.precision = NEAP_PRECISION_TF32);
    cr_expect_not(same_bits(run_lstm(rounding, NEAP_NONE), run_lstm(ctx, NEAP_NONE)));
    close_context(rounding);
}

TEST(recurrent, each_failure_of_cudnn_is_reported_and_can_be_recovered_from) {
    require_emulated_cudnn(ctx);
    static const char *const calls[] = {"cudnnCreate",
                                        "cudnnGetRNNTempSpaceSizes",
                                        "cudnnGetRNNWeightSpaceSize",
                                        "cudnnGetRNNWeightParams",
                                        "cudnnRNNForward",
                                        "cudnnRNNBackwardData_v8",
                                        "cudnnRNNBackwardWeights_v8"};
    struct values expected = run_lstm(ctx, NEAP_NONE);
    for (int i = 0; i < LENGTH(calls); i++) {
        neap_ctx *fresh = OPEN(.guard_memory = true);
        set_emulator("FAIL", calls[i]);
        run_lstm(fresh, NEAP_NONE);
        set_emulator("FAIL", "");
        EXPECT_ERROR(fresh, NEAP_ERROR_DEVICE, text("%s failed", calls[i]));
        EXPECT_SAME_BITS(run_lstm(fresh, NEAP_NONE), expected);
        close_context(fresh);
    }
}
