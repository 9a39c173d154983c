/* The gradient checker passes what is right, fails what is wrong, and tells both from a kink. Wrong
 * derivatives are planted with neap_detach. */
#include "tests/support/support.h"

/* The value of `value`, with the derivative of `slope`. */
static neap_tensor with_slope_of(neap_tensor value, neap_tensor slope) {
    return neap_add(neap_detach(value), neap_sub(slope, neap_detach(slope)));
}

/* The square, whose derivative is too large by the factor in `user`. */
static neap_tensor square(const neap_tensor *inputs, void *user) {
    neap_tensor value = neap_square(inputs[0]);
    return with_slope_of(value, neap_mul_scalar(value, *(const double *)user));
}

static neap_verdict verdict_on(neap_function *function, neap_tensor x, double user) {
    return neap_check_gradients(x.ctx, function, &x, 1, .user = &user);
}

TEST(checker, finds_an_error_of_one_percent_at_any_scale) {
    const double places[] = {1e-2, 1, -1000, 1e6};
    for (int i = 0; i < LENGTH(places); i++) {
        neap_tensor x = neap_scalar(ctx, NEAP_F32, places[i]);
        cr_expect_eq(verdict_on(square, x, 1), NEAP_CHECK_PASSED, "at %g", places[i]);
        cr_expect_eq(verdict_on(square, x, 1.01), NEAP_CHECK_WRONG, "at %g", places[i]);
        cr_expect_neq(verdict_on(square, x, NAN), NEAP_CHECK_PASSED, "at %g", places[i]);
        neap_recover(ctx);
    }
}

static neap_tensor relu(const neap_tensor *inputs, void *user) {
    neap_tensor value = neap_relu(inputs[0]);
    return with_slope_of(value, neap_mul_scalar(value, *(const double *)user));
}

static neap_tensor maximum(const neap_tensor *inputs, void *user) {
    return neap_max(inputs[0]);
}

static neap_tensor jump(const neap_tensor *inputs, void *user) {
    return neap_add(inputs[0], neap_cast(neap_cast(inputs[0], NEAP_I32), NEAP_F64));
}

TEST(checker, a_kink_is_not_smooth_rather_than_wrong) {
    cr_expect_eq(verdict_on(relu, VECTOR(ctx, NEAP_F64, 1, 0, -1), 1), NEAP_CHECK_NOT_SMOOTH);
    cr_expect_neq(verdict_on(relu, VECTOR(ctx, NEAP_F64, 3e-7), 1), NEAP_CHECK_WRONG);
    cr_expect_eq(verdict_on(maximum, VECTOR(ctx, NEAP_F64, 2, 2, 2), 1), NEAP_CHECK_NOT_SMOOTH);
    cr_expect_eq(verdict_on(maximum, VECTOR(ctx, NEAP_F64, 2, 2), 1), NEAP_CHECK_NOT_SMOOTH);
    cr_expect_eq(verdict_on(jump, VECTOR(ctx, NEAP_F64, 1), 1), NEAP_CHECK_NOT_SMOOTH);
}

TEST(checker, a_kink_does_not_excuse_an_error_elsewhere) {
    cr_expect_eq(verdict_on(relu, VECTOR(ctx, NEAP_F64, 0, 1, 0), 1.01), NEAP_CHECK_WRONG);
}

static neap_tensor norm_without_gradient(const neap_tensor *inputs, void *user) {
    neap_tensor value = neap_apply_layer_norm(inputs[0], NEAP_NONE, NEAP_NONE, 1e-5);
    return with_slope_of(value, neap_mul_scalar(value, 0));
}

static neap_tensor detached(const neap_tensor *inputs, void *user) {
    return neap_detach(inputs[0]);
}

static neap_tensor transposed_gradient(const neap_tensor *inputs, void *user) {
    return with_slope_of(inputs[0], neap_transpose(inputs[0], 0, 1));
}

TEST(checker, finds_errors_that_a_plain_sum_would_hide) {
    neap_tensor x = noise(ctx, NEAP_F64, NEAP_SHAPE(3, 3), 1);
    cr_expect_eq(verdict_on(norm_without_gradient, x, 0), NEAP_CHECK_WRONG);
    cr_expect_eq(verdict_on(transposed_gradient, x, 0), NEAP_CHECK_WRONG);
    cr_expect_eq(verdict_on(detached, x, 0), NEAP_CHECK_WRONG);
}

static neap_tensor infinite_slope(const neap_tensor *inputs, void *user) {
    return neap_add(inputs[0], neap_sqrt(neap_sub(inputs[0], inputs[0])));
}

TEST(checker, a_gradient_that_is_not_finite_is_wrong) {
    cr_expect_eq(verdict_on(infinite_slope, VECTOR(ctx, NEAP_F64, 1, 2), 0), NEAP_CHECK_WRONG);
}

/* The product of inputs 1 and 2. The derivative for input 2 is multiplied by `user`. */
static neap_tensor product(const neap_tensor *inputs, void *user) {
    cr_assert_eq(neap_dtype_of(inputs[0]), NEAP_I32);
    return neap_mul(inputs[1], with_slope_of(inputs[2], neap_mul(inputs[2], *(neap_tensor *)user)));
}

