/* Captured forward passes. */
#include "capture/capture.h"

#include "layers/tree/layer.h"
#include "tensor/compute.h"

neap_capture *neap_capture_forward(neap_ctx *ctx, neap_captured_forward *forward, void *user) {
    if (!forward)
        fail(ctx, NEAP_ERROR_ARGUMENT, "the function to capture is NULL");
    neap_capture *capture = neap_root(ctx) ? capture_new(ctx, user) : NULL;
    if (capture)
        capture->forward = forward;
    return capture;
}

neap_capture *neap_capture_layer(neap_layer *layer) {
    neap_capture *capture = capture_new(neap_layer_context(layer), NULL);
    if (capture)
        capture->layer = layer;
    return capture;
}

struct forward {
    neap_capture *capture;
    struct capture_inputs inputs;
    struct tensor *outputs[NEAP_MAX_PORTS];
    int output_count;
};

static void call_function(struct forward *forward) {
    const neap_capture *capture = forward->capture;
    neap_ctx *ctx = capture->ctx;
    struct call call = {.op = "replay", .ctx = ctx};
    int scope = scope_open(ctx, false);
    neap_tensor inputs[NEAP_MAX_PORTS], outputs[NEAP_MAX_PORTS] = {0};
    capture_lend_inputs(&forward->inputs, inputs);
    if (capture->layer)
        neap_call_many(capture->layer, inputs, forward->inputs.count, outputs,
                       forward->output_count);
    else if (is_healthy(ctx))
        capture->forward(inputs, outputs, capture->user);
    capture_check_inputs(ctx, &forward->inputs);
    for (int i = 0; i < forward->output_count && is_healthy(ctx); i++) {
        if (neap_is_none(outputs[i]))
            fail(ctx, NEAP_ERROR_HANDLE, "the captured function did not set output %d", i);
        forward->outputs[i] = tensor_view(call_optional(&call, outputs[i]));
    }
    scope_return(ctx, scope, forward->outputs, forward->output_count);
}

static struct tensor *with_own_buffer(struct tensor *x) {
    if (!x || (tensor_is_exclusive(x) &&
               x->buffer->bytes == (size_t)x->count * neap_dtype_size(x->dtype)))
        return x;
    struct tensor *copy = tensor_copy(x);
    tensor_release(x);
    return copy;
}

static void run_forward(void *user) {
    struct forward *forward = user;
    neap_ctx *ctx = forward->capture->ctx;
    struct frame frame;
    frame_enter_as_same(ctx, &frame); /* so that layers get the keys of a plain call */
    call_function(forward);
    for (int i = 0; i < forward->output_count; i++)
        forward->outputs[i] = with_own_buffer(forward->outputs[i]);
    frame_leave(ctx);
}

static void replay(struct call *call, struct forward *forward, const neap_tensor *inputs,
                   int count) {
    struct captured_work work = {.transaction = {.run = run_forward, .user = forward},
                                 .inputs = &forward->inputs,
                                 .outputs = forward->outputs,
                                 .output_count = forward->output_count};
    if (forward->capture->optim)
        fail_op(call->ctx, NEAP_ERROR_ARGUMENT,
                "got a captured step, which needs neap_replay_step");
    else if (capture_take_inputs(call, inputs, count, &forward->inputs))
        capture_perform(call->ctx, forward->capture, &work);
}

neap_status neap_replay(neap_capture *capture, const neap_tensor *inputs, int input_count,
                        neap_tensor *outputs, int output_count) {
    neap_ctx *ctx = capture ? capture->ctx : inputs && input_count > 0 ? inputs[0].ctx : NULL;
    if (!capture)
        fail(ctx, NEAP_ERROR_ARGUMENT, "the capture to replay is NULL: its builder failed");
    if (output_count < 0 || output_count > NEAP_MAX_PORTS)
        fail(ctx, NEAP_ERROR_ARGUMENT, "replay gives 0 to %d outputs, but the caller wants %d",
             NEAP_MAX_PORTS, output_count);
    struct call call = {.op = "replay", .ctx = ctx};
    struct forward forward = {.capture = capture, .output_count = outputs ? output_count : 0};
    if (call_begin(&call) && capture)
        replay(&call, &forward, inputs, input_count);
    return call_end_many(&call, forward.outputs, forward.output_count, outputs);
}
