/* Transposed weights, freezing by pattern, and LoRA. */
#include "tests/support/support.h"

/* "0" is 3 to 4, and "1" is 4 to 2 with a transposed weight. */
static neap_layer *make_net(neap_ctx *ctx) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    neap_linear(net, NULL, 3, 4);
    neap_linear(net, NULL, 4, 2, .transposed = true);
    return net;
}

static neap_tensor input(neap_ctx *ctx) {
    return noise(ctx, NEAP_F32, NEAP_SHAPE(5, 3), 1);
}

static neap_tensor loss_of(void *net) {
    return neap_sum(neap_square(neap_call(net, input(neap_layer_context(net)))));
}

TEST(linear, a_transposed_weight_has_the_values_and_gradients_of_a_product) {
    neap_layer *layer = neap_linear(neap_root(ctx), "l", 3, 2, .transposed = true, .bias = false);
    neap_tensor weight = neap_weight(layer, "weight"), x = neap_variable(input(ctx));
    neap_tensor dy = noise(ctx, NEAP_F32, NEAP_SHAPE(5, 2), 2), y = neap_call(layer, x);
    EXPECT_CLOSE(y, neap_matmul(x, weight), 1e-6);
    neap_backward_from(y, dy);
    EXPECT_CLOSE(neap_grad(weight), neap_matmul(neap_transpose(x, 0, 1), dy), 1e-6);
    EXPECT_CLOSE(neap_grad(x), neap_matmul(dy, neap_transpose(weight, 0, 1)), 1e-6);
}

TEST(linear, a_transposed_weight_starts_by_its_true_fan_in) {
    const neap_init inits[] = {{0}, NEAP_HE_UNIFORM(1)};
    const double limits[] = {1 / sqrt(100), sqrt(6.0 / 100)};
    for (int i = 0; i < LENGTH(inits); i++) {
        neap_layer *layer = neap_linear(neap_root(ctx), NULL, 100, 4, .transposed = true,
                                        .weight_init = inits[i], .bias = false);
        double largest = largest_magnitude(weights_of(layer));
        cr_expect(largest <= limits[i] && largest > 0.9 * limits[i], "%g", largest);
    }
}

TEST(freezing, a_pattern_matches_runs_of_whole_parts) {
    neap_layer *root = neap_root(ctx), *blocks = neap_module(root, "blocks");
    for (int i = 0; i < 11; i++)
        neap_linear(neap_module(blocks, NULL), "c_proj", 1, 2);
    static const struct {
        const char *pattern;
        int count;
    } cases[] = {{"blocks.1", 2},   {"blocks.1*", 4},    {"bias", 11},
                 {"*.bias", 11},    {"[0-2].*_proj", 6}, {"1, 10.c_proj.bias", 3},
                 {"blocks.0.*", 2}, {"blocks,bias", 22}};
    for (int i = 0; i < LENGTH(cases); i++)
        cr_expect(neap_freeze_matching(root, cases[i].pattern) == cases[i].count, "%s",
                  cases[i].pattern);
    cr_expect(neap_trainable_count(root) == 0);
    neap_unfreeze_matching(root, "3.c_proj");
    cr_expect(neap_trainable_count(root) == 4);
    EXPECT_REFUSED(neap_freeze_matching(root, "3,proj"), ARGUMENT, "'proj'", "like 'blocks.");
    EXPECT_REFUSED(neap_freeze_matching(root, NULL), ARGUMENT, "no parameter matches");
    cr_expect(neap_trainable_count(root) == 4);
}

TEST(lora, starts_as_the_base_model_and_trains_only_its_adapters) {
    neap_layer *net = make_net(ctx);
    struct values before = values_of(neap_call(net, input(ctx)));
    struct values weight = values_of(neap_weight(net, "1.weight"));
    cr_expect(neap_add_lora(net, 2) == 2);
    EXPECT_SHAPE(neap_weight(net, "1.lora_A.weight"), 2, 4);
    cr_expect(neap_trainable_count(net) == 2 * (3 + 4) + 2 * (4 + 2));
    EXPECT_SAME_BITS(values_of(neap_call(net, input(ctx))), before);

    neap_optim *sgd = neap_sgd(net, .lr = 0.01);
    double first = neap_train_step(sgd, loss_of, net);
    cr_expect(neap_train_step(sgd, loss_of, net) < first);
    EXPECT_SAME_BITS(values_of(neap_weight(net, "1.weight")), weight);
    cr_expect(neap_live_bytes(ctx, NEAP_MEMORY_GRADIENTS) <
              neap_live_bytes(ctx, NEAP_MEMORY_WEIGHTS));
}

