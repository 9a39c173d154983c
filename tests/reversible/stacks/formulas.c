/* Each reversible layer gives what its formula says, and its inverse gives the inputs back. That
 * holds on floats and on streams, which hold these small whole numbers exactly. */
#include "tests/reversible/stacks/customs.h"

struct tensors {
    int count;
    neap_tensor at[NEAP_MAX_PORTS];
};

#define TENSORS(...) ((struct tensors){LENGTH(((neap_tensor[]){__VA_ARGS__})), {__VA_ARGS__}})
#define ROW(...) \
    TENSOR(ctx, NEAP_F32, NEAP_SHAPE(1, LENGTH(((double[]){__VA_ARGS__}))), __VA_ARGS__)

static void expect_equal(const char *where, const neap_tensor *actual, struct tensors expected) {
    for (int i = 0; i < expected.count; i++) {
        expect_shape(where, actual[i], neap_shape_of(expected.at[i]));
        expect_close(where, values_of(actual[i]), values_of(expected.at[i]), 0, 0);
    }
}

/* The layer is the only child of a series. */
static void expect_maps(const char *where, neap_layer *series, struct tensors inputs,
                        struct tensors outputs) {
    neap_ctx *ctx = neap_layer_context(series);
    neap_layer *const ways[] = {series, neap_child_at(series, 0)};
    for (int i = 0; i < LENGTH(ways); i++) {
        neap_tensor found[NEAP_MAX_PORTS];
        neap_call_many(ways[i], inputs.at, inputs.count, found, outputs.count);
        expect_equal(where, found, outputs);
        neap_invert(ways[i], outputs.at, outputs.count, found, inputs.count);
        expect_equal(where, found, inputs);
        neap_expect_reversible(ctx, ways[i], inputs.at, inputs.count);
    }
    neap_expect_gradients(ctx, series, inputs.at, inputs.count, .max_elements = 8);
}
#define EXPECT_MAPS(series, inputs, outputs) expect_maps(HERE, series, inputs, outputs)

static neap_layer *new_series(neap_ctx *ctx) {
    return neap_series(neap_root(ctx), NULL);
}

static void multiply(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                     void *user) {
    outputs[0] = neap_mul(inputs[0], inputs[1]);
}

TEST(formula, half_residual_adds_a_branch_of_the_next_streams_to_the_first) {
    neap_layer *series = new_series(ctx);
    neap_callback(neap_half_residual(series, NULL, .streams = 4), "f", multiply, .inputs = 2);
    EXPECT_MAPS(series, TENSORS(ROW(1, 2), ROW(3, 4), ROW(5, 6), ROW(7)),
                TENSORS(ROW(16, 26), ROW(3, 4), ROW(5, 6), ROW(7)));
}

static void add_square_and_negation(neap_layer *coupling) {
    neap_activation(coupling, "f", neap_square);
    neap_activation(coupling, "g", neap_neg);
}

TEST(formula, coupling_adds_f_and_then_g_on_two_streams_or_on_halves_of_one) {
    neap_layer *pair = new_series(ctx), *halves = new_series(ctx);
    add_square_and_negation(neap_coupling(pair, NULL));
    EXPECT_MAPS(pair, TENSORS(ROW(1, 2), ROW(3, 4)), TENSORS(ROW(10, 18), ROW(-7, -14)));
    add_square_and_negation(neap_coupling(halves, NULL, .split_axis = 1));
    EXPECT_MAPS(halves, TENSORS(ROW(1, 2, 3, 4)), TENSORS(ROW(10, 18, -7, -14)));
}

TEST(formula, select_reorders_and_copies_and_the_copies_gradients_add) {
    neap_layer *swap = new_series(ctx), *select = new_series(ctx);
    neap_swap(swap, NULL);
    EXPECT_MAPS(swap, TENSORS(ROW(1), ROW(2, 3)), TENSORS(ROW(2, 3), ROW(1)));
    neap_select(select, NULL, 2, (const int[]){1, 0, 1}, 3);
    EXPECT_MAPS(select, TENSORS(ROW(1), ROW(2)), TENSORS(ROW(2), ROW(1), ROW(2)));

    neap_tensor x[] = {ROW(1), neap_variable(ROW(2))}, y[3];
    neap_call_many(select, x, 2, y, 3);
    neap_backward(neap_add(neap_mul_scalar(y[0], 10), y[2]));
    EXPECT_VALUES(neap_grad(x[1]), 11);
}

