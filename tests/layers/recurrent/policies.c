/* LSTM and GRU under each policy: alone, where time is replayed in segments, and as branches. */
#include "tests/layers/recurrent/models.h"

static const neap_policy replaying[] = {NEAP_POLICY_RECOMPUTE, NEAP_POLICY_REVERSE};

static struct values run_alone(enum cell cell, neap_policy policy, bool padded) {
    neap_ctx *ctx = OPEN(.guard_memory = true);
    neap_layer *layer = CELL(cell, neap_root(ctx), 2, 3, .layers = 2, .bidirectional = true,
                             .dropout = 0.25, .segment_steps = 3);
    neap_set_policy(layer, policy);
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, S(2, 7, 2), 1));
    neap_recurrent_state first = noisy_state(ctx, cell, S(4, 2, 3)), last = first;
    neap_tensor y = neap_recur(layer, x, padded ? VECTOR(ctx, NEAP_I32, 7, 4) : NEAP_NONE, &last);
    neap_backward(neap_add(weighted_sum(y), weighted_sum(cell == LSTM ? last.c : last.h)));
    struct values all = join_values(values_of(y), gradients_of(layer));
    all = join_values(all, join_values(values_of(neap_grad(x)), values_of(neap_grad(first.h))));
    close_context(ctx);
    return all;
}

TEST(policies, replayed_segments_give_the_stored_bits) {
    for (int trial = 0; trial < 2 * CELLS; trial++)
        EXPECT_SAME_BITS(run_alone(trial % CELLS, NEAP_POLICY_RECOMPUTE, trial >= CELLS),
                         run_alone(trial % CELLS, NEAP_POLICY_STORE, trial >= CELLS));
}

static int64_t forward_peak(neap_layer *layer, neap_policy policy, neap_tensor x) {
    neap_scope scope = neap_scope_open(x.ctx);
    neap_set_policy(layer, policy);
    int64_t before = neap_live_bytes(x.ctx, NEAP_MEMORY_WORKING);
    neap_reset_peaks(x.ctx);
    neap_call(layer, x);
    int64_t peak = neap_peak_bytes(x.ctx, NEAP_MEMORY_ACTIVATIONS) - before;
    neap_scope_close(scope);
    return peak;
}

TEST(policies, a_replayed_final_state_never_holds_as_much_as_the_output_sequence) {
    enum { STEPS = 512, HIDDEN = 16 };
    const int64_t sequence_bytes = (int64_t)sizeof(float) * STEPS * HIDDEN;
    neap_layer *lstm =
        neap_lstm(neap_root(ctx), "lstm", 1, HIDDEN, .sequences = false, .segment_steps = 32);
    neap_tensor x = noise(ctx, NEAP_F32, S(1, STEPS, 1), 1);
    cr_expect_lt(forward_peak(lstm, NEAP_POLICY_RECOMPUTE, x), sequence_bytes);
    cr_expect_gt(forward_peak(lstm, NEAP_POLICY_INHERIT, x), 5 * sequence_bytes);
}

static neap_layer *make_stack(neap_ctx *ctx) {
    neap_layer *stack = neap_reversible(neap_root(ctx), "stack");
    neap_layer *block = neap_coupling(stack, NULL);
    neap_lstm(block, "f", 4, 2, .bidirectional = true, .segment_steps = 2);
    neap_gru(block, "g", 4, 4, .layers = 2, .dropout = 0.25);
    block = neap_coupling(stack, NULL);
    neap_gru(block, "f", 4, 4, .stateful_batch = 2, .segment_steps = 2);
    neap_lstm(block, "g", 4, 4, .stateful_batch = 2);
    return stack;
}

/* The second round starts from carried state, and has lengths. */
static struct values run_stack(neap_policy policy) {
    neap_ctx *ctx = OPEN(.guard_memory = true);
    neap_layer *stack = make_stack(ctx);
    neap_set_policy(stack, policy);
    neap_tensor y, inputs[] = {neap_variable(noise(ctx, NEAP_F32, S(2, 3, 4), 1)),
                               VECTOR(ctx, NEAP_I32, 3, 2)};
    for (int round = 0; round < 2; round++) {
        neap_call_many(stack, inputs, 1 + round, &y, 1);
        neap_backward(weighted_sum(y));
    }
    struct values all = join_values(values_of(y), values_of(neap_grad(inputs[0])));
    all = join_values(all, join_values(gradients_of(stack), weights_of(stack)));
    close_context(ctx);
    return all;
}

TEST(policies, branches_of_reversible_blocks_have_the_same_bits_under_every_policy) {
    struct values stored = run_stack(NEAP_POLICY_STORE);
    for (int i = 0; i < LENGTH(replaying); i++)
        EXPECT_SAME_BITS(run_stack(replaying[i]), stored);
}

TEST(policies, a_stateful_branch_cannot_replay_an_earlier_call) {
    neap_layer *stack = make_stack(ctx);
    neap_tensor y = neap_call(stack, neap_call(stack, noise(ctx, NEAP_F32, S(2, 3, 4), 1)));
    EXPECT_REFUSED(neap_backward(neap_sum(y)), REPLAY, "stack/1/g", "only its latest call");
}

static neap_tensor final_cell_loss(void *lstm) {
    neap_recurrent_state state = {0};
    neap_recur(lstm, neap_ones(neap_layer_context(lstm), NEAP_F32, S(64, 4096, 1)), NEAP_NONE,
               &state);
    return neap_sum(state.c);
}

TEST(policies, a_plan_replays_segments_only_if_the_budget_needs_it) {
    neap_ctx *dry = OPEN(.dry = true);
    neap_layer *lstm = neap_lstm(neap_root(dry), "lstm", 1, 64, .sequences = false);
    neap_optim *sgd = neap_sgd(lstm);
    neap_set_policy(lstm, NEAP_POLICY_AUTO);
    for (int is_tight = 0; is_tight < 2; is_tight++) {
        const neap_plan *plan = neap_plan_step(sgd, final_cell_loss, lstm,
                                               .budget = is_tight ? NEAP_MIB(100) : NEAP_GIB(2));
        cr_assert(plan && plan->fits, "%s", neap_message(dry));
        cr_expect_eq(neap_planned_policy(lstm),
                     is_tight ? NEAP_POLICY_RECOMPUTE : NEAP_POLICY_STORE);
    }
    close_context(dry);
}
