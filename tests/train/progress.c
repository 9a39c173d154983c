/* Training that learns nothing, or not what it would without a budget, is an error. */
#include "tests/support/support.h"

static neap_tensor root_of_zero(void *root) {
    return neap_sqrt(neap_weight(root, "w"));
}

TEST(progress, a_few_skipped_updates_in_a_row_are_an_error) {
    neap_layer *root = neap_root(ctx);
    neap_parameter(root, "w", NEAP_SCALAR, NEAP_CONSTANT(0));
    neap_optim *optim = neap_sgd(root);
    for (int by_hand = 0; by_hand < 2; by_hand++) {
        for (int step = 0; step < NEAP_MAX_SKIPPED_UPDATES; step++) {
            REQUIRE_OK(ctx);
            if (by_hand && neap_backward(root_of_zero(root)) == NEAP_OK)
                neap_update(optim);
            else
                neap_train_step(optim, root_of_zero, root);
        }
        EXPECT_ERROR(ctx, NEAP_ERROR_NOT_FINITE, "5 updates in a row were skipped");
    }
}

TEST(progress, skipped_updates_between_good_ones_are_not) {
    neap_layer *root = neap_root(ctx);
    neap_tensor weight = neap_parameter(root, "w", NEAP_SCALAR, NEAP_CONSTANT(0));
    neap_optim *optim = neap_sgd(root);
    for (int step = 0; step < 20; step++) {
        neap_assign(weight, neap_scalar_like(weight, step % NEAP_MAX_SKIPPED_UPDATES == 0));
        neap_train_step(optim, root_of_zero, root);
    }
    cr_expect_eq(neap_skipped_updates(optim), 16);
}

static neap_tensor output_of(void *layer) {
    return neap_sum(neap_call(layer, VECTOR(neap_layer_context(layer), NEAP_F32, 1, 2)));
}

TEST(progress, adapters_that_came_after_the_optimizer_are_refused_by_name) {
    neap_layer *layer = neap_linear(neap_root(ctx), "layer", 2, 2);
    neap_optim *optim = neap_adam(neap_root(ctx));
    neap_add_lora(layer, 1);
    EXPECT_REFUSED(neap_train_step(optim, output_of, layer), ARGUMENT, "layer.lora_A.weight",
                   "after the optimizer");
    neap_train_step(neap_adam(layer), output_of, layer);
    cr_expect_gt(largest_magnitude(values_of(neap_weight(layer, "lora_B.weight"))), 0);
}

TEST(progress, an_optimizer_whose_parameters_the_loss_never_uses_is_an_error) {
    neap_optim *optim = neap_sgd(neap_linear(neap_root(ctx), "unused", 2, 2));
    neap_layer *used = neap_linear(neap_root(ctx), "used", 2, 2);
    for (int step = 0; step < NEAP_MAX_SKIPPED_UPDATES; step++)
        neap_train_step(optim, output_of, used);
    EXPECT_ERROR(ctx, NEAP_ERROR_ARGUMENT, "unused: 5 steps in a row");
}

enum cursor { AS_A_SCALAR, FROM_AN_ARRAY, BY_SLICING, BY_CHOOSING, CURSOR_COUNT };

struct dealer {
    neap_tensor weight, both, each[2];
    enum cursor cursor;
    bool asks;
    int calls;
};

/* The targets are 0 and 1 in turn. */
static neap_tensor next_example(void *user) {
    static const float targets[] = {0, 1};
    struct dealer *dealer = user;
    neap_ctx *ctx = dealer->weight.ctx;
    int at = dealer->calls % 2;
    dealer->calls += !dealer->asks || !neap_is_rerun(ctx);
    neap_tensor target = dealer->each[at];
    if (dealer->cursor == AS_A_SCALAR)
        target = neap_full(ctx, NEAP_F32, NEAP_SHAPE(1), at);
    else if (dealer->cursor == FROM_AN_ARRAY)
        target = neap_from_array(ctx, NEAP_F32, NEAP_SHAPE(1), &targets[at]);
    else if (dealer->cursor == BY_SLICING)
        target = neap_slice(dealer->both, 0, at, at + 1);
    return neap_squared_error(dealer->weight, target);
}

TEST(progress, a_loss_with_a_cursor_of_its_own_is_refused_under_a_budget_unless_it_takes_care) {
    for (int i = 0; i < 2 * CURSOR_COUNT; i++) {
        neap_ctx *own = OPEN(.budget = NEAP_MIB(4));
        struct dealer dealer = {
            .weight = neap_parameter(neap_root(own), "w", NEAP_SHAPE(1), NEAP_CONSTANT(0)),
            .both = VECTOR(own, NEAP_F32, 0, 1),
            .each = {VECTOR(own, NEAP_F32, 0), VECTOR(own, NEAP_F32, 1)},
            .cursor = (enum cursor)(i / 2),
            .asks = i % 2};
        neap_optim *optim = neap_sgd(neap_root(own), .lr = 0.05);
        for (int step = 0; step < 60; step++)
            neap_train_step(optim, next_example, &dealer);
        if (dealer.asks)
            EXPECT_NEAR(dealer.weight, 0.05, 0.5);
        else
            EXPECT_ERROR(own, NEAP_ERROR_ARGUMENT, "used other data", "before the step");
        close_context(own);
    }
}