TEST(formula, split_and_merge_cut_at_the_given_sizes) {
    neap_layer *split = new_series(ctx), *merge = new_series(ctx);
    const int64_t sizes[] = {1, 3, 2};
    struct tensors whole = TENSORS(ROW(1, 2, 3, 4, 5, 6));
    struct tensors parts = TENSORS(ROW(1), ROW(2, 3, 4), ROW(5, 6));
    neap_reversible_split(split, NULL, -1, sizes, 3);
    EXPECT_MAPS(split, whole, parts);
    neap_reversible_merge(merge, NULL, 1, sizes, 3);
    EXPECT_MAPS(merge, parts, whole);
}

TEST(formula, reshape_and_permute_move_every_stream) {
    neap_layer *reshape = new_series(ctx), *permute = new_series(ctx);
    neap_reversible_reshape(reshape, NULL, 2, NEAP_SHAPE(6), NEAP_SHAPE(2, 3));
    EXPECT_MAPS(
        reshape,
        TENSORS(counting(ctx, NEAP_F32, NEAP_SHAPE(2, 6)), counting(ctx, NEAP_F32, NEAP_SHAPE(6))),
        TENSORS(counting(ctx, NEAP_F32, NEAP_SHAPE(2, 2, 3)),
                counting(ctx, NEAP_F32, NEAP_SHAPE(2, 3))));
    neap_reversible_permute(permute, NULL, 1, NEAP_AXES(-1, 0, 1));
    EXPECT_MAPS(permute, TENSORS(counting(ctx, NEAP_F32, NEAP_SHAPE(2, 1, 3))),
                TENSORS(TENSOR(ctx, NEAP_F32, NEAP_SHAPE(3, 2, 1), 0, 3, 1, 4, 2, 5)));
}

/* out[n, c * 4 + i * 2 + j, y, x] = in[n, c, y * 2 + i, x * 2 + j], and likewise in 1D and 3D. */
TEST(formula, space_to_depth_has_the_order_of_pixel_unshuffle) {
    neap_layer *series = new_series(ctx);
    neap_space_to_depth(series, NULL, 1, 2);
    EXPECT_MAPS(series, TENSORS(counting(ctx, NEAP_F32, NEAP_SHAPE(1, 2, 2, 4))),
                TENSORS(TENSOR(ctx, NEAP_F32, NEAP_SHAPE(1, 8, 1, 2), 0, 2, 1, 3, 4, 6, 5, 7, 8, 10,
                               9, 11, 12, 14, 13, 15)));
    EXPECT_MAPS(series, TENSORS(counting(ctx, NEAP_F32, NEAP_SHAPE(1, 1, 6))),
                TENSORS(TENSOR(ctx, NEAP_F32, NEAP_SHAPE(1, 2, 3), 0, 2, 4, 1, 3, 5)));
    EXPECT_MAPS(series, TENSORS(counting(ctx, NEAP_F32, NEAP_SHAPE(1, 1, 4, 2, 2))),
                TENSORS(TENSOR(ctx, NEAP_F32, NEAP_SHAPE(1, 8, 2, 1, 1), 0, 8, 1, 9, 2, 10, 3, 11,
                               4, 12, 5, 13, 6, 14, 7, 15)));
}

TEST(formula, a_series_nests_and_inverts_its_children_from_last_to_first) {
    neap_layer *outer = new_series(ctx), *inner = neap_series(outer, NULL);
    neap_activation(neap_half_residual(inner, NULL), "f", neap_square);
    neap_swap(neap_series(inner, NULL), NULL);
    neap_reversible_merge(inner, NULL, 1, NULL, 2);
    EXPECT_MAPS(outer, TENSORS(ROW(1), ROW(3)), TENSORS(ROW(3, 10)));
}

