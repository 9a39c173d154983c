/* The layers of flows: their values, their log-determinants and their inverses. */
#include "tests/reversible/stacks/customs.h"

enum { SIZE = 4 };

TEST(flows, an_affine_coupling_scales_shifts_and_gives_each_examples_log_determinant) {
    neap_layer *series = neap_series(neap_root(ctx), "flow");
    neap_layer *layer = neap_affine_coupling(series, NULL);
    neap_activation(layer, "s", neap_neg);
    neap_activation(layer, "t", neap_square);
    neap_tensor x[] = {TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 2), 1, 2, 3, 4),
                       TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 2), 0, 1, -1, 3)};
    for (int is_stack = 0; is_stack < 2; is_stack++) {
        neap_tensor y[3];
        neap_call_many(is_stack ? series : layer, x, 2, y, 3);
        EXPECT_NEAR(y[0], 1e-5, 1, 2 * exp(-1) + 1, 3 * exp(1) + 1, 4 * exp(-3) + 9);
        EXPECT_VALUES(y[1], 0, 1, -1, 3);
        EXPECT_VALUES(y[2], -1, -2);
        neap_invert(is_stack ? series : layer, y, 2, y, 2);
        EXPECT_NEAR(y[0], 1e-4, 1, 2, 3, 4);
    }
}

typedef void flow_builder(neap_layer *flow);

static void add_affine(neap_layer *flow) {
    neap_convolution(neap_affine_coupling(flow, NULL, .split_axis = 1, .clamp = 2), NULL, 1, 2,
                     NEAP_SHAPE(1));
}

static void add_scaled_residual(neap_layer *flow) {
    neap_reversible_split(flow, NULL, 1, NULL, 2);
    neap_activation(neap_scaled_residual(flow, NULL, -0.6, .width = 2), NULL, neap_sin);
    neap_reversible_merge(flow, NULL, 1, NULL, 2);
}

static void add_actnorm(neap_layer *flow) {
    neap_actnorm(flow, NULL, 2);
}

static void add_matrices(neap_layer *flow) {
    neap_invertible_convolution(flow, NULL, 2);
    neap_invertible_linear(flow, NULL, 2);
}

static void add_haar(neap_layer *flow) {
    neap_haar_downsample(flow, NULL);
}

static void add_spline(neap_layer *flow) {
    neap_reversible_split(flow, NULL, 1, NULL, 2);
    neap_convolution(neap_spline_coupling(flow, NULL, .bins = 3, .bound = 1.5, .axis = 1), NULL, 1,
                     8, NEAP_SHAPE(1));
    neap_reversible_merge(flow, NULL, 1, NULL, 2);
}

static flow_builder *const builders[] = {add_affine, add_scaled_residual, add_actnorm, add_matrices,
                                         add_haar,   add_spline};

static void nudge(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    if (is_parameter)
        neap_assign(weight,
                    neap_add(weight, neap_mul_scalar(noise(weight.ctx, neap_dtype_of(weight),
                                                           neap_shape_of(weight), 3),
                                                     0.2)));
}

/* For [batch, 2, 2]. */
static neap_layer *build_flow(neap_ctx *ctx, flow_builder *build, int depth) {
    neap_layer *flow = neap_series(neap_root(ctx), NULL);
    for (int i = 0; i < depth; i++)
        build(flow);
    neap_visit(flow, nudge, NULL);
    return flow;
}

/* By the sum over permutations. */
static double determinant(const double *matrix, int row, unsigned used) {
    double sum = 0, sign = 1;
    for (int column = 0; column < SIZE; column++) {
        if (used >> column & 1)
            continue;
        sum +=
            sign * matrix[row * SIZE + column] * determinant(matrix, row + 1, used | 1U << column);
        sign = -sign;
    }
    return row == SIZE ? 1 : sum;
}

TEST(flows, a_side_output_is_the_log_of_the_jacobians_determinant) {
    neap_ctx *doubles = OPEN(.dtype = NEAP_F64);
    const double step = 1e-7;
    neap_tensor steps = neap_pad(neap_mul_scalar(neap_eye(doubles, NEAP_F64, SIZE), step), 0, 0, 1);
    neap_tensor x = neap_reshape(neap_add(steps, VECTOR(doubles, NEAP_F64, 0.3, -1.1, 2, 0.7)),
                                 NEAP_SHAPE(SIZE + 1, 2, 2));
    for (int i = 0; i < LENGTH(builders); i++) {
        neap_tensor y[2];
        neap_call_many(build_flow(doubles, builders[i], 1), &x, 1, y, 2);
        double *at = values_of(y[0]).at;
        for (int j = 0; j < SIZE * SIZE; j++)
            at[j] = (at[j] - at[SIZE * SIZE + j % SIZE]) / step;
        double logarithm = values_of(y[1]).at[SIZE];
        cr_expect_float_eq(logarithm, log(fabs(determinant(at, 0, 0))), 1e-5, "builder %d", i);
        cr_expect(fabs(logarithm) > 1e-3 || builders[i] == add_haar, "builder %d", i);
    }
    close_context(doubles);
}

