/* Moving averages of weights, and their way through a file. */
#include "tests/support/folder.h"

FOLDER_SUITE(average);

struct averaged {
    neap_layer *average;
    neap_tensor weight, state;
};

static struct averaged build(neap_ctx *ctx, double decay) {
    neap_layer *net = neap_module(neap_root(ctx), "net"), *inner = neap_module(net, "inner");
    struct averaged model = {.weight =
                                 neap_parameter(inner, "w", NEAP_SHAPE(1), NEAP_CONSTANT(99))};
    model.state = neap_state(inner, "s", VECTOR(ctx, NEAP_F32, 5));
    model.average = neap_moving_average(neap_root(ctx), "average", net, .decay = decay);
    return model;
}

static neap_tensor average_after(const struct averaged *model, double weight) {
    neap_assign(model->weight, neap_scalar_like(model->weight, weight));
    neap_update_average(model->average);
    return neap_weight(model->average, "inner.w");
}

TEST(average, weighs_each_update_by_the_decay_and_leaves_out_the_initial_weights) {
    struct averaged model = build(ctx, 0.5);
    EXPECT_VALUES(average_after(&model, 8), 8);
    EXPECT_NEAR(average_after(&model, 2), 1e-6, (0.5 * 8 + 2) / 1.5);
    EXPECT_NEAR(average_after(&model, 4), 1e-6, (0.25 * 8 + 0.5 * 2 + 4) / 1.75);
    cr_expect_eq(neap_parameter_count(model.average), 0);
}

TEST(average, is_the_plain_mean_at_a_decay_of_one) {
    struct averaged model = build(ctx, 1);
    average_after(&model, 8);
    average_after(&model, 2);
    EXPECT_NEAR(average_after(&model, 2), 1e-6, 4);
}

TEST(average, swaps_in_and_back_and_takes_no_update_in_between) {
    struct averaged model = build(ctx, 1);
    average_after(&model, 8);
    average_after(&model, 2);
    neap_swap_average(model.average);
    EXPECT_VALUES(model.weight, 5);
    EXPECT_REFUSED(neap_update_average(model.average), ARGUMENT, "average: ", "neap_swap_average");
    neap_swap_average(model.average);
    EXPECT_VALUES(model.weight, 2);
    EXPECT_VALUES(average_after(&model, 5), 5);
}

TEST(average, a_swap_or_an_update_that_fails_changes_nothing) {
    neap_layer *net = neap_linear(neap_root(ctx), "net", 1, 1);
    neap_add_lora(net, 1);
    neap_layer *average = neap_moving_average(neap_root(ctx), "average", net);
    neap_merge_lora(net); /* which takes away the last weights that the average has */
    neap_assign(neap_weight(net, "weight"), VECTOR(ctx, NEAP_F32, 7));
    struct values before = weights_of(neap_root(ctx));
    EXPECT_REFUSED(neap_swap_average(average), ARGUMENT, "lora_A");
    EXPECT_REFUSED(neap_update_average(average), ARGUMENT, "lora_A");
    EXPECT_SAME_BITS(weights_of(neap_root(ctx)), before);
}

TEST(average, goes_on_from_a_file_with_the_same_bits) {
    neap_ctx *later = OPEN(.guard_memory = true);
    struct averaged model = build(ctx, 0.9), loaded = build(later, 0.9);
    average_after(&model, 8);
    average_after(&model, 2);
    neap_save(neap_root(ctx), path_of("all"));
    neap_load(neap_root(later), path_of("all"));
    EXPECT_CLOSE(average_after(&loaded, 3), average_after(&model, 3), 0);
    close_context(later);
}

TEST(average, refuses_a_senseless_decay_or_place) {
    neap_layer *root = neap_root(ctx), *net = neap_linear(root, "net", 1, 1);
    EXPECT_REFUSED(neap_moving_average(root, "a", net, .decay = 99), ARGUMENT, "a: ", "decay");
    EXPECT_REFUSED(neap_moving_average(root, "a", root), ARGUMENT, "outside");
    EXPECT_REFUSED(neap_moving_average(root, "a", NULL), ARGUMENT, "needs a model");
    EXPECT_REFUSED(neap_swap_average(net), ARGUMENT, "net: ", "not a moving average");
}
