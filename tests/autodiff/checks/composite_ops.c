/* Users' ops in terms of other ops. */
#include "tests/autodiff/checks/planted.h"

TEST(composite_op, uses_its_own_backward) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 0, 1));
    neap_tensor y = neap_apply_op(wave_op(ctx, 3, NEAP_FLOATS), x);
    EXPECT_NEAR(y, 1e-6, 0, sin(1));
    neap_backward(neap_sum(y));
    EXPECT_NEAR(neap_grad(x), 1e-6, 3, 3 * cos(1));
}

TEST(composite_op, a_derivative_that_is_one_percent_off_is_caught_and_named_in_either_dtype) {
    neap_tensor x = TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 2), 1.5, 1.4, 0.1, 1.3);
    neap_check_report report = {.size = sizeof report};
    const uint32_t dtypes[] = {NEAP_FLOATS, NEAP_BIT(NEAP_F32)};
    for (int i = 0; i < LENGTH(dtypes); i++) {
        neap_expect_gradients(ctx, wave_op(ctx, 1, dtypes[i]), &x, 1);
        EXPECT_VERDICT(
            neap_check_gradients(ctx, wave_op(ctx, 1.01, dtypes[i]), &x, 1, .report = &report),
            WRONG, "wave: wrong gradient: input 0 at [1, 0]", i ? "in f32" : "in f64");
        cr_expect(report.tensor == 0 && report.element == 2 && report.error > 1);
        cr_expect_float_eq(report.analytic / report.numeric, 1.01, 1e-3);
    }
}

static void product_and_first(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = neap_mul(inputs[0], inputs[1]);
    outputs[1] = user ? NEAP_NONE : inputs[0];
}

TEST(composite_op, without_a_backward_is_differentiated_by_the_tape) {
    neap_op *op =
        neap_composite_op(ctx, "pair", product_and_first, NULL, .inputs = 2, .outputs = 2);
    neap_tensor inputs[] = {neap_variable(VECTOR(ctx, NEAP_F32, 2, 3)), VECTOR(ctx, NEAP_F32, 5)};
    neap_tensor outputs[2];
    neap_apply_op_many(op, inputs, 2, outputs, 2);
    neap_backward(neap_sum(neap_add(outputs[0], outputs[1])));
    EXPECT_VALUES(neap_grad(inputs[0]), 6, 6);
    neap_expect_gradients(ctx, op, inputs, 2);
}

static void forgets_second_output(const neap_tensor *inputs, const neap_tensor *outputs,
                                  const neap_tensor *output_gradients, neap_tensor *input_gradients,
                                  void *user) {
    input_gradients[0] = neap_mul(output_gradients[0], inputs[1]);
    input_gradients[1] = neap_mul(output_gradients[0], inputs[0]);
}

TEST(composite_op, every_output_is_checked) {
    neap_op *op = neap_composite_op(ctx, "pair", product_and_first, forgets_second_output,
                                    .inputs = 2, .outputs = 2);
    neap_tensor inputs[] = {VECTOR(ctx, NEAP_F32, 2, 3), VECTOR(ctx, NEAP_F32, 5, 7)};
    neap_check_report report = {.size = sizeof report};
    EXPECT_VERDICT(neap_check_gradients(ctx, op, inputs, 2, .report = &report), WRONG, "input 0");
}

TEST(composite_op, answers_for_its_mistakes_by_name) {
    neap_op *op = neap_composite_op(ctx, "pair", product_and_first, forgets_second_output,
                                    .inputs = 2, .outputs = 2);
    neap_tensor two = VECTOR(ctx, NEAP_F32, 2, 3), outputs[2];
    neap_tensor inputs[] = {two, VECTOR(ctx, NEAP_F32, 1, 2, 3)};
    EXPECT_REFUSED(neap_apply_op_many(op, inputs, 2, outputs, 2), SHAPE, "pair", "[2]", "[3]");
    inputs[1] = neap_cast(two, NEAP_F64);
    EXPECT_REFUSED(neap_apply_op_many(op, inputs, 2, outputs, 2), DTYPE, "pair", "neap_cast");
    inputs[1] = neap_variable(VECTOR(ctx, NEAP_F32, 1));
    neap_apply_op_many(op, inputs, 2, outputs, 2);
    EXPECT_REFUSED(neap_backward(neap_sum(outputs[0])), SHAPE,
                   "pair gave a gradient of f32 [2] for input 1, which is f32 [1]");
    op = neap_composite_op(ctx, "lazy", product_and_first, NULL, .inputs = 2, .outputs = 2,
                           .user = &op);
    EXPECT_REFUSED(neap_apply_op_many(op, inputs, 2, outputs, 2), HANDLE, "lazy", "output 1");
}

static void drop(const neap_tensor *inputs, neap_tensor *outputs, void *ctx) {
    outputs[0] = neap_apply_dropout(inputs[0], 0.5, neap_call_key(ctx));
}

static void drop_backward(const neap_tensor *inputs, const neap_tensor *outputs,
                          const neap_tensor *output_gradients, neap_tensor *input_gradients,
                          void *ctx) {
    cr_expect(neap_is_none(inputs[0]) && neap_is_none(outputs[0]));
    drop(output_gradients, input_gradients, ctx);
}

TEST(composite_op, backward_sees_the_key_that_forward_saw) {
    neap_op *op = neap_composite_op(ctx, "drop", drop, drop_backward, .user = ctx,
                                    .saved_inputs = 0, .saved_outputs = 0);
    neap_tensor x = neap_variable(neap_ones(ctx, NEAP_F32, NEAP_SHAPE(64)));
    neap_tensor y = neap_call(op_layer(neap_root(ctx), "layer", op), x);
    neap_backward(neap_sum(y));
    EXPECT_SAME_BITS(values_of(neap_grad(x)), values_of(y));
}

TEST(composite_op, gives_the_stored_bits_in_a_reversed_block) {
    neap_layer *stack = neap_reversible(neap_root(ctx), "stack", .chunk_rows = 2);
    neap_layer *block = neap_coupling(stack, NULL), *f = neap_sequential(block, "f");
    neap_linear(f, NULL, 3, 3);
    op_layer(f, NULL, wave_op(ctx, 1, NEAP_BIT(NEAP_F32)));
    neap_linear(block, "g", 3, 3);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(4, 3), 1);
    neap_backward(neap_sum(neap_square(neap_call(stack, x))));
    struct values reversed = gradients_of(stack);
    neap_expect_gradients(ctx, stack, &x, 1);

    neap_zero_grads(stack);
    neap_set_policy(stack, NEAP_POLICY_STORE);
    neap_backward(neap_sum(neap_square(neap_call(stack, x))));
    EXPECT_SAME_BITS(reversed, gradients_of(stack));
}
