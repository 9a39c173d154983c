/* Captured training steps. */
#include "capture/capture.h"
#include "distributed/status.h"
#include "neap/autodiff.h"
#include "train/trainer.h"

neap_capture *neap_capture_step(neap_optim *optim, neap_captured_loss *loss, void *user) {
    neap_ctx *ctx = optim ? optim->ctx : NULL;
    if (!loss)
        fail(ctx, NEAP_ERROR_ARGUMENT, "the loss function is NULL");
    neap_capture *capture = capture_new(ctx, user);
    if (capture) {
        capture->loss = loss;
        capture->optim = optim;
    }
    return capture;
}

struct batch {
    neap_capture *capture;
    struct capture_inputs inputs;
};

static neap_tensor loss_of_batch(void *user) {
    const struct batch *batch = user;
    const neap_capture *capture = batch->capture;
    neap_tensor inputs[NEAP_MAX_PORTS];
    capture_lend_inputs(&batch->inputs, inputs);
    neap_tensor loss = is_healthy(capture->ctx) ? capture->loss(inputs, capture->user) : NEAP_NONE;
    capture_check_inputs(capture->ctx, &batch->inputs);
    return loss;
}

static void perform(const struct step *step, const struct transaction *transaction) {
    const struct batch *batch = step->user;
    neap_ctx *ctx = step->optim->ctx;
    struct captured_work work = {
        .transaction = *transaction,
        .inputs = &batch->inputs,
        .circumstances = {step->first, step->count, step->total, tape_of(ctx)->gradients_held}};
    capture_perform(ctx, batch->capture, &work);
}

/* The copies stay in the caller's scope. */
static bool take_batch(struct batch *batch, const neap_tensor *inputs, int count) {
    neap_ctx *ctx = batch->capture->ctx;
    struct call call = {.op = "replay_step", .ctx = ctx};
    if (call_begin(&call) && !batch->capture->optim)
        fail_op(ctx, NEAP_ERROR_ARGUMENT, "got a captured forward pass, which needs neap_replay");
    if (is_healthy(ctx))
        capture_take_inputs(&call, inputs, count, &batch->inputs);
    for (int i = 0; i < count && is_healthy(ctx); i++)
        if (neap_needs_grad(inputs[i]))
            fail_op(ctx, NEAP_ERROR_ARGUMENT,
                    "cannot take a gradient to input %d, since it works on a copy: detach it", i);
    neap_tensor handles[NEAP_MAX_PORTS];
    return call_end_many(&call, batch->inputs.at, batch->inputs.count, handles) == NEAP_OK;
}

double neap_replay_part(neap_capture *capture, const neap_tensor *inputs, int input_count,
                        int64_t first, int64_t count, int64_t total) {
    if (!capture)
        return NAN;
    if (!is_healthy(capture->ctx)) {
        share_error(capture->ctx);
        return NAN;
    }
    int scope = scope_open(capture->ctx, is_recording(capture->ctx));
    struct batch batch = {.capture = capture};
    struct step step = {capture->optim, loss_of_batch, &batch, first, count, total, perform, {0}};
    double loss = take_batch(&batch, inputs, input_count) ? take_step(&step) : NAN;
    scope_close(capture->ctx, scope);
    share_error(capture->ctx);
    return loss;
}

double neap_replay_step(neap_capture *capture, const neap_tensor *inputs, int input_count) {
    const neap_optim *optim = capture ? capture->optim : NULL;
    return neap_replay_part(capture, inputs, input_count, next_equal_part(optim), 1,
                            equal_parts(optim));
}
