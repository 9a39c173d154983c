/* Skip connections and the way back up a U-Net. The random stacks mix them with the rest. */
#include "tests/reversible/stacks/results.h"

#define S(...) NEAP_SHAPE(__VA_ARGS__)

static void scale(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = neap_mul(inputs[0], inputs[1]);
    outputs[1] = neap_neg(inputs[0]);
    outputs[2] = neap_sum(inputs[0]);
}

TEST(skip, puts_its_streams_between_the_childrens_tensors_and_their_side_ones) {
    for (int is_stack = 0; is_stack < 2; is_stack++) {
        neap_layer *root = neap_root(ctx);
        neap_layer *net = is_stack ? neap_series(root, NULL) : neap_sequential(root, NULL);
        neap_callback(neap_skip(net, NULL, 2), NULL, scale, .side_inputs = 1, .outputs = 2,
                      .side_outputs = 1);
        neap_tensor x[5] = {VECTOR(ctx, NEAP_F32, 1, 2), VECTOR(ctx, NEAP_F32, 3),
                            VECTOR(ctx, NEAP_F32, 4, 5, 6), VECTOR(ctx, NEAP_F32, 10)};
        neap_call_many(net, x, 4, x, 5);
        EXPECT_VALUES(neap_concatenate(x, 4, 0), 10, 20, -1, -2, 3, 4, 5, 6);
        EXPECT_VALUES(x[4], 3);
    }
}

TEST(skip, depth_to_space_is_pixel_shuffle) {
    neap_layer *up = neap_depth_to_space(neap_root(ctx), "up", 1, 2);
    neap_tensor y = neap_call(up, counting(ctx, NEAP_F32, S(1, 4, 1, 2)));
    EXPECT_SHAPE(y, 1, 1, 2, 4);
    EXPECT_VALUES(y, 0, 2, 1, 3, 4, 6, 5, 7);
    EXPECT_REFUSED(neap_call(up, y), SHAPE, "up: depth_to_space", "channels that divide");
}

static void add_coupling(neap_layer *parent, int64_t channels) {
    neap_layer *coupling = neap_coupling(parent, NULL, .split_axis = 1);
    for (int i = 0; i < 2; i++)
        neap_convolution(coupling, NULL, channels / 2, channels / 2, S(3), .padding = S(1));
}

static void add_levels(neap_layer *parent, int levels) {
    add_coupling(parent, 4);
    if (levels == 1)
        return;
    neap_reversible_split(parent, NULL, 1, NULL, 2);
    neap_layer *below = neap_skip(parent, NULL, 1);
    neap_space_to_depth(below, NULL, 1, 2);
    add_levels(below, levels - 1);
    neap_depth_to_space(below, NULL, 1, 2);
    neap_reversible_merge(parent, NULL, 1, NULL, 2);
    add_coupling(parent, 4);
}

TEST(skip, a_u_net_inverts_and_has_the_gradients_of_the_same_layers_outside_a_stack) {
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, S(2, 4, 8), 1));
    neap_layer *net = neap_series(neap_root(ctx), "net");
    add_levels(net, 3);
    neap_expect_reversible(ctx, net, &x, 1);
    neap_tensor y = neap_call(net, x), back;
    neap_invert(net, &y, 1, &back, 1);
    EXPECT_CLOSE(back, x, 1e-4);

    neap_ctx *other = OPEN(.seed = 1); /* for the same weights */
    neap_tensor same = neap_variable(noise(other, NEAP_F32, S(2, 4, 8), 1));
    neap_layer *plain = neap_sequential(neap_root(other), "net");
    add_levels(plain, 3);
    expect_close(HERE, results_of(net, &x, 1, 1), results_of(plain, &same, 1, 1), 1e-4, 1e-4);
    close_context(other);
}

TEST(skip, refuses_more_streams_than_a_stack_has_room_for) {
    neap_layer *net = neap_series(neap_root(ctx), "net");
    EXPECT_REFUSED(neap_skip(net, "a", 0), ARGUMENT, "net/a", "1 to 15 streams");
    neap_reversible_split(net, NULL, 0, NULL, NEAP_MAX_PORTS);
    neap_layer *inside = neap_skip(net, "around", NEAP_MAX_PORTS - 1);
    neap_reversible_split(inside, "split", 0, NULL, 2);
    neap_reversible_merge(inside, NULL, 0, NULL, 2);
    neap_reversible_merge(net, NULL, 0, NULL, NEAP_MAX_PORTS);
    EXPECT_REFUSED(neap_call(net, neap_zeros(ctx, NEAP_F32, S(32))), SHAPE, "net/around/split",
                   "at most 16 streams");
}
