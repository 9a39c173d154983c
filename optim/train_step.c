/* The training step: forward, backward and update, all or nothing. */
#include "optim/optim.h"

#include "layers/attempt.h"
#include "layers/journal.h"
#include "neap/autodiff.h"
#include "tensor/call.h"
#include "tensor/compute.h"

struct step {
    neap_optim *optim;
    neap_loss_function *function;
    void *user;
    bool updates, has_run_backward;
    double loss;
};

/* In a frame of its own, so that its random keys do not depend on what ran since the last step. */
static neap_tensor call_loss(const struct step *step) {
    neap_ctx *ctx = step->optim->ctx;
    struct frame frame;
    frame_enter(ctx, &frame, ctx->frame);
    frame.window = (struct window){step->optim->micro_batches, 1};

    struct call call = {.op = "train_step", .ctx = ctx};
    struct tensor *loss = NULL;
    if (call_begin(&call)) {
        frame.op = NULL; /* the ops inside speak for themselves */
        loss = tensor_alias(call_optional(&call, step->function(step->user)));
        if (!loss)
            fail(ctx, NEAP_ERROR_HANDLE, "the loss function returned no tensor");
        else if (loss->count != 1)
            fail(ctx, NEAP_ERROR_SHAPE, "the loss function must return one element, but gave %s",
                 SHAPE_TEXT(loss->shape));
    }
    neap_tensor result = call_end(&call, loss);
    frame_leave(ctx);
    return result;
}

/* Queues the whole step. The loss arrives with the synchronisation that follows. */
static void queue_step(void *user) {
    struct step *step = user;
    neap_ctx *ctx = step->optim->ctx;
    int scope = scope_open(ctx, is_recording(ctx));
    neap_tensor loss = call_loss(step);
    if (is_healthy(ctx)) {
        tensor_download(&step->loss, tensor_cast(resolve(loss, "train_step"), NEAP_F64));
        double share = 1.0 / step->optim->options.accumulate;
        step->has_run_backward = true;
        neap_backward_from(loss, neap_full(ctx, neap_dtype_of(loss), neap_shape_of(loss), share));
    }
    scope_close(ctx, scope);
    if (step->updates)
        update_launch(step->optim);
}

static void run_step(struct step *step) {
    neap_ctx *ctx = step->optim->ctx;
    /* Repeating the whole step spares a GPU a wait after each stack, but it discards the gradients,
     * and so is only possible while none are waiting. */
    if (ctx->device->queued && ctx->tape.gradients_held == 0) {
        attempt(ctx, queue_step, step);
    } else {
        queue_step(step);
        context_synchronize(ctx);
    }
}

double neap_train_step(neap_optim *optim, neap_loss_function *loss, void *user) {
    neap_ctx *ctx = optim ? optim->ctx : NULL;
    if (!loss)
        fail(ctx, NEAP_ERROR_ARGUMENT, "the loss function is NULL");
    if (!optim || !loss || !require_top_level(ctx, "neap_train_step"))
        return NAN;
    if (optim->epoch != ctx->tape.epoch)
        optim->micro_batches = 0;
    struct step step = {.optim = optim,
                        .function = loss,
                        .user = user,
                        .updates = optim->micro_batches + 1 == optim->options.accumulate};

    size_t mark = journal_open(ctx);
    run_step(&step);
    journal_close(ctx, mark, is_healthy(ctx) && !(step.updates && update_was_skipped(optim)));
    if (!is_healthy(ctx)) {
        if (step.has_run_backward)
            discard_gradients(ctx);
        return NAN;
    }
    optim->epoch = ctx->tape.epoch;
    if (step.updates)
        update_finish(optim);
    else
        optim->micro_batches++;
    return step.loss;
}
