/* The tape: what it records, what it holds on to, and what it refuses. */
#include "tests/support/support.h"

static neap_tensor variable(neap_ctx *ctx, double value) {
    return neap_variable(neap_scalar(ctx, NEAP_F64, value));
}

TEST(tape, a_value_that_is_used_many_times_gets_every_contribution) {
    neap_tensor a = variable(ctx, 2), b = variable(ctx, 3), x = neap_add(a, b);
    cr_assert_eq(neap_backward(neap_add(neap_mul(x, a), neap_mul(x, x))), NEAP_OK);
    EXPECT_VALUES(neap_grad(a), 17);
    EXPECT_VALUES(neap_grad(b), 12);
}

TEST(tape, a_ladder_of_diamonds_takes_linear_time) {
    neap_tensor x = variable(ctx, 1), y = x;
    for (int i = 0; i < 100; i++)
        y = neap_add(y, neap_reshape(y, NEAP_SCALAR));
    neap_backward(y);
    EXPECT_VALUES(neap_grad(x), 0x1p100);
}

TEST(tape, gradients_of_broadcast_operands_are_summed) {
    neap_tensor a = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(2, 1), 1));
    neap_tensor b = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(1, 3), 2));
    neap_backward(neap_sum(neap_add(a, b)));
    EXPECT_SHAPE(neap_grad(a), 2, 1);
    EXPECT_VALUES(neap_grad(a), 3, 3);
    EXPECT_VALUES(neap_grad(b), 2, 2, 2);
}

TEST(tape, gradients_accumulate_until_they_are_zeroed) {
    neap_tensor x = variable(ctx, 3);
    EXPECT_VALUES(neap_grad(x), 0);
    neap_backward(neap_square(x));
    neap_backward(x);
    EXPECT_VALUES(neap_grad(x), 7);
    neap_zero_grad(x);
    EXPECT_VALUES(neap_grad(x), 0);
    neap_backward(neap_neg(x));
    EXPECT_VALUES(neap_grad(x), -1);
}

/* A pass through a norm and a linear layer, for rows that each normalise to (-1, 1). */
static void pass_rows(const neap_tensor *weights, int64_t rows) {
    neap_tensor x = counting(weights[0].ctx, NEAP_F32, NEAP_SHAPE(rows, 2));
    x = neap_apply_layer_norm(x, weights[0], weights[1], 0);
    neap_backward(neap_sum(neap_apply_linear(x, weights[2], weights[3])));
}

TEST(tape, a_first_arrival_replaces_a_stale_gradient_and_later_ones_add) {
    const neap_tensor weights[] = {neap_variable(VECTOR(ctx, NEAP_F32, 1, 1)),
                                   neap_variable(VECTOR(ctx, NEAP_F32, 0, 0)),
                                   neap_variable(TENSOR(ctx, NEAP_F32, NEAP_SHAPE(1, 2), 2, 3)),
                                   neap_variable(VECTOR(ctx, NEAP_F32, 0))};
    const struct values of_one_row[] = {LIST(-2, 3), LIST(2, 3), LIST(-1, 1), LIST(1)};
    double rows_held[LENGTH(weights)] = {0};
    for (int stale = 0; stale < 1 << LENGTH(weights); stale++) {
        int rows = stale % 3;
        for (int i = 0; i < LENGTH(weights); i++) {
            if (stale >> i & 1)
                neap_zero_grad(weights[i]);
            rows_held[i] = (stale >> i & 1 ? 0 : rows_held[i]) + rows;
        }
        pass_rows(weights, rows);
        for (int i = 0; i < LENGTH(weights); i++)
            EXPECT_CLOSE(
                neap_grad(weights[i]),
                neap_mul_scalar(tensor_of(ctx, NEAP_F32, neap_shape_of(weights[i]), of_one_row[i]),
                                rows_held[i]),
                1e-6);
    }
}

TEST(tape, the_callers_gradient_is_never_overwritten_or_shared) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 1, 2)), y = neap_variable(x);
    neap_tensor given = VECTOR(ctx, NEAP_F32, 10, 20);
    neap_backward_from(neap_add(neap_add(x, y), neap_square(x)), given);
    neap_backward_from(y, given);
    EXPECT_VALUES(given, 10, 20);
    EXPECT_VALUES(neap_grad(x), 30, 100);
    EXPECT_VALUES(neap_grad(y), 20, 40);
    neap_backward_from(neap_add(neap_mul_scalar(y, 2), y), neap_grad(y));
    EXPECT_VALUES(neap_grad(y), 80, 160);
}

