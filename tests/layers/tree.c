/* The tree of layers: names, look-ups, visits, and how parameters start. */
#include "tests/support/support.h"

#include <time.h>

static void append_name(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    const char **names = user;
    *names = text("%s%s%s ", *names, name, is_parameter ? "" : "(state)");
}

static const char *names_below(const neap_layer *layer) {
    const char *names = "";
    neap_visit(layer, append_name, &names);
    return names;
}

TEST(tree, weights_have_pytorchs_names_and_layouts) {
    neap_layer *root = neap_root(ctx), *blocks = neap_sequential(root, "blocks");
    neap_attention(blocks, NULL, 4, 2, .bias = false, .norm = NEAP_NORM_RMS);
    neap_layer *mlp = neap_mlp(blocks, NULL, 4, 6);
    neap_embedding(root, "embed", 9, 4);
    neap_state(blocks, "count", neap_scalar(ctx, NEAP_I64, 0));
    neap_parameter(root, "position", NEAP_SHAPE(5, 4), NEAP_NORMAL(1));
    cr_expect_str_eq(
        names_below(root),
        "position blocks.count(state) blocks.0.norm.weight blocks.0.qkv.weight "
        "blocks.0.out.weight blocks.1.norm.weight blocks.1.norm.bias blocks.1.up.weight "
        "blocks.1.up.bias blocks.1.down.weight blocks.1.down.bias embed.weight ");
    cr_expect_str_eq(names_below(neap_child(mlp, "up")), "weight bias ");
    EXPECT_SHAPE(neap_weight(root, "blocks.1.up.weight"), 6, 4);
    EXPECT_SHAPE(neap_weight(blocks, "0.qkv.weight"), 12, 4);
    EXPECT_SHAPE(neap_weight(root, "embed.weight"), 9, 4);
    cr_expect_eq(neap_parameter_count(blocks), 4 + 48 + 16 + 8 + 30 + 28);
    cr_expect(neap_child(root, "blocks.1") == mlp && neap_child_at(blocks, 1) == mlp);
    cr_expect(neap_child_count(blocks) == 2 && neap_layer_context(mlp) == ctx);
    cr_expect_str_eq(neap_layer_path(neap_child(mlp, "up")), "blocks/1/up");
}

TEST(tree, a_name_that_is_not_there_is_named) {
    neap_layer *net = neap_module(neap_root(ctx), "net");
    neap_linear(net, "layer", 1, 1);
    const char *missing[] = {"lay",          "layer2", "layer.", ".layer", "layer.weight.x",
                             "layer/weight", ""};
    for (int i = 0; i < LENGTH(missing); i++) {
        EXPECT_REFUSED(neap_child(net, missing[i]), ARGUMENT, "net", missing[i]);
        EXPECT_REFUSED(neap_weight(net, missing[i]), ARGUMENT, "net", missing[i]);
    }
    EXPECT_REFUSED(neap_weight(net, "layer"), ARGUMENT, "layer");
    EXPECT_REFUSED(neap_child(net, "layer.bias"), ARGUMENT, "layer.bias");
    EXPECT_REFUSED(neap_child(net, NULL), ARGUMENT, "net");
    EXPECT_REFUSED(neap_child_at(net, 1), INDEX, "net", "1");
    EXPECT_REFUSED(neap_child_at(net, -1), INDEX, "net", "-1");
}

TEST(tree, names_are_short_printable_and_unique_among_siblings) {
    neap_layer *root = neap_root(ctx);
    const char *bad[] = {"", "a.b", "a/b", "a\nb", "\x7f", text("%0256d", 0)};
    for (int i = 0; i < LENGTH(bad); i++) {
        EXPECT_REFUSED(neap_module(root, bad[i]), ARGUMENT, "name");
        EXPECT_REFUSED(neap_parameter(root, bad[i], NEAP_SCALAR, NEAP_CONSTANT(0)), ARGUMENT,
                       "name");
    }
    cr_expect_not_null(neap_module(root, text("%0255d", 0)));
    cr_expect_not_null(neap_module(neap_module(root, "größe \"%s\""), "twin"));
    neap_module(root, "twin");
    neap_parameter(root, "w", NEAP_SCALAR, NEAP_CONSTANT(0));
    EXPECT_REFUSED(neap_linear(root, "twin", 1, 1), ARGUMENT, "twin", "already");
    EXPECT_REFUSED(neap_state(root, "twin", neap_weight(root, "w")), ARGUMENT, "twin", "already");
    EXPECT_REFUSED(neap_module(root, "w"), ARGUMENT, "w", "already");
    neap_module(root, "4");
    EXPECT_REFUSED(neap_module(root, NULL), ARGUMENT, "4", "already");
}

