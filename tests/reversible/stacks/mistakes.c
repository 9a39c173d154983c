/* Planted mistakes are caught and named: by the check, and where it can tell, by training. */
#include "tests/autodiff/checks/planted.h"
#include "tests/reversible/stacks/customs.h"

enum { WIDTH = 3 };

/* "net", where the shear "inner/middle" lies between two that are right. It lacks its branch. */
static neap_layer *build(neap_ctx *ctx, struct shear middle) {
    neap_layer *net = neap_reversible(neap_module(neap_root(ctx), NULL), "net");
    neap_linear(shear_layer(net, "first", (struct shear){.streams = 2}), "f", WIDTH, WIDTH);
    neap_layer *inner = neap_series(net, "inner");
    neap_swap(inner, NULL);
    middle.streams = 2;
    shear_layer(inner, "middle", middle);
    neap_linear(neap_half_residual(net, "last"), "f", WIDTH, WIDTH);
    return net;
}

static neap_layer *build_with_linear(neap_ctx *ctx, struct shear middle) {
    neap_layer *net = build(ctx, middle);
    neap_linear(neap_child(net, "inner.middle"), "f", WIDTH, WIDTH);
    return net;
}

static neap_tensor input(neap_ctx *ctx) {
    return noise(ctx, NEAP_F32, NEAP_SHAPE(4, WIDTH), 1);
}

static neap_tensor loss(void *net) {
    return neap_sum(neap_square(neap_call(net, input(neap_layer_context(net)))));
}

static void expect_step_fails(const char *where, neap_layer *net, neap_status status,
                              const char *cause) {
    struct values before = weights_of(net);
    neap_train_step(neap_sgd(net, .lr = 0.1), loss, net);
    expect_error(where, neap_layer_context(net), status,
                 (const char *const[]){"net/inner/middle", cause, NULL});
    expect_same_bits(where, weights_of(net), before);
}

TEST(mistake, a_wrong_inverse_is_named_with_both_values) {
    neap_layer *net = build(ctx, (struct shear){.mistake = INVERSE_ADDS});
    neap_layer *middle = neap_child(net, "inner.middle");
    neap_activation(middle, "f", neap_relu);
    neap_check_report report = {.size = sizeof report};
    neap_tensor x[] = {VECTOR(ctx, NEAP_F32, 1, 2), VECTOR(ctx, NEAP_F32, -1, 3)};
    EXPECT_VERDICT(neap_check_reversible(ctx, middle, x, 2, .report = &report), WRONG,
                   "net/inner/middle: wrong inverse: input 0 at [1], where the inverse gives 8 and "
                   "it was 2");
    cr_expect(report.tensor == 0 && report.element == 1 && report.analytic == 8);
    x[0] = input(ctx);
    EXPECT_VERDICT(neap_check_reversible(ctx, net, x, 1, .report = &report), WRONG,
                   "net/inner/middle: wrong inverse");
    expect_step_fails(HERE, net, NEAP_ERROR_REPLAY, "inverse");
}

TEST(mistake, rounding_past_a_tolerance_is_named_and_measured) {
    neap_layer *net =
        build_with_linear(ctx, (struct shear){.mistake = INVERSE_IN_FLOATS, .tolerance = 1e-12});
    neap_set_policy(net, NEAP_POLICY_REVERSE);
    neap_backward(neap_sum(neap_call(net, neap_variable(input(ctx)))));
    neap_synchronize(ctx);
    EXPECT_ERROR(ctx, NEAP_ERROR_REPLAY, "net/", "rounding", "is off by ", "e-0",
                 "tolerance of 1e-12");
}

TEST(mistake, an_inverse_that_rounds_must_declare_a_tolerance) {
    neap_tensor x = input(ctx);
    neap_check_report report = {.size = sizeof report};
    neap_layer *net = build_with_linear(ctx, (struct shear){.mistake = INVERSE_IN_FLOATS});
    x = neap_mul_scalar(x, 100);
    EXPECT_VERDICT(neap_check_reversible(ctx, net, &x, 1, .report = &report), WRONG,
                   "net/inner/middle: wrong inverse");
    cr_expect_lt(fabs(report.analytic - report.numeric), 1e-4);
    net = build_with_linear(ctx, (struct shear){.mistake = INVERSE_IN_FLOATS, .tolerance = 1e-4});
    neap_expect_reversible(ctx, net, &x, 1);
}

TEST(mistake, an_inverse_of_the_wrong_shape_is_named) {
    neap_layer *net = build_with_linear(ctx, (struct shear){.mistake = INVERSE_RESHAPES});
    neap_tensor x = input(ctx);
    EXPECT_REFUSED(neap_check_reversible(ctx, net, &x, 1), SHAPE, "net/inner/middle", "[12]");
    expect_step_fails(HERE, net, NEAP_ERROR_SHAPE, "[12]");
}

