/* Compares the pointwise cases with their formulas, and pins what happens at kinks and limits. */
#include "tests/autodiff/ops/trials.h"

#include <float.h>

/* The element that NumPy's broadcasting puts at `index` of a result with the shape `whole`. */
static double broadcast_at(struct values values, neap_shape shape, neap_shape whole,
                           int64_t index) {
    int64_t offset = 0, stride = 1;
    for (int back = 1; back <= shape.rank; back++) {
        int64_t size = shape.dims[shape.rank - back], whole_size = whole.dims[whole.rank - back];
        offset += index % whole_size % size * stride;
        index /= whole_size;
        stride *= size;
    }
    return values.at[offset];
}

static double as_stored(double value, neap_dtype dtype) {
    if (dtype == NEAP_U8)
        return (uint8_t)(int64_t)value;
    return dtype == NEAP_F32 ? (float)value : value;
}

static void expect_formula(const char *where, const struct op_case *op, const neap_tensor *inputs,
                           int count) {
    neap_tensor output = op->call(inputs);
    require_ok(where, inputs[0].ctx);
    neap_shape whole = neap_shape_of(output), shapes[MAX_INPUTS];
    neap_dtype dtype = neap_dtype_of(output);
    struct values operands[MAX_INPUTS], expected = new_values(elements_in(whole));
    for (int i = 0; i < count; i++) {
        operands[i] = values_of(inputs[i]);
        shapes[i] = neap_shape_of(inputs[i]);
    }
    for (int64_t index = 0; index < expected.count; index++) {
        double at[MAX_INPUTS] = {0};
        for (int i = 0; i < count; i++)
            at[i] = broadcast_at(operands[i], shapes[i], whole, index);
        expected.at[index] = as_stored(op->formula(at[0], at[1], at[2]), dtype);
    }
    double tolerance = dtype == NEAP_F32 ? 2e-6 : 1e-14;
    expect_close(where, values_of(output), expected, tolerance, tolerance / 4);
}

static void check_trial(const struct trial *trial, void *user) {
    if (!trial->op->formula)
        return;
    neap_scope scope = neap_scope_open(user);
    struct storage storage = make_storage(user, trial);
    neap_tensor inputs[MAX_INPUTS] = {0};
    for (int i = 0; i < storage.count; i++)
        inputs[i] = input_view(&storage, storage.tensors, i);
    expect_formula(trial_name(trial), trial->op, inputs, storage.count);
    neap_scope_close(scope);
}

TEST(pointwise, values_follow_their_formulas) {
    for_each_trial(SMALL, check_trial, ctx);
}

/* Every pair of these, so that a fast approximation cannot be right only near zero. */
static void expect_formulas_at_extremes(neap_ctx *ctx, neap_dtype dtype) {
    neap_tensor x = VECTOR(ctx, dtype, 0, 1, -1, 2, -0.5, 1e-30, -1e-30, 1e-4, 5.5, -5.5, 20, -20,
                           87, -87, 89, -104, 710, -750, 12345.678, 3e9, -3e9, 1e19, -1e30, FLT_MAX,
                           INFINITY, -INFINITY, NAN);
    const neap_tensor inputs[MAX_INPUTS] = {x, neap_reshape(x, NEAP_SHAPE(-1, 1))};
    for (const struct op_case *op = op_cases; op < op_cases + op_case_count; op++) {
        if (!op->formula || !(op->dtypes & FLOATS) || op->inputs->small[0][0] == '?')
            continue;
        expect_formula(text("%s of %s", op->name, neap_dtype_name(dtype)), op, inputs,
                       strchr(op->inputs->small[0], ' ') ? 2 : 1);
    }
}

TEST(pointwise, values_follow_their_formulas_at_extremes) {
    expect_formulas_at_extremes(ctx, NEAP_F32);
    expect_formulas_at_extremes(ctx, NEAP_F64);
}

static neap_tensor slope(neap_activation_function *function, neap_tensor at) {
    neap_tensor x = neap_variable(at);
    neap_backward(neap_sum(function(x)));
    return neap_grad(x);
}

TEST(pointwise, saturated_activations_have_the_slope_of_their_asymptote) {
    neap_tensor far = VECTOR(ctx, NEAP_F32, -1e10, -1e4, -100, 100, 1e4, 1e10);
    EXPECT_NEAR(slope(neap_tanh, far), 1e-6, 0, 0, 0, 0, 0, 0);
    EXPECT_NEAR(slope(neap_sigmoid, far), 1e-6, 0, 0, 0, 0, 0, 0);
    EXPECT_NEAR(slope(neap_gelu, far), 1e-6, 0, 0, 0, 1, 1, 1);
    EXPECT_NEAR(slope(neap_gelu_tanh, far), 1e-6, 0, 0, 0, 1, 1, 1);
    EXPECT_NEAR(slope(neap_silu, far), 1e-6, 0, 0, 0, 1, 1, 1);
}