TEST(tree, the_deepest_and_longest_path_works_and_a_deeper_one_is_refused) {
    neap_layer *top = neap_sequential(neap_root(ctx), "top"), *layer = top;
    for (int depth = 2; depth < NEAP_MAX_NESTING; depth++)
        layer = neap_sequential(layer, text("%0255d", depth));
    neap_layer *last = neap_sequential(layer, "last");
    neap_linear(layer, "leaf", 1, 1, .weight_init = NEAP_CONSTANT(2), .bias = false);
    EXPECT_VALUES(neap_call(top, VECTOR(ctx, NEAP_F32, 3)), 6);
    cr_expect_eq(weights_of(top).count, 1);
    EXPECT_REFUSED(neap_call(top, VECTOR(ctx, NEAP_F32, 3, 4)), SHAPE, "leaf: linear wants");
    EXPECT_REFUSED(neap_sequential(last, "deeper"), ARGUMENT, "64");
}

TEST(tree, a_builder_names_its_senseless_argument_and_leaves_nothing_behind) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    EXPECT_REFUSED(neap_linear(net, "bad", -1, 4), ARGUMENT, "net/bad", "-1");
    EXPECT_REFUSED(neap_embedding(net, "bad", 4, -2), ARGUMENT, "net/bad", "-2");
    EXPECT_REFUSED(neap_layer_norm(net, "bad", 4, .eps = -1), ARGUMENT, "net/bad", "eps");
    EXPECT_REFUSED(neap_dropout(net, "bad", 1.5), ARGUMENT, "net/bad", "1.5");
    EXPECT_REFUSED(neap_activation(net, "bad", NULL), ARGUMENT, "net/bad", "function");
    EXPECT_REFUSED(neap_mlp(net, "bad", 4, -8), ARGUMENT, "net/bad", "-8");
    EXPECT_REFUSED(neap_mlp(net, "bad", 4, 8, .dropout = NAN), ARGUMENT, "net/bad", "dropout");
    EXPECT_REFUSED(neap_mlp(net, "bad", 4, 8, .norm = (neap_norm_kind)9), ARGUMENT, "net/bad",
                   "norm");
    EXPECT_REFUSED(neap_attention(net, "bad", 10, 4), ARGUMENT, "net/bad", "10", "4");
    EXPECT_REFUSED(neap_attention(net, "bad", 10, 0), ARGUMENT, "net/bad", "heads");
    EXPECT_REFUSED(neap_callback(net, "bad", NULL), ARGUMENT, "net/bad", "forward");
    EXPECT_REFUSED(neap_linear(net, "bad", 4, 4, .bias_init = NEAP_NORMAL(NAN)), ARGUMENT,
                   "net/bad");
    EXPECT_REFUSED(neap_linear(net, "bad", 4, 4, .bias_init.kind = (neap_init_kind)99), ARGUMENT,
                   "net/bad", "99");
    cr_expect_eq(neap_child_count(net), 0);
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_WEIGHTS), 0);
    cr_expect_not_null(neap_linear(net, "bad", 4, 4));
}

TEST(tree, freezing_and_zeroing_reach_everything_below_and_nothing_else) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    neap_layer *first = neap_mlp(net, "first", 3, 4), *second = neap_linear(net, "second", 3, 1);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, 3), 1);
    neap_freeze(first);
    neap_backward(neap_sum(neap_call(net, x)));
    cr_expect_eq(largest_magnitude(gradients_of(first)), 0);
    neap_unfreeze(net);
    neap_backward(neap_sum(neap_call(net, x)));
    cr_expect_gt(largest_magnitude(gradients_of(first)), 0);
    neap_zero_grads(first);
    cr_expect_eq(largest_magnitude(gradients_of(first)), 0);
    EXPECT_VALUES(neap_grad(neap_weight(second, "bias")), 4);
}

static neap_tensor drawn(neap_ctx *ctx, neap_shape shape, neap_init init) {
    static int count;
    return neap_parameter(neap_root(ctx), text("w%d", count++), shape, init);
}

/* The kurtosis tells a uniform draw, which ends at sqrt(3) deviations, from a normal one. */
static void expect_spread(neap_tensor weight, double variance, bool is_uniform) {
    struct values values = values_of(weight);
    struct moments moments = moments_of(values);
    double reach = largest_magnitude(values) / sqrt(variance);
    cr_expect_float_eq(moments.mean / sqrt(variance), 0, 5 / sqrt((double)values.count));
    cr_expect_float_eq(moments.variance / variance, 1, 7 / sqrt((double)values.count));
    cr_expect(is_uniform ? reach > 1.7 && reach < 1.7321 : reach > 3, "it reaches %g", reach);
}