static neap_tensor sample(const neap_tensor *inputs, void *flow) {
    neap_tensor x;
    neap_invert(flow, inputs, 1, &x, 1);
    return x;
}

TEST(flows, each_inverts_and_has_the_right_gradients_both_ways) {
    for (int i = 0; i < LENGTH(builders); i++) {
        neap_layer *flow = build_flow(ctx, builders[i], 1);
        neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(3, 2, 2), 1), z = neap_call(flow, x);
        EXPECT_CLOSE(sample(&z, flow), x, 1e-4);
        neap_expect_reversible(ctx, flow, &x, 1);
        neap_expect_gradients(ctx, flow, &x, 1);
        neap_expect_gradients(ctx, sample, &z, 1, .user = flow, .model = flow);
    }
}

TEST(flows, an_empty_batch_goes_both_ways) {
    for (int i = 0; i < LENGTH(builders); i++) {
        neap_layer *flow = build_flow(ctx, builders[i], 1);
        neap_tensor x = neap_variable(neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(0, 2, 2)));
        cr_expect_eq(largest_magnitude(results_of(flow, &x, 1, 2)), 0);
        x = neap_call(flow, x);
        EXPECT_SHAPE(sample(&x, flow), 0, 2, 2);
    }
}

TEST(flows, actnorm_standardises_the_first_batch_that_it_trains_on_and_no_other) {
    neap_layer *flow = neap_series(neap_root(ctx), "flow");
    neap_actnorm(flow, NULL, 2);
    neap_tensor x = TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 2), 1, 5, 7, 5);
    neap_set_training(ctx, false);
    EXPECT_VALUES(neap_call(flow, x), 1, 5, 7, 5);
    neap_set_training(ctx, true);
    EXPECT_NEAR(neap_call(flow, x), 1e-6, -1, 0, 1, 0);
    EXPECT_NEAR(neap_call(flow, neap_add_scalar(x, 3)), 1e-6, 0, 3, 2, 3);
}

TEST(flows, haar_gives_sums_and_differences) {
    neap_layer *flow = build_flow(ctx, add_haar, 1);
    EXPECT_NEAR(neap_call(flow, TENSOR(ctx, NEAP_F32, NEAP_SHAPE(1, 1, 2, 2), 1, 2, 4, 8)), 1e-5,
                7.5, 2.5, 4.5, 1.5);
}

static double bytes_kept(neap_ctx *ctx, flow_builder *build, int depth, neap_shape shape) {
    neap_layer *flow = build_flow(ctx, build, depth);
    neap_scope scope = neap_scope_open(ctx);
    neap_tensor x = noise(ctx, NEAP_F32, shape, 1);
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS);
    neap_call(flow, x);
    int64_t bytes = neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS) - before;
    neap_scope_close(scope);
    return (double)bytes;
}

/* For each layer, and each element of the half that it changes. */
static double bits_kept(neap_ctx *ctx, flow_builder *build, int width) {
    enum { BATCH = 16, MORE = 4 };
    neap_shape shape = NEAP_SHAPE(BATCH, 2, width);
    double more = bytes_kept(ctx, build, 2 + MORE, shape) - bytes_kept(ctx, build, 2, shape);
    return 8 * more / (MORE * BATCH * width);
}

TEST(flows, by_default_an_affine_coupling_keeps_a_few_bits_and_a_spline_its_inputs) {
    cr_expect_lt(bits_kept(ctx, add_affine, 512), 4);
    cr_expect_gt(bits_kept(ctx, add_spline, 2), 32);
}

TEST(flows, a_factor_past_the_bound_names_the_layer_under_every_policy) {
    for (neap_policy policy = NEAP_POLICY_STORE; policy <= NEAP_POLICY_REVERSE; policy++) {
        neap_layer *flow = neap_series(neap_root(ctx), NULL);
        neap_layer *layer = neap_affine_coupling(flow, "crush", .least_factor = 0.25);
        neap_activation(layer, "s", neap_neg);
        neap_activation(layer, "t", neap_sin);
        neap_set_policy(flow, policy);
        neap_tensor x[] = {neap_variable(VECTOR(ctx, NEAP_F32, 1, 1)),
                           VECTOR(ctx, NEAP_F32, 0, 1.4)};
        EXPECT_REFUSED(neap_call_many(flow, x, 2, x, 2), NOT_FINITE,
                       "crush: ", "least factor of 0.25");
    }
}