TEST(tape, nothing_flows_through_detach_no_grad_or_a_frozen_variable) {
    neap_tensor x = variable(ctx, 3), frozen = variable(ctx, 5);
    neap_set_trainable(frozen, false);
    neap_scope scope = neap_no_grad(ctx), inner = neap_scope_open(ctx);
    neap_tensor unrecorded = neap_scope_return(scope, neap_scope_return(inner, neap_square(x)));
    cr_expect_not(neap_needs_grad(unrecorded) || neap_needs_grad(neap_detach(x)));
    cr_expect_not(neap_needs_grad(neap_neg(frozen)) || neap_needs_grad(neap_cast(x, NEAP_I32)));
    neap_backward(neap_mul(neap_mul(x, neap_detach(x)), neap_add(unrecorded, frozen)));
    EXPECT_VALUES(neap_grad(x), 42);
    EXPECT_VALUES(neap_grad(frozen), 0);
    neap_set_trainable(frozen, true);
    neap_backward(neap_square(frozen));
    EXPECT_VALUES(neap_grad(frozen), 10);
}

TEST(tape, a_variable_is_a_copy_with_no_past) {
    neap_tensor first = variable(ctx, 3), second = neap_variable(neap_square(first));
    neap_backward(neap_square(second));
    EXPECT_VALUES(neap_grad(first), 0);
    EXPECT_VALUES(neap_grad(second), 18);
}

TEST(tape, outlives_the_handles_of_what_it_needs) {
    neap_tensor x = variable(ctx, 3);
    neap_scope scope = neap_scope_open(ctx);
    neap_tensor loss = neap_scope_return(scope, neap_mul(neap_square(x), variable(ctx, 5)));
    neap_backward(loss);
    EXPECT_VALUES(neap_grad(x), 30);
}

TEST(tape, two_losses_with_separate_pasts_are_independent) {
    neap_tensor x = variable(ctx, 3), first = neap_square(x), second = neap_mul_scalar(x, 10);
    neap_backward(first);
    EXPECT_VALUES(neap_grad(x), 6);
    neap_backward(second);
    EXPECT_VALUES(neap_grad(x), 16);
}

TEST(tape, a_second_pass_over_the_same_ops_is_an_error) {
    neap_tensor shared = neap_square(variable(ctx, 3));
    neap_tensor first = neap_neg(shared), second = neap_exp(shared);
    cr_assert_eq(neap_backward(first), NEAP_OK);
    EXPECT_REFUSED(neap_backward(first), ARGUMENT, "earlier backward");
    EXPECT_REFUSED(neap_backward(second), ARGUMENT, "earlier backward");
    EXPECT_VALUES(shared, 9);
}

TEST(tape, misuse_is_named) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 1, 2)), y = neap_neg(x);
    EXPECT_REFUSED(neap_backward(y), SHAPE, "[2]", "one element");
    EXPECT_REFUSED(neap_backward(neap_sum(neap_detach(x))), ARGUMENT, "variable");
    EXPECT_REFUSED(neap_backward_from(y, VECTOR(ctx, NEAP_F32, 1, 2, 3)), SHAPE, "[2]", "[3]");
    EXPECT_REFUSED(neap_backward_from(y, VECTOR(ctx, NEAP_F64, 1, 2)), DTYPE, "f32", "f64");
    EXPECT_REFUSED(neap_variable(VECTOR(ctx, NEAP_I32, 1)), DTYPE, "int32");
    EXPECT_REFUSED(neap_grad(y), ARGUMENT, "variable");
    EXPECT_REFUSED(neap_zero_grad(y), ARGUMENT, "variable");
    EXPECT_REFUSED(neap_set_trainable(y, false), ARGUMENT, "variable");
}

TEST(overwriting, what_a_derivative_reads_is_an_error) {
    for (int through_view = 0; through_view < 2; through_view++) {
        neap_tensor x = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(2, 2)), weight = neap_variable(x);
        neap_tensor loss = neap_sum(neap_matmul(x, weight));
        neap_assign(through_view ? neap_slice(neap_detach(x), 1, 1, 2) : x, neap_scalar_like(x, 5));
        EXPECT_REFUSED(neap_backward(loss), ARGUMENT, "matmul", "overwritten");
    }
}

TEST(overwriting, a_saved_result_index_or_mask_is_an_error) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 1, 2)), zero = neap_scalar_like(x, 0);
    neap_tensor indices = VECTOR(ctx, NEAP_I64, 1), mask = VECTOR(ctx, NEAP_BOOL, 1, 0);
    neap_tensor result = neap_exp(x), loss = neap_sum(result);
    neap_assign(neap_detach(result), zero);
    EXPECT_REFUSED(neap_backward(loss), ARGUMENT, "exp", "overwritten");
    loss = neap_sum(neap_gather(x, 0, indices));
    neap_assign(indices, zero);
    EXPECT_REFUSED(neap_backward(loss), ARGUMENT, "gather", "overwritten");
    loss = neap_sum(neap_where(mask, x, zero));
    neap_assign(mask, zero);
    EXPECT_REFUSED(neap_backward(loss), ARGUMENT, "where", "overwritten");
}