TEST(pointwise, relu_and_abs_are_flat_at_zero) {
    EXPECT_VALUES(slope(neap_relu, VECTOR(ctx, NEAP_F32, -1, 0, 1)), 0, 0, 1);
    EXPECT_VALUES(slope(neap_abs, VECTOR(ctx, NEAP_F32, -1, 0, 1)), -1, 0, 1);
}

TEST(pointwise, tied_operands_share_the_gradient) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 1, 2, 3));
    neap_tensor y = neap_variable(VECTOR(ctx, NEAP_F32, 3, 2, 1));
    neap_backward(neap_sum(neap_add(neap_maximum(x, y), neap_mul_scalar(neap_minimum(x, y), 10))));
    EXPECT_VALUES(neap_grad(x), 10, 5.5, 1);
    EXPECT_VALUES(neap_grad(y), 1, 5.5, 10);
}

TEST(pointwise, powers_of_zero_have_finite_gradients) {
    neap_tensor base = neap_variable(VECTOR(ctx, NEAP_F32, 0, 0, 0));
    neap_tensor power = neap_variable(VECTOR(ctx, NEAP_F32, 0, 1, 2));
    neap_backward(neap_sum(neap_pow(base, power)));
    EXPECT_VALUES(neap_grad(base), 0, 1, 0);
    EXPECT_VALUES(neap_grad(power), 0, 0, 0);
}

TEST(pointwise, where_keeps_the_other_branch_out_of_values_and_gradients) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 1, NAN));
    neap_tensor y = neap_variable(VECTOR(ctx, NEAP_F32, INFINITY, 2));
    neap_tensor chosen = neap_where(VECTOR(ctx, NEAP_BOOL, 1, 0), x, y);
    EXPECT_VALUES(chosen, 1, 2);
    neap_backward_from(chosen, VECTOR(ctx, NEAP_F32, INFINITY, 3));
    EXPECT_VALUES(neap_grad(x), INFINITY, 0);
    EXPECT_VALUES(neap_grad(y), 0, 3);
}

TEST(pointwise, integers_wrap) {
    neap_tensor limits = VECTOR(ctx, NEAP_I32, INT32_MAX, INT32_MIN);
    EXPECT_VALUES(neap_add_scalar(limits, 1), INT32_MIN, INT32_MIN + 1);
    EXPECT_VALUES(neap_neg(limits), -INT32_MAX, INT32_MIN);
    EXPECT_VALUES(neap_abs(limits), INT32_MAX, INT32_MIN);
    EXPECT_VALUES(neap_square(limits), 1, 0);
    EXPECT_VALUES(neap_add_scalar(VECTOR(ctx, NEAP_U8, 255, 0), 2), 1, 2);
}

TEST(pointwise, int64_never_passes_through_a_double) {
    const int64_t large[] = {INT64_MAX - 2, INT64_MAX - 1};
    neap_tensor x = neap_from_array(ctx, NEAP_I64, NEAP_SHAPE(2), large);
    neap_tensor first = neap_slice(x, 0, 0, 1);
    EXPECT_VALUES(neap_sub(neap_add_scalar(x, 1), first), 1, 2);
    EXPECT_VALUES(neap_sub(neap_clamp(x, 0, INFINITY), first), 0, 1);
    EXPECT_VALUES(neap_sub(neap_max(x), first), 1);
    EXPECT_VALUES(neap_sub(neap_maximum(x, first), first), 0, 1);
    EXPECT_VALUES(neap_sum(x), -5);
    EXPECT_VALUES(neap_greater(x, first), 0, 1);
    EXPECT_VALUES(neap_argmax(x), 1);
}

TEST(pointwise, activations_have_the_slopes_of_their_asymptotes_at_huge_values) {
    static const struct {
        neap_tensor (*function)(neap_tensor);
        double right_slope;
    } cases[] = {{neap_gelu_tanh, 1}, {neap_gelu, 1}, {neap_silu, 1}, {neap_softplus, 1},
                 {neap_sigmoid, 0},   {neap_tanh, 0}, {neap_erf, 0}};
    for (int i = 0; i < LENGTH(cases); i++) {
        neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, -1e30, -1e20, -1e14, 1e14, 1e20, 1e30));
        neap_backward_from(cases[i].function(x), neap_ones(ctx, NEAP_F32, NEAP_SHAPE(6)));
        double slope = cases[i].right_slope;
        expect_close(text("function %d", i), values_of(neap_grad(x)),
                     LIST(0, 0, 0, slope, slope, slope), 0, 1e-6);
    }
}
