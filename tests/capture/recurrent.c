/* Recurrent layers inside captures. On the emulator, the counts show what did the work. */
#include "tests/capture/twins.h"

#include "tests/backends/cuda/emulated.h"

/* Each replay is one launch of a graph, which makes as many of cuDNN's calls as a plain run. */
static void expect_replays(struct twins *twins, bool trains) {
    neap_status (*run)(const char *, struct twins *, int) = trains ? step_both : forward_both;
    struct emulator_counts counts[3] = {0};
    for (int i = 0; i < LENGTH(counts); i++) {
        if (i > 0)
            cr_expect_eq(run(HERE, twins, i), NEAP_OK);
        if (is_emulated())
            counts[i] = read_counts();
    }
    EXPECT_CALLS(trains ? twins->step : twins->forward, 1, 2);
    if (!is_emulated())
        return;
    int64_t without_graphs = counts[1].recurrent_calls - counts[0].recurrent_calls;
    cr_expect(without_graphs > 0 || !has_cudnn(twins->plain.ctx));
    cr_expect_eq(counts[2].recurrent_calls - counts[1].recurrent_calls, 2 * without_graphs);
    cr_expect_eq(counts[2].graphs - counts[0].graphs, 1);
    cr_expect_eq(counts[2].graph_launches - counts[0].graph_launches, 2);
}

static void build_lstm_of_64(struct twin *twin) {
    neap_lstm(twin->net, "lstm", 1, 64);
    twin->shape = NEAP_SHAPE(10, 20, 1);
}

TEST(captured_recurrent, an_lstm_of_64_gives_the_same_bits_forward_and_in_training) {
    struct twins *twins = open_twins(build_lstm_of_64, 0);
    expect_replays(twins, false);
    expect_replays(twins, true);
    close_twins(twins);
}

static neap_tensor stepped(const struct twin *twin, const neap_tensor *batch) {
    enum { STEPS = 3 };
    neap_recurrent_state state = {0};
    neap_tensor outputs[STEPS];
    for (int t = 0; t < STEPS; t++) {
        neap_tensor x = neap_reshape(neap_slice(batch[0], 1, t, t + 1), NEAP_SHAPE(2, 3));
        outputs[t] = neap_recur_step(neap_child(twin->net, "cell"), x, &state);
        outputs[t] = neap_reshape(outputs[t], NEAP_SHAPE(2, 1, 5));
    }
    return neap_concatenate(outputs, STEPS, 1);
}

static void build_decoder(struct twin *twin) {
    (twin->variant ? neap_gru_with : neap_lstm_with)(twin->net, "cell", 3, 5, NULL);
    twin->shape = NEAP_SHAPE(2, 3, 3);
    twin->optim = neap_sgd(twin->net, .lr = 1); /* so that the weights show the gradients */
}

static void build_stepped_decoder(struct twin *twin) {
    build_decoder(twin);
    twin->output = stepped;
}

TEST(captured_recurrent, a_captured_loop_matches_the_plain_loop_and_one_whole_call) {
    for (int is_gru = 0; is_gru < 2; is_gru++) {
        struct twins *looped = open_twins(build_stepped_decoder, is_gru);
        struct twins *whole = open_twins(build_decoder, is_gru);
        expect_replays(looped, false);
        expect_replays(looped, true);
        whole->batches = 3;
        STEP_BOTH(whole, 3);
        expect_close(HERE, weights_of(looped->captured.net), weights_of(whole->plain.net), 0, 1e-6);

        neap_tensor x = noise(looped->captured.ctx, NEAP_F32, looped->captured.shape, 9), y;
        neap_replay(looped->forward, (neap_tensor[]){x, NEAP_NONE}, 2, &y, 1);
        EXPECT_CALLS(looped->forward, 1, 3);
        EXPECT_CLOSE(y, neap_call(looped->captured.net, x), 1e-6);
        close_twins(looped);
        close_twins(whole);
    }
}

static void fetch_with_lengths(const struct twin *twin, uint64_t seed, neap_tensor *batch) {
    batch[0] = noise(twin->ctx, NEAP_F32, twin->shape, seed);
    batch[1] = VECTOR(twin->ctx, NEAP_I32, (double)(seed % 4), 3 - (double)(seed % 3));
}

static void build_padded(struct twin *twin) {
    neap_gru(twin->net, "cell", 3, 2, .layers = 2, .dropout = 0.3, .bidirectional = true);
    twin->shape = NEAP_SHAPE(2, 3, 3);
    twin->fetch = fetch_with_lengths;
}

TEST(captured_recurrent, new_lengths_replay_and_a_new_number_of_steps_records_again) {
    struct twins *twins = open_twins(build_padded, 0);
    STEP_BOTH(twins, 3);
    FOR_BOTH (twin, twins)
        twin->shape.dims[1] = 4;
    STEP_BOTH(twins, 1);
    EXPECT_CALLS(twins->step, 2, 2);
    close_twins(twins);
}

static void build_stateful_branch(struct twin *twin) {
    neap_layer *block = neap_coupling(neap_reversible(twin->net, "body"), NULL);
    neap_lstm(block, "f", 3, 3, .segment_steps = 2);
    neap_gru(block, "g", 3, 3);
    neap_lstm(twin->net, "last", 3, 2, .stateful_batch = 2, .segment_steps = 2);
    neap_set_policy(twin->net, NEAP_POLICY_REVERSE);
    twin->shape = NEAP_SHAPE(2, 3, 3);
}

TEST(captured_recurrent, carried_state_advances_and_resets_behind_a_reversed_stack) {
    struct twins *twins = open_twins(build_stateful_branch, 0);
    STEP_BOTH(twins, 2);
    FOR_BOTH (twin, twins)
        neap_reset_recurrent(twin->net);
    STEP_BOTH(twins, 1);
    FORWARD_BOTH(twins, 2);
    EXPECT_CALLS(twins->step, 1, 2);
    EXPECT_CALLS(twins->forward, 1, 1);
    close_twins(twins);
}
