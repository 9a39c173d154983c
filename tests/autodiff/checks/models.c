/* The gradient check on layers and whole models. */
#include "tests/autodiff/checks/planted.h"

/* Counts its calls in state, and fails on request. */
static void count_calls(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                        void *calls_left) {
    neap_tensor calls = neap_weight(self, "calls");
    neap_update_state(calls, neap_add_scalar(calls, 1));
    if ((*(int *)calls_left)-- == 0)
        neap_fail(neap_layer_context(self), "gave up");
    outputs[0] = inputs[0];
}

static neap_layer *build_model(neap_ctx *ctx, int *calls_left) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    neap_linear(net, "in", 2, 3);
    neap_dropout(net, "drop", 0.25);
    neap_layer *block = neap_coupling(neap_reversible(net, "body"), "block");
    neap_linear(block, "f", 3, 3, .weight_init = NEAP_CONSTANT(1e4));
    neap_dropout(block, "g", 0.5);
    neap_layer *counter = neap_callback(net, "counter", count_calls, .user = calls_left);
    neap_state(counter, "calls", neap_zeros(ctx, NEAP_F32, NEAP_SCALAR));
    return net;
}

/* All that can be seen of a model that is checked, or not, in the middle of a step. */
static struct values history(bool checks, bool keep_dtypes, int failing_call) {
    neap_ctx *ctx = OPEN(.seed = 3, .guard_memory = true);
    int calls_left = -1;
    neap_layer *net = build_model(ctx, &calls_left);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 1), small = neap_mul_scalar(x, 0);
    neap_assign(neap_weight(net, "in.bias"), neap_scalar_like(x, 1e-3));
    neap_backward(neap_sum(neap_call(net, small)));
    neap_tensor pending = neap_sum(neap_call(net, small));
    if (checks) {
        int64_t bytes = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
        calls_left = failing_call;
        neap_verdict verdict = neap_check_gradients(ctx, net, &x, 1, .keep_dtypes = keep_dtypes);
        cr_expect_eq(verdict == NEAP_CHECK_ERROR, failing_call >= 0, "%s", neap_message(ctx));
        calls_left = -1;
        neap_recover(ctx);
        cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_WORKING), bytes);
    }
    cr_expect_eq(neap_fraction_bits(neap_child(net, "body")), 20);
    cr_expect_eq(neap_dtype_of(neap_weight(net, "in.weight")), NEAP_F32);
    neap_backward(pending);
    struct values seen = join_values(weights_of(net), gradients_of(net));
    seen = join_values(seen, values_of(neap_call(net, x)));
    cr_expect_gt(largest_magnitude(seen), 2048, "x should overflow the range");
    close_context(ctx);
    return seen;
}

TEST(model_check, leaves_no_trace_even_after_an_error) {
    struct values unchecked = history(false, false, -1);
    const int failing_calls[] = {-1, 0, 20};
    for (int i = 0; i < 2 * LENGTH(failing_calls); i++)
        EXPECT_SAME_BITS(history(true, i % 2, failing_calls[i / 2]), unchecked);
}

static neap_layer *around_a_wave(neap_ctx *ctx, const char *name, double factor, neap_init last) {
    neap_layer *net = neap_sequential(neap_root(ctx), name), *inner = neap_sequential(net, "inner");
    neap_linear(inner, "up", 2, 3);
    op_layer(inner, "wave", wave_op(ctx, factor, NEAP_FLOATS));
    neap_linear(net, "down", 3, 2, .weight_init = last);
    return net;
}

