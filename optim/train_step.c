/* The training step: forward, backward and update. It is all or nothing, unless it updates in
 * backward. */
#include "optim/optim.h"

#include "budget/planner.h"
#include "layers/attempt.h"
#include "layers/journal.h"
#include "neap/autodiff.h"
#include "tensor/call.h"
#include "tensor/compute.h"

#include <inttypes.h>

struct step {
    neap_optim *optim;
    neap_loss_function *function;
    void *user;
    struct window window;
    double share; /* of the whole batch */
    bool updates, has_run_backward;
    double loss;
};

/* In a frame of its own, so that its random keys do not depend on what ran since the last step. */
static neap_tensor call_loss(const struct step *step) {
    neap_ctx *ctx = step->optim->ctx;
    struct frame frame;
    frame_enter(ctx, &frame, ctx->frame);
    frame.window = step->window;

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
static void queue_step(struct step *step) {
    neap_ctx *ctx = step->optim->ctx;
    int scope = scope_open(ctx, is_recording(ctx));
    neap_tensor loss = call_loss(step);
    if (is_healthy(ctx)) {
        tensor_download(&step->loss, tensor_cast(resolve(loss, "train_step"), NEAP_F64));
        if (step->optim->options.update_in_backward)
            update_during_backward(step->optim);
        step->has_run_backward = true;
        neap_backward_from(loss,
                           neap_full(ctx, neap_dtype_of(loss), neap_shape_of(loss), step->share));
    }
    scope_close(ctx, scope);
    if (step->updates)
        update_launch(step->optim);
}

static void try_step(void *user) {
    struct step *step = user;
    neap_optim *optim = step->optim;
    if (step->has_run_backward && step->updates && optim->ledger.tally.applied > 0) {
        fail(optim->ctx, NEAP_ERROR_REPLAY,
             "a stream overflowed in a replay, but not in the first pass: a callback is impure");
        return;
    }
    if (step->updates)
        update_prepare(optim);
    queue_step(step);
}

static void run_step(struct step *step) {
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

static double take_step(struct step *step) {
    neap_optim *optim = step->optim;
    neap_ctx *ctx = optim->ctx;
    size_t mark = journal_open(ctx);
    run_step(step);
    bool is_skipped = step->updates && update_check(optim) && update_was_skipped(optim);
    journal_close(ctx, mark, is_healthy(ctx) && !is_skipped);
    if (!is_healthy(ctx)) {
        if (step->has_run_backward)
            discard_gradients(ctx);
        if (step->updates)
            update_abandon(optim);
        return NAN;
    }
    optim->epoch = ctx->tape.epoch;
    if (step->updates)
        update_finish(optim);
    else
        optim->examples += step->window.count;
    return step->loss;
}

/* A failure has discarded the gradients of the parts before it. */
static int64_t examples_done(const neap_optim *optim) {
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

/* The parts of a batch from `first` on, taken to be all of one size. */
struct parts {
    neap_optim *optim;
    neap_loss_function *loss;
    void *user;
    int64_t first, count, total;
};

static struct step step_for(const struct parts *parts, int64_t first) {
    int64_t left = parts->total - first, count = parts->count < left ? parts->count : left;
    return (struct step){.optim = parts->optim,
                         .function = parts->loss,
                         .user = parts->user,
                         .window = {first, count},
                         .share = (double)count / (double)parts->total,
                         .updates = count == left};
}

static double take_part(const struct parts *parts, int64_t first) {
    struct step step = step_for(parts, first);
    parts->optim->examples = first;
    return take_step(&step);
}

static void rehearse_parts(void *user) {
    const struct parts *parts = user;
    for (int64_t first = parts->first; first < parts->total && is_healthy(parts->optim->ctx);
         first += parts->count)
        take_part(parts, first);
}

static void rehearse_forward(void *user) {
    const struct parts *parts = user;
    struct step step = step_for(parts, parts->first);
    call_loss(&step);
}

double neap_train_part(neap_optim *optim, neap_loss_function *loss, void *user, int64_t first,
                       int64_t count, int64_t total) {
    neap_ctx *ctx = optim ? optim->ctx : NULL;
    if (!loss)
        fail(ctx, NEAP_ERROR_ARGUMENT, "the loss function is NULL");
    if (!optim || !loss || !require_top_level(ctx, "a training step") ||
        !check_part(optim, first, count, total))
        return NAN;
    struct parts parts = {optim, loss, user, first, count, total};
    planner_prepare(&(struct job){ctx, rehearse_parts, NULL, &parts}, rehearse_forward);
    return is_healthy(ctx) ? take_part(&parts, first) : NAN;
}

double neap_train_step(neap_optim *optim, neap_loss_function *loss, void *user) {
    return neap_train_part(optim, loss, user, examples_done(optim), 1,
                           optim ? optim->options.accumulate : 1);
}
