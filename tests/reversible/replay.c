/* Replays and retries: side effects count once, the range follows the data, and a branch that
 * cannot be replayed is named. */
#include "tests/reversible/models.h"

/* The part of batch norm that has a side effect. `user` counts the calls that are not reruns. */
static void track_mean(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    neap_tensor mean = neap_mean(in[0], .axes = NEAP_AXES(0)), running = neap_weight(self, "mean");
    neap_update_state(running, neap_add(neap_mul_scalar(running, 0.9), neap_mul_scalar(mean, 0.1)));
    *(int *)user += !neap_is_rerun(in[0].ctx);
    out[0] = neap_sub(in[0], mean);
}

static void constant(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    out[0] = neap_add_scalar(neap_mul_scalar(in[0], 0), *(const double *)user);
}

static int first_calls;
static double branch_value;

/* Block 0 tracks a mean, and block 1 adds branch_value. Variant 1 pins the bits. */
static void build(struct model *model) {
    neap_layer *stack =
        neap_reversible(model->net, "body", .chunk_rows = 1, .pinned = model->variant == 1);
    neap_state(add_coupling_around(stack, track_mean, &first_calls, 1), "mean",
               VECTOR(model->ctx, NEAP_F32, 0));
    add_coupling_around(stack, constant, &branch_value, 1);
    model->inputs[0] = TENSOR(model->ctx, NEAP_F32, NEAP_SHAPE(2, 1), 1, 3);
    first_calls = 0;
}

TEST(side_effects, count_once_despite_replay_and_despite_a_pass_that_overflows) {
    for (int overflows = 0; overflows < 2; overflows++) {
        FOR_EACH_POLICY(policy) {
            branch_value = overflows ? 1e6 : 1;
            struct model model = open_model(build, 0, policy);
            neap_tensor loss = model.loss(&model), mean = neap_weight(model.net, "body.0.f.mean");
            EXPECT_NEAR(mean, 1e-7, 0.2);
            neap_backward(loss);
            EXPECT_NEAR(mean, 1e-7, 0.2);
            branch_value *= 100;
            neap_train_step(neap_sgd(model.net, .lr = 0), model.loss, &model);
            EXPECT_NEAR(mean, 1e-7, 0.38);
            cr_expect_eq(first_calls, 2);
            close_context(model.ctx);
        }
    }
}

static void build_tiny_stream(struct model *model) {
    build(model);
    model->inputs[0] = neap_variable(TENSOR(model->ctx, NEAP_F32, NEAP_SHAPE(2, 1), 1e-3, -1e-3));
}

TEST(range, widens_for_a_large_branch_alike_under_every_policy) {
    branch_value = 1e6;
    expect_same_under_every_policy(build_tiny_stream, 0);
}

TEST(range, training_gives_up_bits_as_values_grow_and_takes_them_back) {
    neap_layer *stack = neap_reversible(neap_root(ctx), "body");
    neap_linear(add_coupling_around(stack, constant, &branch_value, 1), "unused", 1, 1);
    neap_assign(neap_weight(stack, "0.g.weight"), neap_scalar(ctx, NEAP_F32, 0));
    neap_assign(neap_weight(stack, "0.g.bias"), neap_scalar(ctx, NEAP_F32, 0));
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 1));
    neap_optim *optim = neap_sgd(stack, .lr = 0);
    const double values[] = {1, 1500, -2047, 1e6, -1e9};
    for (int i = 0; i < LENGTH(values); i++) {
        branch_value = values[i];
        neap_tensor y = neap_call(stack, x);
        expect_close(HERE, values_of(y), LIST(1 + values[i] / 2), 1e-6, 0);
        neap_backward(y);
        neap_update(optim);
        cr_expect_lt(ldexp(fabs(values[i]), neap_fraction_bits(stack)), 0x1p31, "%g", values[i]);
    }
    cr_expect_eq(neap_fraction_bits(stack), 0);
    branch_value = 1;
    for (int step = 0; step < 25; step++) {
        neap_backward(neap_call(stack, x));
        neap_update(optim);
    }
    cr_expect_eq(neap_fraction_bits(stack), 20);
}

