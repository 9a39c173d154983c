/* Captured forward passes: their inputs and outputs, users' own ops, and mistakes. */
#include "tests/capture/twins.h"

static void give_views(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = outputs[1] = neap_neg(inputs[0]);
    outputs[2] = inputs[0];
    outputs[3] = neap_slice(neap_exp(inputs[0]), 0, 0, 0);
    outputs[4] = neap_transpose(neap_add(inputs[0], VECTOR(inputs[0].ctx, NEAP_F32, 10, 20)), 0, 1);
}

TEST(captured_forward, outputs_may_be_views_twins_inputs_or_empty) {
    neap_capture *capture = neap_capture_forward(ctx, give_views, NULL);
    neap_tensor rows = counting(ctx, NEAP_F32, NEAP_SHAPE(4, 2)), y[5];
    for (int first = 0; first < 3; first++) { /* windows of one tensor, each at another address */
        neap_tensor x = neap_slice(rows, 0, first, first + 2);
        neap_replay(capture, &x, 1, y, 5);
    }
    EXPECT_CALLS(capture, 1, 2);
    neap_assign(y[0], neap_scalar(ctx, NEAP_F32, 0));
    EXPECT_VALUES(y[1], -4, -5, -6, -7);
    EXPECT_VALUES(y[2], 4, 5, 6, 7);
    EXPECT_SHAPE(y[3], 0, 2);
    EXPECT_VALUES(y[4], 14, 16, 25, 27);
}

TEST(captured_forward, a_layer_gives_the_same_bits_for_inputs_of_any_layout) {
    neap_layer *layer = neap_linear(neap_root(ctx), "net", 37, 5);
    neap_capture *capture = neap_capture_layer(layer);
    for (uint64_t seed = 0; seed < 2; seed++) {
        neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(37, 37), seed), y;
        neap_tensor forms[] = {x, neap_transpose(x, 0, 1),
                               neap_broadcast(neap_slice(x, 0, 1, 2), NEAP_SHAPE(37, 37))};
        for (int i = 0; i < LENGTH(forms); i++) {
            neap_scope scope = neap_no_grad(ctx);
            neap_replay(capture, &forms[i], 1, &y, 1);
            EXPECT_SAME_BITS(values_of(y), values_of(neap_call(layer, forms[i])));
            neap_scope_close(scope);
        }
    }
    EXPECT_CALLS(capture, 3, 3);
}

static void double_often(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = inputs[0];
    for (int i = 0; i < *(const int *)user; i++)
        outputs[0] = neap_mul_scalar(outputs[0], 2);
}

TEST(captured_forward, each_variant_has_its_own_recording_and_the_oldest_go) {
    int times = 0;
    neap_capture *capture = neap_capture_forward(ctx, double_often, &times);
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1), y;
    for (int call = 0; call < 4; call++) {
        times = 1 + call % 2;
        neap_set_variant(capture, times);
        neap_replay(capture, &x, 1, &y, 1);
        EXPECT_VALUES(y, 1 << times);
    }
    EXPECT_CALLS(capture, 2, 2);
    times = 0;
    for (int variant = 1; variant <= 257; variant++) {
        neap_set_variant(capture, variant);
        neap_replay(capture, NULL, 0, NULL, 0);
    }
    for (int variant = 2; variant >= 1; variant--) {
        neap_set_variant(capture, variant);
        neap_replay(capture, NULL, 0, NULL, 0);
    }
    EXPECT_CALLS(capture, 2 + 257 + 1, 2 + 1);
}

static void replay_inner(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    neap_replay(user, inputs, 1, outputs, 1);
    neap_replay(user, outputs, 1, outputs, 1);
}

TEST(captured_forward, a_capture_inside_another_becomes_part_of_it) {
    neap_layer *dropout = neap_dropout(neap_root(ctx), "drop", 0.5);
    neap_capture *outer = neap_capture_forward(ctx, replay_inner, neap_capture_layer(dropout));
    neap_tensor x = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(64)), y;
    for (int step = 0; step < 2; step++) {
        neap_set_step(ctx, step);
        neap_replay(outer, &x, 1, &y, 1);
        neap_tensor third = neap_call(dropout, x);
        neap_set_step(ctx, step);
        EXPECT_CLOSE(y, neap_call(dropout, neap_call(dropout, x)), 0);
        EXPECT_CLOSE(third, neap_call(dropout, x), 0);
    }
    EXPECT_CALLS(outer, 1, 1);
}

static void checked_root(const neap_kernel_call *call) {
    const float *x = call->inputs[0].data;
    if (*x < 0)
        neap_fail(call->ctx, "got %g", *x);
    *(float *)call->outputs[0].data = sqrtf(*x);
}