TEST(initialisers, have_their_documented_spread) {
    neap_shape shape = NEAP_SHAPE(100, 20, 5), matrix = NEAP_SHAPE(200, 50);
    EXPECT_VALUES(drawn(ctx, NEAP_SHAPE(2), NEAP_CONSTANT(-1.5)), -1.5, -1.5);
    expect_spread(drawn(ctx, shape, NEAP_UNIFORM(3)), 3, true);
    expect_spread(drawn(ctx, shape, NEAP_NORMAL(0.02)), 4e-4, false);
    expect_spread(drawn(ctx, shape, NEAP_HE_UNIFORM(1)), 2.0 / 100, true);
    expect_spread(drawn(ctx, matrix, NEAP_HE_NORMAL(2)), 8.0 / 50, false);
    expect_spread(drawn(ctx, matrix, NEAP_GLOROT_UNIFORM(3)), 18.0 / 250, true);
    expect_spread(drawn(ctx, matrix, NEAP_GLOROT_NORMAL(1)), 2.0 / 250, false);
}

TEST(initialisers, layers_default_to_pytorchs) {
    neap_layer *root = neap_root(ctx), *linear = neap_linear(root, "linear", 4, 2000);
    expect_spread(neap_weight(linear, "weight"), 0.25 / 3, true);
    expect_spread(neap_weight(linear, "bias"), 0.25 / 3, true);
    expect_spread(neap_weight(neap_embedding(root, "embed", 100, 80), "weight"), 1, false);
    EXPECT_SAME_BITS(weights_of(neap_layer_norm(root, "norm", 2)), LIST(1, 1, 0, 0));
    EXPECT_SAME_BITS(weights_of(neap_rms_norm(root, "rms", 2)), LIST(1, 1));
    cr_expect_eq(neap_parameter_count(neap_layer_norm(root, "bare", 2, .affine = false)), 0);
}

TEST(initialisers, orthogonal_gives_orthogonal_rows_or_columns_whichever_are_fewer) {
    neap_tensor wide =
        neap_reshape(drawn(ctx, NEAP_SHAPE(3, 4, 5), NEAP_ORTHOGONAL(2)), NEAP_SHAPE(3, 20));
    neap_tensor tall = drawn(ctx, NEAP_SHAPE(40, 3), NEAP_ORTHOGONAL(1));
    EXPECT_NEAR(neap_matmul(wide, neap_transpose(wide, 0, 1)), 1e-5, 4, 0, 0, 0, 4, 0, 0, 0, 4);
    EXPECT_NEAR(neap_matmul(neap_transpose(tall, 0, 1), tall), 1e-5, 1, 0, 0, 0, 1, 0, 0, 0, 1);
    EXPECT_SHAPE(drawn(ctx, NEAP_SHAPE(0, 3), NEAP_ORTHOGONAL(1)), 0, 3);
}

static struct values first_weights(neap_ctx *ctx, const char *parent, const char *name) {
    struct values weights =
        weights_of(neap_linear(neap_module(neap_root(ctx), parent), name, 3, 3));
    close_context(ctx);
    return weights;
}

TEST(initialisers, depend_on_the_seed_and_the_path_alone) {
    struct values weights = first_weights(OPEN(.seed = 1), "ab", "c");
    neap_ctx *busy = OPEN(.seed = 1, .threads = 3);
    neap_mlp(neap_root(busy), "earlier", 2, 2);
    neap_set_step(busy, 7);
    EXPECT_SAME_BITS(first_weights(busy, "ab", "c"), weights);
    expect_close(HERE, first_weights(OPEN_ON("reference", .seed = 1, .dtype = NEAP_F64), "ab", "c"),
                 weights, 1e-7, 0);
    cr_expect_not(same_bits(first_weights(OPEN(.seed = 2), "ab", "c"), weights));
    cr_expect_not(same_bits(first_weights(OPEN(.seed = 1), "a", "bc"), weights));
    cr_expect_not(same_bits(first_weights(OPEN(.seed = 1), "c", "ab"), weights));
}

static double seconds_to_build(int count) {
    neap_ctx *ctx = OPEN();
    clock_t start = clock();
    for (int i = 0; i < count; i++)
        neap_module(neap_root(ctx), NULL);
    clock_t end = clock();
    cr_expect_eq(neap_child(neap_root(ctx), "777"), neap_child_at(neap_root(ctx), 777));
    close_context(ctx);
    return (double)(end - start) / CLOCKS_PER_SEC;
}

/* In the CPU's time. Searching every sibling for each new name would take 400 times as long. */
TEST(tree, twenty_times_the_siblings_take_about_twenty_times_as_long) {
    cr_expect_lt(seconds_to_build(100000), 120 * seconds_to_build(5000));
}
