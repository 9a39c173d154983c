/* Counts and shapes that do not fit fail the first forward call, with the layer's path. */
#include "tests/reversible/stacks/customs.h"

static neap_status call_on(neap_layer *layer, neap_shape shape, int inputs, int outputs) {
    neap_tensor x[NEAP_MAX_PORTS];
    for (int i = 0; i < inputs; i++)
        x[i] = neap_ones(neap_layer_context(layer), NEAP_F32, shape);
    return neap_call_many(layer, x, inputs, x, outputs);
}

/* Each mistake is made in a stack, and in an ordinary container. */
static neap_layer *container(neap_ctx *ctx, int is_stack, const char *name) {
    neap_layer *parent = neap_module(neap_root(ctx), NULL);
    return is_stack ? neap_series(parent, name) : neap_sequential(parent, name);
}

TEST(refusal, a_select_that_drops_a_stream_names_it_when_it_is_built) {
    neap_layer *net = neap_series(neap_root(ctx), "net");
    EXPECT_REFUSED(neap_select(net, "pick", 3, (const int[]){2, 0, 0}, 3), ARGUMENT, "net/pick",
                   "drops stream 1");
    EXPECT_REFUSED(neap_select(net, "pick", 2, (const int[]){0, 1, 2}, 3), ARGUMENT, "net/pick",
                   "stream 2", "range");
    cr_expect_eq(neap_child_count(net), 0);
}

TEST(refusal, senseless_arguments_are_refused_by_the_builder) {
    neap_layer *net = neap_series(neap_root(ctx), "net");
    EXPECT_REFUSED(neap_select(net, "x", 2, NULL, 2), ARGUMENT, "net/x", "NULL");
    EXPECT_REFUSED(neap_half_residual(net, "x", .streams = 1), ARGUMENT, "net/x", "streams");
    EXPECT_REFUSED(neap_reversible_split(net, "x", 0, NULL, 0), ARGUMENT, "net/x");
    EXPECT_REFUSED(neap_reversible_split(net, "x", 0, NULL, 17), ARGUMENT, "net/x", "17");
    EXPECT_REFUSED(neap_reversible_merge(net, "x", 0, (const int64_t[]){1, -1}, 2), ARGUMENT,
                   "net/x", "-1");
    EXPECT_REFUSED(neap_reversible_reshape(net, "x", 1, NEAP_SHAPE(6), NEAP_SHAPE(2, 2)), ARGUMENT,
                   "net/x", "[6]", "[2, 2]");
    EXPECT_REFUSED(neap_reversible_permute(net, "x", 1, NEAP_AXES(0, 0)), ARGUMENT, "net/x",
                   "once");
    EXPECT_REFUSED(neap_space_to_depth(net, "x", 1, 0), ARGUMENT, "net/x", "factor");
    EXPECT_REFUSED(neap_affine_coupling(net, "x", .least_factor = 0), ARGUMENT, "net/x",
                   "least factor");
    EXPECT_REFUSED(neap_scaled_residual(net, "x", 0), ARGUMENT, "net/x", "factor");
    EXPECT_REFUSED(neap_spline_coupling(net, "x", .tolerance = 0), ARGUMENT, "net/x", "tolerance");
    EXPECT_REFUSED(neap_loop(net, "x", .steps = 0), ARGUMENT, "net/x", "steps");
    EXPECT_REFUSED(neap_reversible_callback(net, "x", NULL, NULL), ARGUMENT, "net/x", "NULL");
    cr_expect_eq(neap_child_count(net), 0);
}

TEST(refusal, counts_that_do_not_fit_name_the_layer) {
    for (int is_stack = 0; is_stack < 2; is_stack++) {
        neap_layer *net = container(ctx, is_stack, "net");
        neap_select(net, "copy", 2, (const int[]){0, 1, 1}, 3);
        neap_swap(neap_series(net, "inner"), "swap");
        EXPECT_REFUSED(call_on(net, NEAP_SHAPE(2), 2, 2), SHAPE, "net/inner", "2", "3");
        EXPECT_REFUSED(call_on(net, NEAP_SHAPE(2), 1, 2), SHAPE, "net", "2 inputs");

        net = container(ctx, is_stack, "net");
        neap_layer *half = neap_half_residual(net, "half");
        EXPECT_REFUSED(call_on(net, NEAP_SHAPE(2), 2, 2), ARGUMENT, "net/half", "one branch");
        neap_swap(half, "f");
        EXPECT_REFUSED(call_on(net, NEAP_SHAPE(2), 3, 3), SHAPE, "net/half/f", "one output");
    }
}