TEST(mistake, a_one_pass_form_is_held_to_the_plain_one) {
    neap_tensor x = input(ctx);
    neap_check_report report = {.size = sizeof report};
    neap_layer *net = build_with_linear(
        ctx, (struct shear){.has_one_pass = true, .mistake = ONE_PASS_GRADIENT_IS_OFF});
    EXPECT_VERDICT(neap_check_reversible(ctx, net, &x, 1, .report = &report), WRONG,
                   "wrong one-pass form", "inner.middle.f.");
    cr_expect_float_eq(report.analytic / report.numeric, 1.01, 1e-4);

    net = build_with_linear(ctx,
                            (struct shear){.has_one_pass = true, .mistake = ONE_PASS_INVERSE_ADDS});
    EXPECT_VERDICT(neap_check_reversible(ctx, net, &x, 1, .report = &report), WRONG,
                   "net/inner/middle", "inverse");
    expect_step_fails(HERE, net, NEAP_ERROR_REPLAY, "inverse");
}

static void drift(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *calls) {
    outputs[0] = neap_add_scalar(inputs[0], 1e-3 * ++*(int *)calls);
}

TEST(mistake, an_impure_callback_is_named) {
    int calls = 0;
    neap_layer *net = build(ctx, (struct shear){0});
    neap_callback(neap_child(net, "inner.middle"), "f", drift, .user = &calls);
    neap_tensor x = input(ctx);
    neap_check_report report = {.size = sizeof report};
    EXPECT_VERDICT(neap_check_reversible(ctx, net, &x, 1, .report = &report), WRONG,
                   "net/inner/middle: impure: output 0 at [0, 0]");
    expect_step_fails(HERE, net, NEAP_ERROR_REPLAY, "impure");
}

static void read_then_count(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                            void *user) {
    neap_tensor count = neap_weight(self, "count");
    outputs[0] = neap_add(inputs[0], count);
    neap_update_state(count, neap_add_scalar(count, 1));
}

TEST(mistake, a_callback_that_reads_the_state_that_it_changes_is_named) {
    neap_layer *net = build(ctx, (struct shear){0});
    neap_layer *branch = neap_callback(neap_child(net, "inner.middle"), "f", read_then_count);
    neap_tensor count = neap_state(branch, "count", VECTOR(ctx, NEAP_F32, 0)), x = input(ctx);
    neap_check_report report = {.size = sizeof report};
    EXPECT_VERDICT(neap_check_reversible(ctx, net, &x, 1, .report = &report), WRONG,
                   "net/inner/middle", "impure");
    EXPECT_VALUES(count, 0);
}

TEST(mistake, a_derivative_that_is_one_percent_off_in_a_block_is_named) {
    neap_layer *net = build(ctx, (struct shear){0});
    neap_layer *branch = neap_sequential(neap_child(net, "inner.middle"), "f");
    neap_linear(branch, "dense", WIDTH, WIDTH);
    op_layer(branch, "wave", wave_op(ctx, 1.01, NEAP_FLOATS));
    neap_tensor x = input(ctx);
    neap_check_report report = {.size = sizeof report};
    EXPECT_VERDICT(neap_check_gradients(ctx, net, &x, 1, .report = &report), WRONG,
                   "wrong gradient", "the last is inner.middle.f.dense.bias");
}

/* The weights and ranges after two steps, between which the net may be checked on a large input. */
static struct values history(bool checks) {
    neap_ctx *ctx = OPEN(.guard_memory = true);
    neap_layer *net = build(ctx, (struct shear){.has_one_pass = true});
    neap_layer *branch = neap_reversible(neap_child(net, "inner.middle"), "f");
    neap_dropout(neap_half_residual(branch, NULL), "f", 0.5);
    neap_set_policy(neap_child(net, "last"), NEAP_POLICY_STORE);
    neap_optim *sgd = neap_sgd(net, .lr = 1e-3);
    neap_tensor large = neap_mul_scalar(input(ctx), 1e4), fairly = neap_mul_scalar(input(ctx), 600);
    neap_train_step(sgd, loss, net);
    if (checks) {
        int64_t bytes = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
        neap_expect_reversible(ctx, net, &large, 1);
        neap_expect_reversible(ctx, branch, &fairly, 1);
        neap_expect_reversible(ctx, neap_child(net, "last"), ((neap_tensor[]){large, large}), 2);
        cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_WORKING), bytes);
    }
    neap_train_step(sgd, loss, net);
    struct values seen =
        join_values(weights_of(net), LIST(neap_fraction_bits(net), neap_fraction_bits(branch)));
    close_context(ctx);
    return seen;
}

TEST(reversible_check, leaves_no_trace) {
    EXPECT_SAME_BITS(history(true), history(false));
}
