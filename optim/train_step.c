/* The training step: forward, backward and update. It is all or nothing, unless it updates in
 * backward. */
#include "optim/optim.h"

#include "budget/planner.h"
#include "layers/attempt.h"
#include "layers/capture.h"
#include "neap/autodiff.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/transcript.h"

#include <inttypes.h>

static bool updates(const struct step *step) {
    return step->first + step->count == step->total;
}

/* In a frame of its own, so that its random keys do not depend on what ran since the last step. */
static neap_tensor call_loss(const struct step *step) {
    neap_ctx *ctx = step->optim->ctx;
    struct frame frame;
    frame_enter(ctx, &frame, ctx->frame);
    frame.window = (struct window){step->first, step->count};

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
static void queue_step(const struct step *step) {
    neap_ctx *ctx = step->optim->ctx;
    int scope = scope_open(ctx, is_recording(ctx));
    neap_tensor loss = call_loss(step);
    if (is_healthy(ctx)) {
        tensor_download(&step->optim->loss, tensor_cast(resolve(loss, "train_step"), NEAP_F64));
        if (step->optim->options.update_in_backward)
            update_during_backward(step->optim);
        set_transcribed_flag(ctx, &step->optim->has_run_backward, true);
        double share = (double)step->count / (double)step->total;
        neap_backward_from(loss, neap_full(ctx, neap_dtype_of(loss), neap_shape_of(loss), share));
    }
    scope_close(ctx, scope);
    if (updates(step) && step->optim->has_run_backward) {
        update_launch(step->optim);
        update_release(step->optim);
    }
}

static void try_step(void *user) {
    struct step *step = user;
    neap_optim *optim = step->optim;
    if (optim->has_run_backward && updates(step) && optim->ledger.tally.applied > 0) {
        fail(optim->ctx, NEAP_ERROR_REPLAY,
             "a stream overflowed in a replay, but not in the first pass: a callback is impure");
        return;
    }
    if (updates(step))
        update_prepare(optim);
    queue_step(step);
}

static void run_step(void *user) {
    struct step *step = user;
    neap_ctx *ctx = step->optim->ctx;
    /* Repeating the whole step spares a GPU a wait after each stack, but it discards the gradients,
     * and so is only possible while none are waiting. */
    if (ctx->device->queued && ctx->tape.gradients_held == 0) {
        attempt(ctx, try_step, step);
    } else {
        try_step(step);
        context_synchronize(ctx);
    }
}

/* A failure has discarded the gradients of the parts before it. */
int64_t examples_done(const neap_optim *optim) {
    return optim && optim->epoch == optim->ctx->tape.epoch ? optim->examples : 0;
}

static bool check_part(const neap_optim *optim, int64_t first, int64_t count, int64_t total) {
    if (first != examples_done(optim) || count < 1 || total < first || count > total - first)
        return fail(optim->ctx, NEAP_ERROR_ARGUMENT,
                    "the batch's next part starts at example %" PRId64
                    " and has 1 or more, but got %" PRId64 " from example %" PRId64 " of %" PRId64,
                    examples_done(optim), count, first, total);
    return count == total || !optim->options.update_in_backward ||
           fail(optim->ctx, NEAP_ERROR_ARGUMENT,
                "update_in_backward takes whole batches: " WHY_NOT_IN_PARTS);
}

/* The parts of the batch from this one on, taken to be all of its size. */
static void rehearse_parts(void *user) {
    struct step part = *(const struct step *)user;
    for (; part.first < part.total && is_healthy(part.optim->ctx); part.first += part.count) {
        part.count = part.count < part.total - part.first ? part.count : part.total - part.first;
        part.optim->examples = part.first;
        part.optim->epoch = part.optim->ctx->tape.epoch;
        take_step(&part);
    }
}

static void rehearse_forward(void *step) {
    call_loss(step);
}

static void plan(void *user) {
    const struct step *step = user;
    neap_optim *optim = step->optim;
    bool has_run_backward = optim->has_run_backward;
    uint64_t identity = (uintptr_t)optim + (step->count < step->total);
    planner_prepare(&(struct job){optim->ctx, rehearse_parts, NULL, user, identity},
                    rehearse_forward);
    optim->has_run_backward = has_run_backward;
    optim->examples = step->first;
}

static bool is_applied(void *user) {
    const struct step *step = user;
    return !updates(step) || (update_check(step->optim) && !update_was_skipped(step->optim));
}

double take_step(struct step *step) {
    neap_optim *optim = step->optim;
    neap_ctx *ctx = optim->ctx;
    if (!require_top_level(ctx, "a training step") ||
        !check_part(optim, step->first, step->count, step->total))
        return NAN;
    optim->examples = step->first;
    optim->has_run_backward = false;
    optim->ledger.tally.applied = 0;
    struct captured_work work = {
        .prepare = plan,
        .run = run_step,
        .is_kept = is_applied,
        .user = step,
        .inputs = step->inputs,
        .circumstances = {step->first, step->count, step->total, ctx->tape.gradients_held}};
    capture_perform(ctx, step->capture, &work);
    if (!is_healthy(ctx)) {
        if (optim->has_run_backward || step->first > 0)
            discard_gradients(ctx);
        if (updates(step))
            update_abandon(optim);
        return NAN;
    }
    optim->epoch = ctx->tape.epoch;
    if (updates(step))
        update_finish(optim);
    else
        optim->examples += step->count;
    return optim->loss;
}

double neap_train_part(neap_optim *optim, neap_loss_function *loss, void *user, int64_t first,
                       int64_t count, int64_t total) {
    if (optim && !loss)
        fail(optim->ctx, NEAP_ERROR_ARGUMENT, "the loss function is NULL");
    return optim && loss
               ? take_step(&(struct step){optim, loss, user, first, count, total, NULL, NULL})
               : NAN;
}

double neap_train_step(neap_optim *optim, neap_loss_function *loss, void *user) {
    return neap_train_part(optim, loss, user, examples_done(optim), 1,
                           optim ? optim->options.accumulate : 1);
}