TEST(model_check, a_derivative_that_is_one_percent_off_is_traced_to_the_weights_before_it) {
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 1);
    neap_check_report report = {.size = sizeof report};
    neap_layer *right = around_a_wave(ctx, "right", 1, NEAP_NORMAL(1));
    EXPECT_VERDICT(neap_check_gradients(ctx, right, &x, 1, .report = &report), PASSED, "right: ");
    cr_expect_eq(report.comparisons, neap_count(x) + neap_parameter_count(right));

    neap_layer *wrong = around_a_wave(ctx, "net", 1.01, NEAP_NORMAL(1));
    EXPECT_VERDICT(neap_check_gradients(ctx, wrong, &x, 1, .report = &report), WRONG,
                   "net: wrong gradient", "3 tensors are wrong, and the last is inner.up.bias");
    cr_expect_float_eq(report.analytic / report.numeric, 1.01, 1e-5);
}

TEST(model_check, a_path_that_starts_at_zero_hides_nothing) {
    neap_layer *net = around_a_wave(ctx, "net", 1.01, NEAP_CONSTANT(0));
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 1);
    cr_expect_eq(neap_check_gradients(ctx, net, &x, 1, .perturbation = 0), NEAP_CHECK_PASSED);
    cr_expect_eq(neap_check_gradients(ctx, net, &x, 1), NEAP_CHECK_WRONG);
}

TEST(model_check, passes_a_revnet_block_in_either_mode_and_keeps_its_statistics) {
    neap_layer *stack = neap_series(neap_root(ctx), "stack");
    neap_layer *block = neap_coupling(stack, "block", .split_axis = 1);
    neap_layer *f = neap_sequential(block, "f");
    neap_batch_norm(f, NULL, 1);
    neap_convolution(f, NULL, 1, 1, NEAP_SHAPE(1, 1));
    neap_group_norm(block, "g", 1, 1);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, 2, 2, 2), 1);
    struct values weights = weights_of(stack);
    for (int training = 0; training < 2; training++) {
        neap_set_training(ctx, training);
        neap_expect_reversible(ctx, stack, &x, 1);
        neap_expect_gradients(ctx, stack, &x, 1, .max_elements = 8);
    }
    EXPECT_SAME_BITS(weights_of(stack), weights);
}

static neap_tensor classify(const neap_tensor *inputs, void *model) {
    neap_tensor table = neap_weight(model, "embed.weight");
    neap_tensor hidden =
        neap_call(neap_child(model, "mlp"), neap_apply_embedding(inputs[0], table));
    return neap_cross_entropy(neap_apply_linear(hidden, table, NEAP_NONE), inputs[1]);
}

TEST(model_check, covers_a_model_that_a_function_runs_but_not_its_frozen_weights) {
    neap_layer *model = neap_module(neap_root(ctx), "model");
    neap_embedding(model, "embed", 100, 3);
    neap_freeze(neap_child(neap_mlp(model, "mlp", 3, 2), "up"));
    const neap_tensor inputs[] = {VECTOR(ctx, NEAP_I32, 1, 7), VECTOR(ctx, NEAP_I32, 7, 99)};
    neap_check_report report = {.size = sizeof report};
    EXPECT_VERDICT(neap_check_gradients(ctx, classify, inputs, 2, .user = model, .model = model,
                                        .report = &report),
                   PASSED, "in f64");
    cr_expect_eq(report.comparisons, 8 + 6 + 9, "directions in the table, the norm, and down");
}

static void ignore_one_element(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                               void *user) {
    neap_tensor weight = neap_weight(self, "gain");
    neap_tensor is_lost = neap_equal(counting(weight.ctx, NEAP_I32, NEAP_SHAPE(2, 3)),
                                     neap_scalar(weight.ctx, NEAP_I32, 5));
    outputs[0] = inputs[0];
    outputs[1] = neap_where(is_lost, neap_detach(weight), weight);
}

TEST(model_check, names_the_weight_and_the_index_behind_any_output) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    neap_layer *layer = neap_callback(net, "last", ignore_one_element, .outputs = 2);
    neap_parameter(layer, "gain", NEAP_SHAPE(2, 3), NEAP_CONSTANT(1));
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1);
    neap_check_report report = {.size = sizeof report};
    EXPECT_VERDICT(neap_check_gradients(ctx, net, &x, 1, .report = &report), WRONG,
                   "last.gain at [1, 2], where the gradient is 0 and finite differences give");
    cr_expect_str_eq(report.name, "last.gain");
    cr_expect(report.tensor == 1 && report.element == 5 && fabs(report.numeric) >= 0.5);
}