TEST(refusal, shapes_that_do_not_fit_name_the_layer) {
    for (int is_stack = 0; is_stack < 2; is_stack++) {
        neap_layer *net = container(ctx, is_stack, "net");
        neap_linear(neap_half_residual(net, "half"), "f", 3, 1);
        EXPECT_REFUSED(call_on(net, NEAP_SHAPE(2, 3), 2, 2), SHAPE, "net/half/f", "[2, 3]",
                       "[2, 1]");

        net = container(ctx, is_stack, "net");
        neap_reversible_split(net, "split", 1, NULL, 2);
        neap_reversible_merge(net, "merge", 1, (const int64_t[]){1, 3}, 2);
        neap_reversible_reshape(net, "reshape", 1, NEAP_SHAPE(5), NEAP_SHAPE(5, 1));
        EXPECT_REFUSED(call_on(net, NEAP_SHAPE(2, 3), 1, 1), SHAPE, "net/split", "[2, 3]");
        EXPECT_REFUSED(call_on(net, NEAP_SHAPE(2, 4), 1, 1), SHAPE, "net/merge", "[2, 2]");

        net = container(ctx, is_stack, "net");
        neap_reversible_permute(net, "permute", 1, NEAP_AXES(0, 2, 1));
        neap_space_to_depth(net, "fold", 1, 2);
        neap_reversible_reshape(net, "reshape", 1, NEAP_SHAPE(5), NEAP_SHAPE(5, 1));
        EXPECT_REFUSED(call_on(net, NEAP_SHAPE(2, 3), 1, 1), SHAPE, "net/permute", "[2, 3]");
        EXPECT_REFUSED(call_on(net, NEAP_SHAPE(1, 3, 2), 1, 1), SHAPE, "net/fold", "[1, 2, 3]");
        EXPECT_REFUSED(call_on(net, NEAP_SHAPE(1, 4, 2), 1, 1), SHAPE, "net/reshape", "[5]");

        net = container(ctx, is_stack, "net");
        neap_layer *halves = neap_coupling(net, "halves", .split_axis = 1);
        neap_activation(halves, "f", neap_sin);
        neap_activation(halves, "g", neap_sin);
        EXPECT_REFUSED(call_on(net, NEAP_SHAPE(2, 3), 1, 1), SHAPE, "net/halves", "[2, 3]");
    }
}

TEST(refusal, streams_of_different_shapes_have_no_mean) {
    neap_layer *net = neap_reversible(neap_root(ctx), "net");
    neap_reversible_split(net, "split", 0, (const int64_t[]){1, 2}, 2);
    EXPECT_REFUSED(call_on(net, NEAP_SHAPE(3), 1, 1), SHAPE, "net", "[1]", "[2]");
}

TEST(refusal, only_reversible_layers_are_inverted_or_checked_for_it) {
    neap_layer *net = neap_series(neap_root(ctx), "net"), *dense = neap_linear(net, "dense", 2, 2);
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1, 2), y;
    EXPECT_REFUSED(neap_invert(net, &x, 1, &y, 1), ARGUMENT, "net/dense", "no inverse");
    EXPECT_REFUSED(neap_check_reversible(ctx, dense, &x, 1), ARGUMENT, "net/dense", "reversible");
    EXPECT_REFUSED(neap_check_reversible(ctx, NULL, &x, 1), ARGUMENT, "layer");
    EXPECT_REFUSED(neap_check_reversible(ctx, neap_swap(net, "swap"), &x, 1), SHAPE, "net/swap");
    EXPECT_REFUSED(neap_check_reversible(ctx, net, &x, 1), SHAPE, "net/swap");
    EXPECT_REFUSED(neap_check_reversible(ctx, net, &NEAP_NONE, 1), HANDLE, "NEAP_NONE");
}

TEST(f64_streams, a_branch_that_gives_an_infinity_is_named) {
    const char *const devices[] = {"reference", test_device()};
    for (int i = 0; i < LENGTH(devices); i++) {
        neap_ctx *wide = OPEN_ON(devices[i], .dtype = NEAP_F64);
        neap_layer *stack = neap_reversible(neap_root(wide), "body");
        neap_layer *coupling = neap_coupling(stack, NULL);
        neap_activation(coupling, "f", neap_neg);
        neap_activation(coupling, "g", neap_log);
        neap_call(stack, neap_ones(wide, NEAP_F64, NEAP_SHAPE(1, 2)));
        EXPECT_ERROR(wide, NEAP_ERROR_NOT_FINITE, "body/0/g");
        close_context(wide);
    }
}