static void expect_step_to_fail(double value, bool pinned, const char *cause) {
    FOR_EACH_POLICY(policy) {
        branch_value = value;
        struct model model = open_model(build, pinned, policy);
        neap_optim *optim = neap_adamw(model.net);
        struct values before = weights_of(model.net);
        cr_expect(isnan(neap_train_step(optim, model.loss, &model)));
        EXPECT_ERROR(model.ctx, NEAP_ERROR_NOT_FINITE, "net/body/1", cause);
        EXPECT_SAME_BITS(weights_of(model.net), before);
        cr_expect_eq(neap_fraction_bits(neap_child(model.net, "body")), 20);
        branch_value = 1;
        cr_expect(isfinite(neap_train_step(optim, model.loss, &model)));
        close_context(model.ctx);
    }
}

TEST(range, a_value_that_no_range_holds_names_its_block_and_changes_nothing) {
    expect_step_to_fail(NAN, false, "NaN");
    expect_step_to_fail(-INFINITY, false, "infinit");
    expect_step_to_fail(1e20, false, "range");
    expect_step_to_fail(1e17, false, "swamp");
}

TEST(range, pinned_bits_fail_rather_than_widen) {
    expect_step_to_fail(3000, true, "pinned");
}

static void impure(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    out[0] = neap_add_scalar(in[0], 0.01 * ++*(int *)user);
}

static neap_layer *stack_with_middle(neap_ctx *ctx, neap_forward *f, void *user) {
    neap_layer *stack = neap_reversible(neap_root(ctx), NULL);
    for (int i = 0; i < 3; i++)
        add_coupling_around(stack, i == 1 ? f : constant, i == 1 ? user : &branch_value, 2);
    return stack;
}

TEST(replay, an_impure_callback_is_caught_by_name) {
    for (int dtype = NEAP_F32; dtype <= NEAP_F64; dtype++) {
        neap_ctx *own = OPEN(.dtype = (neap_dtype)dtype);
        int calls = 0;
        neap_tensor x = noise(own, (neap_dtype)dtype, NEAP_SHAPE(3, 2), 1);
        neap_backward(neap_sum(neap_call(stack_with_middle(own, impure, &calls), x)));
        EXPECT_ERROR(own, NEAP_ERROR_REPLAY, "0/1");
        cr_expect_eq(largest_magnitude(gradients_of(neap_root(own))), 0);
        close_context(own);
    }
}

static void capture(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    out[0] = neap_mul(in[0], *(neap_tensor *)user);
}

static void leak(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    out[0] = neap_sin(in[0]);
    if (!neap_is_rerun(in[0].ctx))
        *(neap_tensor *)user = neap_keep(neap_sum(out[0]));
}

TEST(replay, a_gradient_cannot_enter_or_leave_a_block_behind_its_back) {
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 1));
    FOR_EACH_POLICY(policy) {
        neap_set_policy(neap_root(ctx), policy);
        neap_tensor outside = neap_sin(x), inside = NEAP_NONE;
        neap_backward(neap_sum(neap_call(stack_with_middle(ctx, capture, &outside), x)));
        EXPECT_ERROR(ctx, NEAP_ERROR_ARGUMENT, "/1/f", "side input");
        neap_tensor loss = neap_sum(neap_call(stack_with_middle(ctx, leak, &inside), x));
        EXPECT_REFUSED(neap_backward(neap_add(loss, inside)), ARGUMENT, "block");
    }
}

TEST(replay, a_weight_that_is_overwritten_before_backward_is_an_error) {
    neap_layer *stack = stack_with_middle(ctx, constant, &branch_value);
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 1));
    FOR_EACH_POLICY(policy) {
        neap_set_policy(stack, policy);
        neap_tensor loss = neap_sum(neap_call(stack, x)), weight = neap_weight(stack, "1.g.weight");
        neap_assign(weight, neap_neg(weight));
        neap_backward(loss);
        EXPECT_ERROR(ctx, policy == NEAP_POLICY_STORE ? NEAP_ERROR_ARGUMENT : NEAP_ERROR_REPLAY,
                     "1/g");
    }
}
