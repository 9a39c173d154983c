/* Users' ops over raw buffers. Those with kernels run on the host, whatever the test device. */
#include "tests/autodiff/checks/planted.h"

#define OPEN_HOST() require_open(neap_open(.seed = 1, .guard_memory = true))

/* From x [rows, width] and scale [width]: x * scale, the rows' sums of that, and their widths. */
static void scale_shapes(neap_kernel_call *call) {
    const neap_buffer *x = &call->inputs[0];
    if (x->shape.rank != 2 || call->inputs[1].count != x->shape.dims[1])
        neap_fail(call->ctx, "wants [rows, width] and [width]");
    call->outputs[1].shape = call->outputs[2].shape = NEAP_SHAPE(x->shape.dims[0]);
    call->outputs[2].dtype = NEAP_I32;
    call->scratch_bytes = x->count * (int64_t)sizeof(float);
}

static void scale_forward(const neap_kernel_call *call) {
    const float *x = call->inputs[0].data, *scale = call->inputs[1].data;
    float *y = call->outputs[0].data, *sums = call->outputs[1].data;
    int32_t *widths = call->outputs[2].data;
    int64_t width = call->inputs[1].count;
    for (int64_t i = 0; i < call->inputs[0].count; i++) {
        y[i] = x[i] * scale[i % width];
        sums[i / width] = (i % width ? sums[i / width] : 0) + y[i];
        widths[i / width] = (int32_t)width;
    }
}

static void scale_backward(const neap_kernel_call *call) {
    const float *x = call->inputs[0].data, *scale = call->inputs[1].data;
    const float *dy = call->output_gradients[0].data, *dsums = call->output_gradients[1].data;
    float *dx = call->input_gradients[0].data, *dscale = call->input_gradients[1].data;
    float *total = call->scratch;
    int64_t width = call->inputs[1].count;
    cr_expect(!call->output_gradients[2].data && !call->stream);
    cr_expect(!call->user || !call->outputs[0].data); /* the checker has it all saved */
    for (int64_t i = 0; i < call->inputs[0].count; i++) {
        total[i] = dy[i] + dsums[i / width];
        dx[i] = total[i] * scale[i % width];
        dscale[i % width] += total[i] * x[i];
    }
    if (call->user)
        *(uint32_t *)call->user = call->wanted;
}

static neap_op *scale_op(neap_ctx *ctx, void *wanted) {
    return neap_raw_op(ctx, "scale", scale_forward, scale_backward, .inputs = 2, .outputs = 3,
                       .shape_rule = scale_shapes, .saved_outputs = 0, .user = wanted);
}

TEST(raw_op, gets_dense_inputs_and_zeros_for_a_gradient_that_never_came) {
    neap_ctx *host = OPEN_HOST();
    uint32_t wanted = 0;
    neap_tensor scale = neap_variable(VECTOR(host, NEAP_F32, 2, -1)), outputs[3];
    neap_tensor inputs[] = {neap_transpose(counting(host, NEAP_F32, NEAP_SHAPE(2, 3)), 0, 1),
                            scale};
    neap_apply_op_many(scale_op(host, &wanted), inputs, 2, outputs, 3);
    EXPECT_VALUES(outputs[0], 0, -3, 2, -4, 4, -5);
    EXPECT_VALUES(outputs[1], -3, -2, -1);
    EXPECT_VALUES(outputs[2], 2, 2, 2);
    cr_expect(neap_needs_grad(outputs[0]) && !neap_needs_grad(outputs[2]));
    neap_backward(neap_sum(outputs[1]));
    EXPECT_VALUES(neap_grad(scale), 3, 12);
    cr_expect_eq(wanted, NEAP_BIT(1));
    close_context(host);
}

TEST(raw_op, without_f64_is_checked_in_f32_and_the_report_says_so) {
    neap_ctx *host = OPEN_HOST();
    neap_tensor inputs[] = {noise(host, NEAP_F32, NEAP_SHAPE(4, 3), 1),
                            noise(host, NEAP_F32, NEAP_SHAPE(3), 2)};
    neap_check_report report = {.size = sizeof report};
    EXPECT_VERDICT(neap_check_gradients(host, scale_op(host, NULL), inputs, 2, .report = &report),
                   PASSED, "in f32 on cpu", "scale has no f64", "step of 0.001", "0.002 relative");
    cr_expect(report.dtype == NEAP_F32 && report.step == 1e-3 && report.comparisons == 15);
    close_context(host);
}

TEST(raw_op, refuses_what_it_did_not_declare_by_name) {
    neap_ctx *host = OPEN_HOST();
    neap_op *op = scale_op(host, NULL);
    neap_tensor x = neap_ones(host, NEAP_F32, NEAP_SHAPE(2, 3)), outputs[3];
    neap_apply_op_many(op, (neap_tensor[]){x, neap_cast(x, NEAP_F64)}, 2, outputs, 3);
    EXPECT_ERROR(host, NEAP_ERROR_DTYPE, "scale does not take f64", "input 1");
    neap_apply_op_many(op, (neap_tensor[]){x, x}, 2, outputs, 3);
    EXPECT_ERROR(host, NEAP_ERROR_USER, "scale wants [rows, width]");
    cr_expect_not(neap_is_live(outputs[0]));
    neap_apply_op(op, x);
    EXPECT_ERROR(host, NEAP_ERROR_SHAPE, "scale takes 2 in and gives 3 out");
    neap_apply_op_many(op, (neap_tensor[]){x, VECTOR(ctx, NEAP_F32, 1, 2, 3)}, 2, outputs, 3);
    EXPECT_ERROR(host, NEAP_ERROR_HANDLE, "scale", "another context");
    op = neap_raw_op(host, "pair", scale_forward, NULL, .inputs = 2);
    neap_apply_op_many(op, (neap_tensor[]){x, VECTOR(host, NEAP_F32, 1)}, 2, outputs, 1);
    EXPECT_ERROR(host, NEAP_ERROR_SHAPE, "pair", "[2, 3]", "[1]");
    close_context(host);
}

