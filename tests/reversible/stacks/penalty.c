/* Gradient penalties through stacks. */
#include "tests/reversible/stacks/results.h"

enum { WIDTH = 8, BATCH = 64, DEPTH = 6 };

struct critic {
    neap_layer *stack;
    bool is_outside; /* the couplings are called one by one, on floats */
};

static neap_layer *build(neap_ctx *ctx) {
    neap_layer *stack = neap_reversible(neap_root(ctx), "critic", .chunk_rows = 16);
    for (int i = 0; i < DEPTH; i++) {
        neap_layer *coupling = neap_coupling(stack, NULL);
        neap_mlp(coupling, "f", WIDTH, 2 * (int64_t)WIDTH);
        neap_mlp(coupling, "g", WIDTH, 2 * (int64_t)WIDTH);
    }
    return stack;
}

static neap_tensor score(const struct critic *critic, neap_tensor x) {
    if (!critic->is_outside)
        return neap_call(critic->stack, x);
    neap_tensor pair[] = {x, x};
    for (int i = 0; i < DEPTH; i++)
        neap_call_many(neap_child_at(critic->stack, i), pair, 2, pair, 2);
    return neap_mul_scalar(neap_add(pair[0], pair[1]), 0.5);
}

static neap_tensor loss(void *user) {
    const struct critic *critic = user;
    neap_tensor x = neap_variable(
        noise(neap_layer_context(critic->stack), NEAP_F32, NEAP_SHAPE(BATCH, WIDTH), 1));
    neap_tensor y = score(critic, neap_tanh(x));
    return neap_add(neap_mean(neap_square(neap_gradient(y, x, .record = true))), neap_mean(y));
}

static struct values weights_after_steps(neap_ctx *ctx, neap_policy policy, bool is_outside) {
    struct critic critic = {build(ctx), is_outside};
    neap_set_policy(critic.stack, policy);
    neap_optim *sgd =
        neap_sgd(critic.stack, .lr = 0.1, .update_in_backward = policy == NEAP_POLICY_AUTO);
    for (int step = 0; step < 2; step++)
        neap_train_step(sgd, loss, &critic);
    struct values weights = weights_of(critic.stack);
    close_context(ctx);
    return weights;
}

TEST(penalty, through_a_stack_is_that_of_its_layers_outside_one_under_every_policy_and_a_budget) {
    struct values reversed = weights_after_steps(OPEN(.seed = 1), NEAP_POLICY_REVERSE, false);
    expect_close(HERE, reversed, weights_after_steps(OPEN(.seed = 1), NEAP_POLICY_STORE, true), 0,
                 1e-5);
    for (neap_policy policy = NEAP_POLICY_STORE; policy <= NEAP_POLICY_RECOMPUTE; policy++)
        EXPECT_SAME_BITS(weights_after_steps(OPEN(.seed = 1), policy, false), reversed);
    EXPECT_SAME_BITS(
        weights_after_steps(OPEN(.seed = 1, .budget = NEAP_MIB(2)), NEAP_POLICY_AUTO, false),
        reversed);
}

TEST(penalty, is_refused_at_once_by_a_budget_that_cannot_store_the_stack) {
    if (!test_device_is_host())
        skip_test("a GPU takes no budget that is small enough");
    neap_ctx *tight = OPEN(.budget = NEAP_KIB(200));
    struct critic critic = {.stack = build(tight)};
    neap_train_step(neap_sgd(critic.stack, .lr = 0.1), loss, &critic);
    EXPECT_ERROR(tight, NEAP_ERROR_MEMORY, "budget");
    close_context(tight);
}

TEST(penalty, is_refused_after_the_weights_have_changed) {
    neap_layer *stack = build(ctx);
    neap_set_policy(stack, NEAP_POLICY_STORE);
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(2, WIDTH), 1)), weight;
    neap_tensor y = neap_call(stack, x);
    neap_list_parameters(stack, &weight, 1);
    neap_assign(weight, neap_mul_scalar(neap_detach(weight), 2));
    EXPECT_REFUSED(neap_gradient(y, x, .record = true), REPLAY, "critic", "overwritten");
}