TEST(overwriting, a_weight_by_an_update_or_a_gradient_by_another_pass_is_an_error) {
    neap_tensor weight = neap_parameter(neap_root(ctx), "w", NEAP_SCALAR, NEAP_CONSTANT(3));
    neap_optim *optim = neap_sgd(neap_root(ctx), .lr = 1);
    neap_tensor later = neap_square(weight);
    neap_backward(neap_square(weight));
    neap_update(optim);
    EXPECT_REFUSED(neap_backward(later), ARGUMENT, "overwritten");

    neap_backward(neap_square(weight));
    later = neap_mul(neap_detach(neap_grad(weight)), neap_variable(weight));
    neap_backward(neap_square(weight));
    EXPECT_REFUSED(neap_backward(later), ARGUMENT, "overwritten");
}

TEST(overwriting, what_no_derivative_reads_is_harmless) {
    neap_tensor x = variable(ctx, 3), offset = neap_scalar_like(x, 1);
    neap_tensor loss = neap_mul_scalar(neap_add(x, offset), 2);
    neap_assign(offset, x);
    neap_assign(x, neap_scalar_like(x, 0));
    neap_backward(loss);
    EXPECT_VALUES(neap_grad(x), 2);
}

TEST(overwriting, recovery_from_a_pass_that_failed_halfway_clears_the_gradients) {
    neap_tensor early = variable(ctx, 1), late = variable(ctx, 1), x = neap_scalar_like(late, 2);
    neap_tensor product = neap_mul(early, x), loss = neap_add(product, neap_square(late));
    neap_assign(x, late);
    EXPECT_REFUSED(neap_backward(loss), ARGUMENT, "overwritten");
    EXPECT_VALUES(neap_grad(late), 0);

    neap_backward(neap_square(late));
    EXPECT_REFUSED(neap_reshape(x, NEAP_SHAPE(2)), SHAPE, "reshape");
    EXPECT_VALUES(neap_grad(late), 2);
}

static int64_t activations(const neap_ctx *ctx) {
    return neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS);
}

static neap_tensor repeat(neap_activation_function *function, neap_tensor x, int times) {
    neap_scope scope = neap_scope_open(x.ctx);
    for (int i = 0; i < times; i++)
        x = function(x);
    return neap_scope_return(scope, neap_sum(x));
}

TEST(tape_memory, holds_only_what_derivatives_read_and_frees_it_on_the_way_back) {
    const int64_t one = NEAP_KIB(16);
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(4096), 1));
    neap_grad(x);
    int64_t before = activations(ctx);
    repeat(neap_neg, x, 20);
    cr_expect_lt(activations(ctx) - before, one);

    neap_tensor loss = repeat(neap_tanh, x, 20);
    cr_expect_eq((activations(ctx) - before) / one, 20);
    neap_reset_peaks(ctx);
    neap_backward(loss);
    cr_expect_leq((neap_peak_bytes(ctx, NEAP_MEMORY_ACTIVATIONS) - before) / one, 22);
    cr_expect_lt(activations(ctx) - before, one);

    neap_drop(repeat(neap_tanh, x, 20));
    cr_expect_lt(activations(ctx) - before, one);
}

static neap_tensor compound(neap_tensor x, int times) {
    neap_tensor y = neap_copy(x);
    for (int i = 0; i < times; i++) {
        neap_scope scope = neap_scope_open(x.ctx);
        neap_tensor next = neap_scope_return(scope, neap_add(y, neap_mul_scalar(y, 1e-6)));
        neap_drop(y);
        y = next;
    }
    return y;
}

TEST(tape_memory, a_very_long_chain_needs_no_stack_to_run_backward_or_to_be_freed) {
    int times = test_device_is_host() ? 200000 : 2000;
    neap_ctx *plain = OPEN();
    neap_tensor x = variable(plain, 1);
    neap_backward(compound(x, times));
    EXPECT_NEAR(neap_grad(x), 1e-9, pow(1 + 1e-6, times));
    neap_drop(compound(x, times));
    close_context(plain);
}

TEST(gradients, a_loss_that_is_built_from_one_is_refused_unless_it_is_detached) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 3));
    neap_backward(neap_square(x));
    neap_tensor penalty = neap_sum(neap_square(neap_grad(x)));
    EXPECT_REFUSED(neap_backward(neap_add(neap_sum(x), penalty)), ARGUMENT, "neap_grad", "detach");
    neap_backward(neap_add(neap_sum(x), neap_detach(penalty)));
    EXPECT_VALUES(neap_grad(x), 7);
}

TEST(gradients, one_may_shape_a_layers_input_as_in_an_adversarial_example) {
    neap_layer *layer = neap_linear(neap_root(ctx), "l", 1, 1, .weight_init = NEAP_CONSTANT(2));
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 3));
    neap_backward(neap_call(layer, x));
    neap_tensor moved = neap_add(neap_detach(x), neap_grad(x));
    neap_zero_grads(layer);
    neap_backward(neap_call(layer, moved));
    EXPECT_VALUES(neap_grad(neap_weight(layer, "weight")), 5);
}