TEST(formula, a_custom_layer_gives_what_its_callbacks_say) {
    for (int one_pass = 0; one_pass < 2; one_pass++) {
        neap_layer *series = new_series(ctx);
        struct shear shear = {.streams = 2, .has_one_pass = one_pass};
        neap_activation(shear_layer(series, NULL, shear), "f", neap_square);
        EXPECT_MAPS(series, TENSORS(ROW(1, 2), ROW(3, 4)), TENSORS(ROW(10, 18), ROW(3, 4)));
    }
    neap_layer *series = new_series(ctx);
    neap_activation(twist_layer(series, NULL, 2), "f", neap_square);
    EXPECT_MAPS(series, TENSORS(ROW(1), ROW(3)), TENSORS(ROW(45), ROW(-8)));
}

static void scale_and_total(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                            void *user) {
    outputs[0] = neap_mul(inputs[0], inputs[1]);
    outputs[1] = neap_sum(inputs[0]);
}

TEST(formula, side_inputs_follow_their_routes_and_side_outputs_add_up_once) {
    neap_layer *series = new_series(ctx), *coupling = neap_coupling(series, NULL);
    neap_callback(coupling, "f", scale_and_total, .side_inputs = 1, .side_outputs = 1);
    neap_route(neap_callback(coupling, "g", scale_and_total, .side_inputs = 1, .side_outputs = 1),
               (const int[]){1}, 1);
    neap_tensor x[] = {ROW(1), ROW(2), neap_variable(ROW(3)), ROW(10)}, y[3];
    neap_call_many(series, x, 4, y, 3);
    EXPECT_VALUES(y[0], 7);
    EXPECT_VALUES(y[1], 72);
    EXPECT_VALUES(y[2], 2 + 7);
    neap_backward(y[2]);
    EXPECT_VALUES(neap_grad(x[2]), 2);
    neap_invert(series, (neap_tensor[]){y[0], y[1], x[2], x[3]}, 4, y, 2);
    EXPECT_VALUES(y[0], 1);
    EXPECT_VALUES(y[1], 2);
}

TEST(formula, a_one_pass_form_gets_side_gradients_and_zeros_for_an_unused_stream) {
    neap_layer *series = new_series(ctx);
    struct shear shear = {.streams = 2, .has_one_pass = true, .side_inputs = 1, .side_outputs = 1};
    neap_callback(shear_layer(series, NULL, shear), "f", scale_and_total, .side_inputs = 1,
                  .side_outputs = 1);
    neap_tensor x[] = {neap_variable(ROW(1)), neap_variable(ROW(2)), neap_variable(ROW(3))}, y[3];
    neap_call_many(series, x, 3, y, 3);
    neap_backward(neap_add(y[0], neap_mul_scalar(y[2], 10))); /* a + b * side + 10 * b */
    EXPECT_VALUES(neap_grad(x[0]), 1);
    EXPECT_VALUES(neap_grad(x[1]), 3 + 10);
    EXPECT_VALUES(neap_grad(x[2]), 2);
}

TEST(formula, a_stack_gives_the_mean_of_three_streams) {
    neap_layer *stack = neap_reversible(neap_root(ctx), NULL);
    neap_activation(shear_layer(stack, NULL, (struct shear){.streams = 3}), "f", neap_square);
    neap_tensor x = neap_variable(ROW(3)), y = neap_call(stack, x);
    EXPECT_NEAR(y, 1e-6, (3 + 9 + 3 + 3) / 3.0);
    neap_backward(y);
    EXPECT_NEAR(neap_grad(x), 1e-6, 1 + 2 * 3 / 3.0);
}

static void add_streams(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    out[0] = neap_add(in[0], in[1]);
    out[1] = in[1];
}

static void subtract_streams(neap_layer *self, const neap_tensor *in, neap_tensor *out,
                             void *user) {
    out[0] = neap_sub(in[0], in[1]);
    out[1] = in[1];
}

/* The sum needs 30 bits, so floats would lose the small stream. */
TEST(formula, streams_add_to_each_other_without_rounding) {
    neap_layer *series = new_series(ctx);
    neap_reversible_callback(series, NULL, add_streams, subtract_streams);
    neap_swap(series, NULL);
    neap_reversible_callback(series, NULL, subtract_streams, add_streams);
    neap_tensor x[] = {ROW(0x1p-20), ROW(1000)}, y[2];
    neap_call_many(series, x, 2, y, 2);
    EXPECT_VALUES(y[0], -0x1p-20);
}
