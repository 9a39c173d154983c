/* Affine couplings, whose inverse is only close. */
#include "tests/reversible/stacks/customs.h"

enum { WIDTH = 2 };

TEST(affine, scales_shifts_and_gives_each_examples_log_determinant) {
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

/* From [batch, 2] to the same. */
static neap_layer *build_flow(neap_ctx *ctx, int depth, double tolerance) {
    neap_layer *flow = neap_series(neap_root(ctx), NULL);
    neap_reversible_split(flow, NULL, 1, NULL, 2);
    for (int i = 0; i < depth; i++) {
        neap_layer *layer = neap_affine_coupling(flow, NULL, .tolerance = tolerance);
        neap_layer *scale = neap_sequential(layer, "s");
        neap_linear(scale, NULL, 1, 1, .weight_init = NEAP_UNIFORM(0.3), .bias = false);
        neap_activation(scale, NULL, neap_sin);
        neap_activation(layer, "t", neap_cos);
        neap_swap(flow, NULL);
    }
    neap_reversible_merge(flow, NULL, 1, NULL, 2);
    return flow;
}

TEST(affine, a_flows_side_output_is_the_log_of_its_jacobians_determinant) {
    neap_ctx *doubles = OPEN(.dtype = NEAP_F64);
    neap_layer *flow = build_flow(doubles, 3, 1e-3);
    const double step = 1e-6;
    neap_tensor x = TENSOR(doubles, NEAP_F64, NEAP_SHAPE(3, WIDTH), 1, 2, 1 + step, 2, 1, 2 + step);
    neap_tensor y[2];
    neap_call_many(flow, &x, 1, y, 2);
    const double *at = values_of(y[0]).at;
    double area = (at[2] - at[0]) * (at[5] - at[1]) - (at[3] - at[1]) * (at[4] - at[0]);
    double logarithm = values_of(y[1]).at[0];
    cr_expect_float_eq(logarithm, log(fabs(area) / (step * step)), 1e-5);
    cr_expect_gt(fabs(logarithm), 1e-2);
    close_context(doubles);
}

TEST(affine, is_reversed_only_on_request_and_then_gives_close_gradients) {
    neap_layer *flow = build_flow(ctx, 4, 1e-3);
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(8, WIDTH), 1));
    struct values by_default = results_of(flow, &x, 1, 2);
    neap_set_policy(flow, NEAP_POLICY_STORE);
    struct values stored = results_of(flow, &x, 1, 2);
    EXPECT_SAME_BITS(by_default, stored);

    neap_set_policy(flow, NEAP_POLICY_REVERSE);
    struct values reversed = results_of(flow, &x, 1, 2);
    expect_close(HERE, reversed, stored, 1e-4, 1e-4);
    neap_expect_reversible(ctx, flow, &x, 1);
    neap_expect_gradients(ctx, flow, &x, 1);
}

static neap_tensor sample(const neap_tensor *inputs, void *flow) {
    neap_tensor x;
    neap_invert(flow, inputs, 1, &x, 1);
    return x;
}

TEST(affine, gradients_flow_through_the_inverse) {
    neap_layer *flow = build_flow(ctx, 2, 1e-3);
    neap_tensor z = noise(ctx, NEAP_F32, NEAP_SHAPE(3, WIDTH), 1);
    neap_expect_gradients(ctx, sample, &z, 1, .user = flow, .model = flow);
}

TEST(affine, an_empty_batch_goes_both_ways) {
    neap_layer *flow = build_flow(ctx, 2, 1e-3);
    neap_set_policy(flow, NEAP_POLICY_REVERSE);
    neap_tensor x = neap_variable(neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(0, WIDTH)));
    expect_close(HERE, results_of(flow, &x, 1, 2), LIST(0, 0), 0, 0);
    EXPECT_SHAPE(sample(&x, flow), 0, WIDTH);
    neap_expect_reversible(ctx, flow, &x, 1);
}

static int64_t bytes_kept(neap_ctx *ctx, int depth, neap_policy policy) {
    neap_layer *flow = build_flow(ctx, depth, 1e-3);
    neap_set_policy(flow, policy);
    neap_scope scope = neap_scope_open(ctx);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(4096, WIDTH), 1);
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS);
    neap_call(flow, x);
    int64_t bytes = neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS) - before;
    neap_scope_close(scope);
    return bytes;
}

TEST(affine, keeps_no_inputs_when_reversed) {
    int64_t shallow = bytes_kept(ctx, 2, NEAP_POLICY_REVERSE);
    cr_expect_lt(bytes_kept(ctx, 8, NEAP_POLICY_REVERSE), shallow + shallow / 8);
    cr_expect_gt(bytes_kept(ctx, 8, NEAP_POLICY_INHERIT), 2 * shallow);
}

static neap_tensor crush(neap_tensor x) {
    return neap_add_scalar(neap_mul_scalar(x, 0), -12);
}

/* Scaling by exp(-12) leaves a stream three bits of its input. */
TEST(affine, a_reversal_outside_the_tolerance_fails_and_names_the_layer) {
    neap_tensor x[] = {neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(4, WIDTH), 1)),
                       noise(ctx, NEAP_F32, NEAP_SHAPE(4, WIDTH), 2)};
    for (int is_lenient = 0; is_lenient < 2; is_lenient++) {
        neap_layer *flow = neap_series(neap_root(ctx), NULL);
        neap_layer *layer =
            neap_affine_coupling(flow, "crush", .tolerance = is_lenient ? 0.5 : 1e-3);
        neap_activation(layer, "s", crush);
        neap_activation(layer, "t", neap_sin);
        neap_set_policy(flow, NEAP_POLICY_REVERSE);
        cr_expect_eq(neap_check_reversible(ctx, flow, x, 2),
                     is_lenient ? NEAP_CHECK_PASSED : NEAP_CHECK_WRONG);
        neap_tensor y[2];
        neap_call_many(flow, x, 2, y, 2);
        neap_backward(neap_sum(y[0]));
        if (!is_lenient)
            EXPECT_ERROR(ctx, NEAP_ERROR_REPLAY, "crush", "tolerance");
    }
}
