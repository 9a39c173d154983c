/* Loops, against their steps called one by one on floats. */
#include "tests/reversible/stacks/results.h"

enum { BATCH = 5, WIDTH = 3, STEPS = 4 };

static void drive(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    out[0] = neap_sin(neap_mul(neap_add(neap_call(neap_child_at(self, 0), in[0]), in[1]), in[2]));
}

/* Its side inputs are one for the step, and one that all steps share. */
static neap_layer *add_cell(neap_layer *loop) {
    neap_layer *branch = neap_callback(neap_scaled_residual(loop, "cell", 0.7), "f", drive,
                                       .side_inputs = 2, .independent = NEAP_INDEPENDENT_ROWS);
    neap_linear(branch, NULL, WIDTH, WIDTH);
    neap_swap(loop, NULL);
    return loop;
}

static void make_inputs(neap_ctx *ctx, int64_t steps, neap_tensor x[4]) {
    for (int i = 0; i < 4; i++)
        x[i] = neap_variable(noise(
            ctx, NEAP_F32, i == 2 ? NEAP_SHAPE(steps, BATCH, WIDTH) : NEAP_SHAPE(BATCH, WIDTH),
            (uint64_t)i));
}

TEST(loops, each_step_gets_its_input_and_gives_its_output) {
    neap_layer *loop = add_cell(
        neap_loop(neap_root(ctx), "loop", .step_inputs = 1, .step_outputs = 1, .chunk_rows = 2));
    neap_tensor x[4], y[4], outputs[STEPS];
    make_inputs(ctx, STEPS, x);
    neap_call_many(loop, x, 4, y, 4);
    neap_tensor now[] = {x[0], x[1], NEAP_NONE, x[3]}, next[2];
    for (int step = 0; step < STEPS; step++) {
        now[2] = neap_reshape(neap_slice(x[2], 0, step, step + 1), NEAP_SHAPE(BATCH, WIDTH));
        neap_call_many(neap_child(loop, "cell"), now, 4, next, 2);
        outputs[step] = now[0] = next[1];
        now[1] = next[0];
    }
    EXPECT_CLOSE(y[1], now[1], 1e-5);
    EXPECT_CLOSE(y[2], neap_stack(outputs, STEPS, 0), 1e-5);
    EXPECT_CLOSE(y[3], neap_full(ctx, NEAP_F32, NEAP_SHAPE(BATCH), STEPS * WIDTH * log(0.7)), 1e-5);
    neap_expect_gradients(ctx, loop, x, 4);
    struct values reversed = results_of(loop, x, 4, 4);
    for (neap_policy policy = NEAP_POLICY_STORE; policy <= NEAP_POLICY_RECOMPUTE; policy++) {
        neap_set_policy(loop, policy);
        EXPECT_SAME_BITS(results_of(loop, x, 4, 4), reversed);
    }
}

static neap_tensor minus_a_tenth(neap_tensor x) {
    return neap_mul_scalar(x, -0.1);
}

static neap_tensor a_tenth(neap_tensor x) {
    return neap_mul_scalar(x, 0.1);
}

TEST(loops, a_call_chooses_the_steps_of_a_leapfrog) {
    neap_layer *loop = neap_loop(neap_root(ctx), "spring"), *step = neap_coupling(loop, NULL);
    neap_activation(step, "drift", a_tenth);
    neap_activation(step, "kick", minus_a_tenth);
    double position = 1, momentum = 0;
    for (int steps = 0; steps < 20; steps++) {
        neap_tensor x[] = {VECTOR(ctx, NEAP_F32, 1), VECTOR(ctx, NEAP_F32, 0)};
        neap_call_loop(loop, steps, x, 2, x, 2);
        EXPECT_NEAR(x[0], 1e-6, position);
        neap_invert_loop(loop, steps, x, 2, x, 2);
        EXPECT_NEAR(x[0], 1e-6, 1);
        position += 0.1 * momentum;
        momentum -= 0.1 * position;
    }
}

TEST(loops, each_step_draws_its_own_mask_and_the_inverse_draws_it_again) {
    neap_layer *loop = neap_loop(neap_root(ctx), "loop", .steps = 9);
    neap_dropout(neap_half_residual(loop, NULL), NULL, 0.5);
    neap_tensor x[] = {neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(64)),
                       neap_ones(ctx, NEAP_F32, NEAP_SHAPE(64))};
    neap_call_many(loop, x, 2, x, 2);
    cr_expect_lt(moments_of(values_of(x[0])).variance, 27, "one mask for all would give 81");
    neap_set_step(ctx, 0);
    neap_invert(loop, x, 2, x, 2);
    cr_expect_eq(largest_magnitude(values_of(x[0])), 0);
}

TEST(loops, steps_that_do_not_fit_are_refused) {
    neap_layer *loop =
        add_cell(neap_loop(neap_root(ctx), "loop", .step_inputs = 1, .step_outputs = 1));
    neap_tensor x[4], y[4];
    make_inputs(ctx, 0, x);
    neap_call_many(loop, x, 4, y, 4);
    EXPECT_SHAPE(y[2], 0, BATCH, WIDTH);
    EXPECT_REFUSED(neap_call_loop(loop, 3, x, 4, y, 2 + 1), SHAPE, "loop: ", "step input 0");
    EXPECT_REFUSED(neap_call_many(loop, x, 2, y, 3), SHAPE, "got none");
    EXPECT_REFUSED(neap_call_loop(loop, -1, x, 4, y, 3), ARGUMENT, "got -1");
    EXPECT_REFUSED(neap_call_loop(neap_child(loop, "cell"), 1, x, 4, y, 2), ARGUMENT,
                   "only a loop");
    neap_reversible_merge(loop, NULL, 1, NULL, 2);
    EXPECT_REFUSED(neap_call_many(loop, x, 4, y, 2), SHAPE, "takes 2 and gives 1");
}