static void root_of_double(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = neap_neg(neap_apply_op(user, neap_mul_scalar(inputs[0], 2)));
}

TEST(captured_forward, a_raw_op_runs_on_every_replay_and_may_fail_there) {
    if (!test_device_is_host())
        skip_test("the op is the host's");
    neap_op *op = neap_raw_op(ctx, "root", checked_root, NULL);
    neap_capture *capture = neap_capture_forward(ctx, root_of_double, op);
    neap_tensor y;
    neap_replay(capture, (neap_tensor[]){VECTOR(ctx, NEAP_F32, 2)}, 1, &y, 1);
    neap_replay(capture, (neap_tensor[]){VECTOR(ctx, NEAP_F32, 8)}, 1, &y, 1);
    EXPECT_VALUES(y, -4);
    neap_replay(capture, (neap_tensor[]){VECTOR(ctx, NEAP_F32, -1)}, 1, &y, 1);
    EXPECT_ERROR(ctx, NEAP_ERROR_USER, "root got -2");
    EXPECT_CALLS(capture, 1, 2);
}

enum mistake { READS, FETCHES, WRITES_INPUT, SETS_STEP, GIVES_NOTHING, NONE };

static void make_mistake(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    neap_ctx *ctx = inputs[0].ctx;
    double value = 0;
    switch (*(const enum mistake *)user) {
    case READS: neap_item(inputs[0], &value); break;
    case FETCHES: {
        neap_batcher *batcher = neap_examples(ctx, 1, 1);
        neap_next_batch(batcher);
        neap_batch(batcher, NEAP_F64, NEAP_SCALAR, &value);
        break;
    }
    case WRITES_INPUT: neap_assign(inputs[0], neap_neg(inputs[0])); break;
    case SETS_STEP: neap_set_step(ctx, 3); break;
    case GIVES_NOTHING: return;
    default: break;
    }
    outputs[0] = neap_neg(inputs[0]);
}

TEST(captured_forward, what_a_replay_could_not_repeat_is_an_error_that_says_why) {
    static const char *const reasons[] = {
        [READS] = "item cannot read a value inside a capture, because a replay runs only kernels",
        [FETCHES] = "every replay would see the same one",
        [WRITES_INPUT] = "wrote to input 0, which is only a copy",
        [SETS_STEP] = "the step cannot change",
        [GIVES_NOTHING] = "did not set output 0"};
    enum mistake mistake;
    neap_capture *capture = neap_capture_forward(ctx, make_mistake, &mistake);
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1), y;
    for (mistake = READS; mistake < NONE; mistake++) {
        neap_status status = neap_replay(capture, &x, 1, &y, 1);
        cr_expect_neq(status, NEAP_OK);
        EXPECT_ERROR(ctx, status, reasons[mistake]);
    }
    neap_replay(capture, &x, 1, &y, 1);
    EXPECT_VALUES(y, -1);
    cr_expect_eq(neap_step(ctx), 0);
}

static neap_tensor squared_output(const neap_tensor *inputs, void *user) {
    return neap_sum(neap_square(neap_call(user, inputs[0])));
}

TEST(captured_forward, senseless_calls_are_refused) {
    neap_layer *layer = neap_linear(neap_root(ctx), "net", 1, 1);
    neap_optim *optim = neap_sgd(layer);
    neap_capture *forward = neap_capture_layer(layer);
    neap_capture *step = neap_capture_step(optim, squared_output, layer);
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1), y, variable = neap_variable(x);
    EXPECT_REFUSED(neap_capture_forward(ctx, NULL, NULL), ARGUMENT, "NULL");
    EXPECT_REFUSED(neap_capture_step(optim, NULL, NULL), ARGUMENT, "NULL");
    EXPECT_REFUSED(neap_replay(NULL, &x, 1, &y, 1), ARGUMENT, "NULL");
    EXPECT_REFUSED(neap_replay(forward, NULL, 1, &y, 1), ARGUMENT, "NULL for its inputs");
    EXPECT_REFUSED(neap_replay(forward, &x, 17, &y, 1), ARGUMENT, "0 to 16 inputs");
    EXPECT_REFUSED(neap_replay(forward, &x, 1, &y, -1), ARGUMENT, "0 to 16 outputs");
    EXPECT_REFUSED(neap_replay(step, &x, 1, &y, 1), ARGUMENT, "neap_replay_step");
    EXPECT_REFUSED(neap_replay_step(forward, &x, 1), ARGUMENT, "neap_replay");
    EXPECT_REFUSED(neap_replay_step(step, &variable, 1), ARGUMENT, "input 0", "detach");
    neap_drop(x);
    EXPECT_REFUSED(neap_replay(forward, &x, 1, &y, 1), HANDLE, "stale");
    cr_expect(isnan(neap_replay_step(NULL, NULL, 0)));
}