TEST(lora, merging_adds_the_scaled_product_and_keeps_the_results) {
    neap_layer *net = make_net(ctx);
    int64_t parameters = neap_parameter_count(net);
    neap_add_lora(net, 2, .alpha = 6);
    neap_optim *adam = neap_adamw(net, .lr = 0.1);
    neap_train_step(adam, loss_of, net);
    neap_tensor adapted = neap_call(net, input(ctx));
    neap_tensor product =
        neap_matmul(neap_weight(net, "0.lora_B.weight"), neap_weight(net, "0.lora_A.weight"));
    neap_tensor merged = neap_add(neap_weight(net, "0.weight"), neap_mul_scalar(product, 3));
    cr_expect(largest_magnitude(values_of(product)) > 0.01);

    cr_expect_eq(neap_merge_lora(net), 2);
    cr_expect_eq(neap_merge_lora(net), 0);
    cr_expect(neap_parameter_count(net) == parameters);
    EXPECT_CLOSE(neap_weight(net, "0.weight"), merged, 1e-6);
    EXPECT_CLOSE(neap_call(net, input(ctx)), adapted, 1e-5);
    neap_unfreeze(net);
    cr_expect(isfinite(neap_train_step(adam, loss_of, net)));
    cr_expect(neap_add_lora(net, 1, .targets = "1", .freeze = false) == 1);
    cr_expect(neap_trainable_count(net) == parameters + 4 + 2);
}

TEST(lora, with_dropout_passes_the_gradient_check) {
    neap_ctx *exact = OPEN_ON("reference", .dtype = NEAP_F64);
    neap_layer *net = make_net(exact);
    neap_add_lora(net, 2, .dropout = 0.5);
    neap_assign(neap_weight(net, "0.lora_B.weight"), noise(exact, NEAP_F64, NEAP_SHAPE(4, 2), 2));
    neap_tensor x = noise(exact, NEAP_F64, NEAP_SHAPE(5, 3), 1);
    neap_check_report report = {.size = sizeof report};
    cr_expect(neap_check_gradients(exact, net, &x, 1, .report = &report) == NEAP_CHECK_PASSED, "%s",
              report.text);
    struct values dropped = values_of(neap_call(net, x));
    neap_set_training(exact, false);
    cr_expect_not(same_bits(values_of(neap_call(net, x)), dropped));
    close_context(exact);
}

TEST(lora, a_refusal_changes_nothing) {
    neap_layer *net = make_net(ctx);
    int64_t parameters = neap_parameter_count(net);
    EXPECT_REFUSED(neap_add_lora(net, 0), ARGUMENT, "rank of at least 1");
    EXPECT_REFUSED(neap_add_lora(net, 1, .alpha = NAN), ARGUMENT, "alpha");
    EXPECT_REFUSED(neap_add_lora(net, 1, .dropout = 1), ARGUMENT, "dropout");
    EXPECT_REFUSED(neap_add_lora(net, 1, .targets = "0,q"), ARGUMENT, "no linear layer", "'q'");
    neap_layer *empty = neap_module(neap_root(ctx), "empty");
    EXPECT_REFUSED(neap_add_lora(empty, 1), ARGUMENT, "has no linear layer");
    neap_module(neap_child(net, "1"), "lora_B");
    EXPECT_REFUSED(neap_add_lora(net, 1), ARGUMENT, "'lora_B' is taken");
    cr_expect(neap_parameter_count(net) == parameters && neap_trainable_count(net) == parameters);
    neap_add_lora(net, 1, .targets = "0");
    EXPECT_REFUSED(neap_add_lora(net, 1), ARGUMENT, "net/0: has an adapter already");
}

static neap_tensor tied_output(neap_layer *head) {
    neap_tensor ids = VECTOR(neap_layer_context(head), NEAP_I32, 0, 2);
    return neap_call(head, neap_apply_embedding(ids, neap_weight(head, "weight")));
}

static neap_layer *trained_head(neap_ctx *ctx, const char *name) {
    neap_layer *head = neap_linear(neap_root(ctx), name, 4, 3);
    neap_add_lora(head, 2);
    neap_assign(neap_weight(head, "lora_B.weight"), noise(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 1));
    return head;
}

TEST(lora, merging_never_changes_an_embedding_that_shares_the_weight) {
    neap_layer *head = trained_head(ctx, "head");
    struct values before = values_of(tied_output(head));
    EXPECT_REFUSED(neap_merge_lora(head), ARGUMENT, "head", "tied");
    EXPECT_SAME_BITS(values_of(tied_output(head)), before);

    neap_layer *unused = trained_head(ctx, "unused"); /* so that the tie shows only afterwards */
    cr_expect_eq(neap_merge_lora(unused), 1);
    EXPECT_REFUSED(tied_output(unused), ARGUMENT, "neap_merge_lora has changed");
}