static void note_stream(const neap_kernel_call *call) {
    *(int *)call->user = call->stream ? NEAP_DEVICE_CUDA : NEAP_DEVICE_HOST;
}

TEST(raw_op, runs_only_on_its_devices_and_gets_a_stream_on_a_gpu) {
    int seen = -1, here = test_device_is_host() ? NEAP_DEVICE_HOST : NEAP_DEVICE_CUDA;
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1);
    neap_op *op =
        neap_raw_op(ctx, "away", note_stream, NULL, .user = &seen, .devices = ~NEAP_BIT(here));
    EXPECT_REFUSED(neap_apply_op(op, x), DEVICE, "away does not run on");
    cr_expect_eq(seen, -1);
    op = neap_raw_op(ctx, "home", note_stream, NULL, .user = &seen, .devices = NEAP_BIT(here));
    neap_tensor y = neap_apply_op(op, neap_variable(x));
    cr_expect_eq(seen, here);
    EXPECT_REFUSED(neap_backward(y), ARGUMENT, "home has no backward");
}

/* Copies, and then writes one element too many where `user` says. */
enum spill { SPILL_NOWHERE, SPILL_OUTPUT, SPILL_GRADIENT };

static void copy_over(const neap_buffer *to, const neap_buffer *from, bool spills) {
    memcpy(to->data, from->data, (size_t)to->count * sizeof(float));
    if (spills)
        ((float *)to->data)[to->count] = 0;
}

static void spill_forward(const neap_kernel_call *call) {
    copy_over(call->outputs, call->inputs, *(enum spill *)call->user == SPILL_OUTPUT);
}

static void spill_backward(const neap_kernel_call *call) {
    copy_over(call->input_gradients, call->output_gradients,
              *(enum spill *)call->user == SPILL_GRADIENT);
}

TEST(raw_op, a_write_out_of_bounds_is_caught_and_named) {
    for (enum spill spill = SPILL_OUTPUT; spill <= SPILL_GRADIENT; spill++) {
        neap_ctx *host = OPEN_HOST();
        neap_op *op = neap_raw_op(host, "spill", spill_forward, spill_backward, .user = &spill);
        neap_tensor y = neap_call(op_layer(neap_root(host), "layer", op),
                                  neap_variable(VECTOR(host, NEAP_F32, 1, 2, 3)));
        cr_expect_eq(neap_error(host) != NEAP_OK, spill == SPILL_OUTPUT);
        neap_backward(neap_sum(y));
        EXPECT_ERROR(host, NEAP_ERROR_DEVICE, "layer: spill wrote past the end");
        close_context(host);
    }
}

TEST(raw_op, keeps_only_what_it_saves_and_notices_if_that_is_overwritten) {
    neap_ctx *host = OPEN_HOST();
    enum spill spill = SPILL_NOWHERE;
    neap_tensor x = neap_variable(neap_ones(host, NEAP_F32, NEAP_SHAPE(4096)));
    for (uint32_t saved = 0; saved < 2; saved++) {
        neap_op *op = neap_raw_op(host, "copy", spill_forward, spill_backward, .user = &spill,
                                  .saved_inputs = saved, .saved_outputs = saved);
        int64_t before = neap_live_bytes(host, NEAP_MEMORY_ACTIVATIONS);
        neap_scope scope = neap_scope_open(host);
        neap_tensor loss = neap_scope_return(scope, neap_sum(neap_apply_op(op, x)));
        cr_expect_eq(neap_live_bytes(host, NEAP_MEMORY_ACTIVATIONS) - before > 4096, saved == 1);
        neap_assign(x, neap_scalar_like(x, 2));
        cr_expect_eq(neap_backward(loss) == NEAP_OK, saved == 0);
    }
    EXPECT_ERROR(host, NEAP_ERROR_ARGUMENT, "copy", "overwritten");
    close_context(host);
}

TEST(raw_op, a_senseless_declaration_is_refused) {
    EXPECT_REFUSED(neap_raw_op(ctx, NULL, note_stream, NULL), ARGUMENT, "name");
    EXPECT_REFUSED(neap_raw_op(ctx, text("%64s", "x"), note_stream, NULL), ARGUMENT, "63");
    EXPECT_REFUSED(neap_raw_op(ctx, "op", NULL, NULL), ARGUMENT, "op has no forward");
    EXPECT_REFUSED(neap_raw_op(ctx, "op", note_stream, NULL, .inputs = 17), ARGUMENT, "17");
    EXPECT_REFUSED(neap_raw_op(ctx, "op", note_stream, NULL, .outputs = 0), ARGUMENT, "outputs");
    EXPECT_REFUSED(neap_raw_op(ctx, "op", note_stream, NULL, .dtypes = NEAP_F32), ARGUMENT,
                   "NEAP_BIT");
    EXPECT_REFUSED(neap_apply_op(NULL, VECTOR(ctx, NEAP_F32, 1)), ARGUMENT, "NULL");
}