TEST(checker, reports_the_tensor_and_the_element_that_are_wrong) {
    neap_tensor factors = TENSOR(ctx, NEAP_F64, NEAP_SHAPE(2, 3), 1, 1, 1, 1, 2, 1);
    const neap_tensor inputs[] = {VECTOR(ctx, NEAP_I32, 1), noise(ctx, NEAP_F32, NEAP_SHAPE(3), 1),
                                  neap_transpose(noise(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 2), 0, 1)};
    neap_check_report report = {.size = sizeof report};
    cr_expect_eq(neap_check_gradients(ctx, product, inputs, 3, .user = &factors, .report = &report),
                 NEAP_CHECK_WRONG);
    cr_expect(report.tensor == 2 && report.element == 4 && report.comparisons == 9, "%s",
              report.text);
    cr_expect_float_eq(report.analytic / report.numeric, 2, 1e-6);
    cr_expect_gt(report.error, 1);
    cr_expect_not_null(strstr(report.text, "wrong"), "%s", report.text);
}

TEST(checker, finds_one_wrong_element_of_a_large_tensor_and_bisects_to_it) {
    neap_tensor factors = neap_ones(ctx, NEAP_F64, NEAP_SHAPE(2000));
    const neap_tensor inputs[] = {VECTOR(ctx, NEAP_I32, 1), VECTOR(ctx, NEAP_F64, 3),
                                  noise(ctx, NEAP_F64, NEAP_SHAPE(2000), 1)};
    neap_check_report report = {.size = sizeof report};
    cr_expect_eq(neap_check_gradients(ctx, product, inputs, 3, .user = &factors),
                 NEAP_CHECK_PASSED);
    neap_assign(neap_slice(factors, 0, 1234, 1235), neap_scalar_like(factors, 0));
    cr_expect_eq(neap_check_gradients(ctx, product, inputs, 3, .user = &factors, .report = &report),
                 NEAP_CHECK_WRONG);
    cr_expect(report.tensor == 2 && report.element == 1234 && report.comparisons < 100, "%s",
              report.text);
}

static neap_tensor call_layer(const neap_tensor *inputs, void *user) {
    return neap_call(user, inputs[0]);
}

static neap_tensor ignore_weight(const neap_tensor *inputs, void *user) {
    return neap_mul(inputs[0], neap_detach(neap_weight(user, "up.bias")));
}

TEST(checker, checks_parameters_under_dropout_and_leaves_them_as_they_were) {
    neap_ctx *doubles = OPEN(.dtype = NEAP_F64);
    neap_layer *mlp = neap_mlp(neap_root(doubles), "mlp", 3, 3, .dropout = 0.5);
    neap_tensor x = noise(doubles, NEAP_F64, NEAP_SHAPE(4, 3), 1),
                bias = neap_weight(mlp, "up.bias");
    neap_backward(neap_sum(neap_call(mlp, x)));
    struct values weights = weights_of(mlp), gradients = gradients_of(mlp);
    int64_t before = neap_live_bytes(doubles, NEAP_MEMORY_WORKING);

    neap_check_report report = {.size = sizeof report};
    cr_expect_eq(neap_check_gradients(doubles, call_layer, &x, 1, .user = mlp, .parameters = &bias,
                                      .parameter_count = 1, .report = &report),
                 NEAP_CHECK_PASSED, "%s", report.text);
    cr_expect_eq(report.comparisons, 15);
    cr_expect_eq(neap_check_gradients(doubles, ignore_weight, &x, 1, .user = mlp,
                                      .parameters = &bias, .parameter_count = 1, .report = &report),
                 NEAP_CHECK_WRONG);
    cr_expect_eq(report.tensor, 1);
    cr_expect_eq(neap_live_bytes(doubles, NEAP_MEMORY_WORKING), before);
    EXPECT_SAME_BITS(weights_of(mlp), weights);
    EXPECT_SAME_BITS(gradients_of(mlp), gradients);
    close_context(doubles);
}

TEST(checker, works_inside_a_scope_that_records_nothing) {
    neap_no_grad(ctx);
    cr_expect_eq(verdict_on(square, VECTOR(ctx, NEAP_F32, 1, 2), 1), NEAP_CHECK_PASSED);
}

static neap_tensor to_integers(const neap_tensor *inputs, void *user) {
    return neap_cast(inputs[0], NEAP_I32);
}

static neap_tensor misshapen(const neap_tensor *inputs, void *user) {
    return neap_reshape(inputs[0], NEAP_SHAPE(7));
}

TEST(checker, says_why_it_cannot_run) {
    neap_tensor x = VECTOR(ctx, NEAP_F64, 1, 2), single = neap_variable(neap_cast(x, NEAP_F32));
    cr_expect_eq(verdict_on(misshapen, x, 0), NEAP_CHECK_ERROR);
    EXPECT_ERROR(ctx, NEAP_ERROR_SHAPE, "reshape");
    EXPECT_REFUSED(verdict_on(to_integers, x, 0), DTYPE, "32");
    EXPECT_REFUSED(verdict_on(NULL, x, 0), ARGUMENT, "function");
    EXPECT_REFUSED(neap_check_gradients(ctx, maximum, &x, -1), ARGUMENT, "counts");
    EXPECT_REFUSED(neap_check_gradients(ctx, maximum, &x, 1, .step = 0), ARGUMENT, "step");
    EXPECT_REFUSED(neap_check_gradients(ctx, maximum, &x, 1, .relative_tolerance = NAN), ARGUMENT,
                   "tolerance");
    EXPECT_REFUSED(
        neap_check_gradients(ctx, maximum, &x, 1, .parameters = &single, .parameter_count = 1),
        DTYPE, "f64");
    EXPECT_REFUSED(
        neap_check_gradients(ctx, maximum, &x, 1, .parameters = &x, .parameter_count = 1), ARGUMENT,
        "variable");
}
