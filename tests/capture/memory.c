/* A replay uses the addresses of its recording, yet holds none of them between calls. */
#include "tests/capture/twins.h"

static void squash(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = neap_tanh(neap_mul(neap_exp(inputs[0]), neap_neg(inputs[0])));
}

static neap_tensor squashed(neap_tensor x) {
    neap_scope scope = neap_scope_open(x.ctx);
    squash(&x, &x, NULL);
    return neap_scope_return(scope, x);
}

TEST(captured_memory, tensors_made_between_replays_survive_them_without_a_new_recording) {
    enum { CALLS = 12 };
    neap_capture *capture = neap_capture_forward(ctx, squash, NULL);
    neap_tensor inputs[CALLS], outputs[CALLS], others[CALLS];
    uint64_t state = 1;
    for (int i = 0; i < CALLS; i++) {
        others[i] = counting(ctx, NEAP_F32, NEAP_SHAPE(1 + next_below(&state, 400)));
        inputs[i] = noise(ctx, NEAP_F32, NEAP_SHAPE(3, 50), (uint64_t)i);
        neap_replay(capture, &inputs[i], 1, &outputs[i], 1);
        int dropped = next_below(&state, 2 * CALLS); /* to leave gaps of all sizes */
        if (dropped <= i && neap_is_live(others[dropped]))
            neap_drop(others[dropped]);
    }
    EXPECT_CALLS(capture, 1, CALLS - 1);
    for (int i = 0; i < CALLS; i++) {
        neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(3, 50), (uint64_t)i);
        EXPECT_SAME_BITS(values_of(inputs[i]), values_of(x));
        EXPECT_SAME_BITS(values_of(outputs[i]), values_of(squashed(x)));
        if (neap_is_live(others[i]))
            EXPECT_CLOSE(others[i], counting(ctx, NEAP_F32, neap_shape_of(others[i])), 0);
    }
}

TEST(captured_memory, what_a_tape_holds_is_not_moved_and_the_call_records_again) {
    neap_capture *capture = neap_capture_forward(ctx, squash, NULL);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(100), 1), y;
    neap_tensor variable = neap_variable(x);
    neap_replay(capture, &x, 1, &y, 1);
    neap_drop(y);
    neap_tensor loss = neap_sum(neap_exp(neap_exp(variable)));
    neap_replay(capture, &x, 1, &y, 1);
    EXPECT_CALLS(capture, 2, 0);
    neap_backward(loss);
    EXPECT_CLOSE(neap_grad(variable), neap_exp(neap_add(x, neap_exp(x))), 1e-5);
    EXPECT_SAME_BITS(values_of(y), values_of(squashed(x)));
}

static void scale_by_outsider(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = neap_mul(inputs[0], *(const neap_tensor *)user);
}

TEST(captured_memory, an_outside_tensor_is_read_afresh_and_its_end_records_again) {
    neap_tensor factors = VECTOR(ctx, NEAP_F32, 2, 3), factor = neap_slice(factors, 0, 0, 1), y;
    neap_capture *capture = neap_capture_forward(ctx, scale_by_outsider, &factor);
    neap_replay(capture, &factor, 1, &y, 1); /* an input that is also read from outside */
    EXPECT_VALUES(y, 4);
    neap_tensor x = VECTOR(ctx, NEAP_F32, 10);
    neap_assign(factor, neap_scalar(ctx, NEAP_F32, 5));
    neap_replay(capture, &x, 1, &y, 1);
    EXPECT_VALUES(y, 50);
    EXPECT_CALLS(capture, 1, 1);
    neap_drop(factor);
    factor = neap_slice(factors, 0, 1, 2);
    neap_replay(capture, &x, 1, &y, 1);
    EXPECT_VALUES(y, 30);
    EXPECT_CALLS(capture, 2, 1);
}

static void keep_the_last(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    *(neap_tensor *)user = neap_keep(neap_neg(inputs[0]));
}

TEST(captured_memory, a_function_that_keeps_a_tensor_runs_every_time) {
    neap_tensor kept;
    neap_capture *capture = neap_capture_forward(ctx, keep_the_last, &kept);
    for (int i = 1; i <= 2; i++) {
        neap_replay(capture, (neap_tensor[]){VECTOR(ctx, NEAP_F32, i)}, 1, NULL, 0);
        EXPECT_VALUES(kept, -i);
    }
    EXPECT_CALLS(capture, 2, 0);
}

static void add_to_total(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    neap_tensor total = *(const neap_tensor *)user;
    neap_assign(total, neap_add(total, inputs[0]));
}

TEST(captured_memory, backward_notices_that_a_replay_overwrote_what_it_saved) {
    neap_tensor total = VECTOR(ctx, NEAP_F32, 1), x = neap_variable(total);
    neap_capture *capture = neap_capture_forward(ctx, add_to_total, &total);
    neap_tensor gap = neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(2000)), fence = neap_neg(total);
    neap_replay(capture, &fence, 1, NULL, 0);
    neap_drop(gap);
    neap_tensor product = neap_mul(x, total);
    neap_replay(capture, &fence, 1, NULL, 0);
    EXPECT_CALLS(capture, 1, 1);
    EXPECT_VALUES(total, -1);
    EXPECT_REFUSED(neap_backward(product), ARGUMENT, "mul");
}

static neap_tensor wide_loss(const neap_tensor *inputs, void *user) {
    return neap_mean(
        neap_square(neap_call(user, neap_broadcast(inputs[0], NEAP_SHAPE(heavy(2000, 20), 8)))));
}

struct figures {
    int64_t arena, working;
};

/* Steps at two lengths, with another pass after each. The peak is that of the last step. */
static struct figures train_within(int64_t budget, bool replays) {
    neap_ctx *ctx = OPEN(.budget = budget);
    neap_layer *net = neap_mlp(neap_root(ctx), "net", 8, 64);
    neap_capture *capture = neap_capture_step(neap_adam(net), wide_loss, net);
    int64_t working = 0;
    for (int step = 0; step < 4; step++) {
        neap_scope scope = neap_scope_open(ctx);
        neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(step % 2 ? 8 : 1), 1);
        if (!replays)
            neap_forget_recordings(capture);
        int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
        neap_reset_peaks(ctx);
        neap_replay_step(capture, &x, 1);
        working = neap_peak_bytes(ctx, NEAP_MEMORY_WORKING);
        cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_WORKING), before);
        wide_loss(&x, net);
        neap_scope_close(scope);
    }
    EXPECT_CALLS(capture, replays ? 2 : 4, replays ? 2 : 0);
    struct figures figures = {neap_peak_bytes(ctx, NEAP_MEMORY_ARENA), working};
    close_context(ctx);
    return figures;
}

TEST(captured_memory, replays_fit_the_budget_of_the_runs_and_report_their_peak) {
    struct figures runs = train_within(NEAP_NO_BUDGET, false);
    struct figures replays = train_within(NEAP_NO_BUDGET, true);
    cr_expect_eq(replays.arena, runs.arena);
    cr_expect_eq(replays.working, runs.working);
    cr_expect_eq(train_within(runs.arena, true).arena, runs.arena);
}