/* A step of 1e-3 along a random direction crosses many of these ReLUs' kinks. */
TEST(model_check, in_f32_kinks_raise_no_alarm_and_hide_no_error) {
    neap_ctx *unguarded = OPEN(.seed = 1);
    for (int i = 0; i < heavy(60, 2); i++) {
        bool is_right = i % 2 == 0;
        neap_layer *net = neap_sequential(neap_root(unguarded), NULL);
        neap_mlp(net, NULL, 6, 8, .activation = neap_relu);
        op_layer(net, NULL, wave_op(unguarded, is_right ? 1 : 1.01, NEAP_BIT(NEAP_F32)));
        neap_mlp(net, NULL, 6, 50, .activation = neap_relu);
        neap_tensor x = noise(unguarded, NEAP_F32, NEAP_SHAPE(2, 6), (uint64_t)i);
        neap_verdict verdict = neap_check_gradients(unguarded, net, &x, 1, .max_elements = 0);
        cr_expect_eq(verdict == NEAP_CHECK_WRONG, !is_right, "net %d", i);
    }
    close_context(unguarded);
}

static neap_tensor drifting(const neap_tensor *inputs, void *calls) {
    return neap_add_scalar(inputs[0], 1e-3 * ++*(int *)calls);
}

static neap_tensor times_f32(const neap_tensor *inputs, void *user) {
    return neap_mul(neap_sin(inputs[0]), neap_scalar(inputs[0].ctx, NEAP_F32, 3));
}

static neap_tensor logarithm(const neap_tensor *inputs, void *user) {
    return neap_log(inputs[0]);
}

TEST(model_check, an_impure_function_is_not_taken_for_a_kink) {
    int calls = 0;
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1, 2);
    neap_check_report report = {.size = sizeof report};
    EXPECT_VERDICT(neap_check_gradients(ctx, drifting, &x, 1, .user = &calls, .report = &report),
                   WRONG, "impure: the output at [0]");
}

TEST(model_check, code_that_insists_on_f32_is_checked_with_its_dtypes_kept) {
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1, 2, -40);
    EXPECT_REFUSED(neap_check_gradients(ctx, times_f32, &x, 1), DTYPE, "f64 and f32");
    neap_expect_gradients(ctx, times_f32, &x, 1, .keep_dtypes = true);
}

TEST(model_check, says_why_it_cannot_run) {
    neap_ctx *other = OPEN();
    neap_tensor x = VECTOR(ctx, NEAP_F32, -1, 2);
    neap_layer *layer = neap_linear(neap_root(ctx), "layer", 3, 3);
    neap_check_report report = {.size = sizeof report};
    EXPECT_VERDICT(neap_check_gradients(ctx, layer, &x, 1, .report = &report), ERROR,
                   "layer: linear wants [.., 3]");
    neap_recover(ctx);
    EXPECT_REFUSED(neap_check_gradients(ctx, (neap_layer *)NULL, &x, 1), ARGUMENT, "NULL");
    EXPECT_REFUSED(neap_check_gradients(ctx, layer, &x, 1, .perturbation = -1), ARGUMENT,
                   "perturbation");
    EXPECT_REFUSED(neap_check_gradients(ctx, logarithm, &x, 1), NOT_FINITE, "NaN");
    EXPECT_REFUSED(neap_check_gradients(ctx, wave_op(other, 1, NEAP_FLOATS), &x, 1), HANDLE,
                   "wave from another context");
    EXPECT_REFUSED(neap_check_gradients(ctx, layer, &x, 1, .model = neap_root(other)), HANDLE,
                   "another context");
    cr_expect_eq(neap_check_gradients(NULL, layer, &x, 1), NEAP_CHECK_ERROR);
    close_context(other);
}
