/* The training step: forward, backward and update. It is all or nothing, unless it updates in
 * backward. */
#include "train/trainer.h"

#include "budget/planner.h"
#include "distributed/status.h"
#include "neap/autodiff.h"
#include "reversible/engine/retry.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/storage/narrow.h"
#include "train/weighting.h"

#include <inttypes.h>

/* The examples of the batch that this process trains on. */
static neap_share share_of(const struct step *step) {
    return neap_team_share(team_of(step->optim->ctx), step->total);
}

static int64_t end_of_share(const struct step *step) {
    return share_of(step).first + share_of(step).count;
}

static bool updates(const struct step *step) {
    return step->first + step->count == end_of_share(step);
}

static bool starts_batch(const struct step *step) {
    return step->first == share_of(step).first;
}

static bool is_whole_batch(const struct step *step) {
    return step->count == step->total && !trainer_of(step->optim)->exchange;
}

/* A loss with a cursor of its own would skip an example each time that it is called again. */
static void require_same_data(struct step *step, struct digest digest) {
    const struct digest *last = &step->digest;
    if (last->frame != 0 && last->hash != digest.hash && !last->may_differ && !digest.may_differ)
        fail(step->optim->ctx, NEAP_ERROR_ARGUMENT,
             "the loss function used other data when it was called again in one step, as it is to "
             "plan memory and after an overflow: choose the batch before the step");
    if (is_healthy(step->optim->ctx))
        step->digest = digest;
}

/* In a frame of its own, so that its random keys do not depend on what ran since the last step. */
static neap_tensor call_loss(struct step *step) {
    neap_ctx *ctx = step->optim->ctx;
    struct frame frame;
    frame_enter(ctx, &frame, ctx->frame);
    frame.window = (struct window){step->first, step->count};

    struct call call = {.op = "train_step", .ctx = ctx};
    struct tensor *loss = NULL;
    if (call_begin(&call)) {
        frame.op = NULL; /* the ops inside speak for themselves */
        struct digest digest = {.frame = frame.id};
        tensor_context_of(ctx)->digest = &digest;
        neap_tensor given = step->function(step->user);
        tensor_context_of(ctx)->digest = NULL;
        require_same_data(step, digest);
        loss = tensor_alias(call_optional(&call, given));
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

static void prepare_backward(const struct step *step) {
    neap_optim *optim = step->optim;
    if (trainer_of(optim)->exchange && updates(step))
        exchange_start(trainer_of(optim)->exchange, true);
    else if (optim->options.update_in_backward)
        update_during_backward(optim);
    set_flag(optim->ctx, &trainer_of(optim)->has_run_backward, true);
}

/* The gradient of the batch's loss with respect to the part's. */
static struct tensor *share_of_batch(const struct step *step, const struct tensor *loss,
                                     struct denominators *denominators) {
    if (is_whole_batch(step))
        return tensor_fill(tensor_like(loss), 1);
    return weigh_part(step->optim, &(struct part){step->count, step->total, starts_batch(step),
                                                  updates(step), loss, denominators});
}

static void queue_passes(struct step *step) {
    neap_ctx *ctx = step->optim->ctx;
    int scope = scope_open(ctx, is_recording(ctx));
    struct denominators denominators = {0};
    tape_of(ctx)->denominators = is_whole_batch(step) ? NULL : &denominators;
    struct weight_cache weights = {0};
    weight_cache_open_for_step(ctx, &weights);
    neap_tensor loss = call_loss(step);
    tape_of(ctx)->denominators = NULL;
    const struct tensor *value = is_healthy(ctx) ? resolve(loss, "train_step") : NULL;
    struct tensor *share = value ? share_of_batch(step, value, &denominators) : NULL;
    denominators_free(&denominators);
    if (share) {
        tensor_download(&trainer_of(step->optim)->loss, tensor_cast(value, NEAP_F64));
        prepare_backward(step);
        neap_backward_from(loss, handle_of(share));
    }
    weight_cache_close(ctx, &weights);
    scope_close(ctx, scope);
}

/* A rank without examples has only the others' gradients. */
static void queue_empty_part(const struct step *step) {
    share_of_batch(step, NULL, NULL);
    if (is_healthy(step->optim->ctx))
        prepare_backward(step);
}

/* Queues the whole step. The loss arrives with the synchronisation that follows. */
static void queue_step(struct step *step) {
    if (step->count > 0)
        queue_passes(step);
    else
        queue_empty_part(step);
    if (updates(step) && trainer_of(step->optim)->has_run_backward) {
        exchange_finish(trainer_of(step->optim)->exchange);
        update_launch(step->optim);
        update_release(step->optim);
    }
    pager_flush(step->optim->ctx); /* so that every step starts alike */
}

static void try_step(void *user) {
    struct step *step = user;
    neap_optim *optim = step->optim;
    if (trainer_of(optim)->has_run_backward && updates(step) && optim->ledger.tally.applied > 0) {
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
     * and so is only possible while none are waiting, and if none go to other ranks. */
    if (ctx->device->queued && tape_of(ctx)->gradients_held == 0 &&
        !trainer_of(step->optim)->exchange) {
        retry_on_overflow(ctx, try_step, step);
    } else {
        try_step(step);
        context_synchronize(ctx);
    }
}

/* A failure has discarded the gradients of the parts before it. */
int64_t examples_done(const neap_optim *optim) {
    return optim && trainer_of(optim)->epoch == tape_of(optim->ctx)->epoch
               ? trainer_of(optim)->examples
               : 0;
}

int64_t equal_parts(const neap_optim *optim) {
    return optim ? (int64_t)optim->options.accumulate * neap_team_size(team_of(optim->ctx)) : 1;
}

int64_t next_equal_part(const neap_optim *optim) {
    return optim ? neap_team_share(team_of(optim->ctx), equal_parts(optim)).first +
                       examples_done(optim)
                 : 0;
}

static bool check_part(const struct step *step) {
    const neap_optim *optim = step->optim;
    neap_share share = share_of(step);
    int64_t first = step->first, count = step->count, total = step->total;
    int64_t next = share.first + examples_done(optim), left = end_of_share(step) - next;
    bool is_good = total > 0 && first == next && count <= left && count >= (share.count > 0);
    if (!is_good && trainer_of(optim)->exchange)
        return fail(optim->ctx, NEAP_ERROR_ARGUMENT,
                    "this rank's share of a batch of %" PRId64 " has %" PRId64
                    " left from example %" PRId64 ", but got %" PRId64 " from example %" PRId64,
                    total, left, next, count, first);
    if (!is_good)
        return fail(optim->ctx, NEAP_ERROR_ARGUMENT,
                    "the batch's next part starts at example %" PRId64
                    " and has 1 or more, but got %" PRId64 " from example %" PRId64 " of %" PRId64,
                    next, count, first, total);
    return count == share.count || !optim->options.update_in_backward ||
           fail(optim->ctx, NEAP_ERROR_ARGUMENT,
                "update_in_backward takes whole batches: " WHY_NOT_IN_PARTS);
}

/* The parts of the batch from this one on, taken to be all of its size. */
static void take_parts(void *user) {
    struct step part = *(const struct step *)user;
    int64_t end = end_of_share(&part);
    for (; part.first < end && is_healthy(part.optim->ctx); part.first += part.count) {
        part.count = part.count < end - part.first ? part.count : end - part.first;
        trainer_of(part.optim)->examples = part.first - share_of(&part).first;
        trainer_of(part.optim)->epoch = tape_of(part.optim->ctx)->epoch;
        take_step(&part);
    }
}

static void take_forward_pass(void *step) {
    call_loss(step);
}

static void plan(void *user) {
    const struct step *step = user;
    neap_optim *optim = step->optim;
    bool has_run_backward = trainer_of(optim)->has_run_backward;
    uint64_t identity = (uintptr_t)optim + (step->count < share_of(step).count);
    planner_prepare(&(struct planned_work){optim->ctx, take_parts, NULL, user, identity},
                    take_forward_pass);
    trainer_of(optim)->has_run_backward = has_run_backward;
    trainer_of(optim)->examples = step->first - share_of(step).first;
}

static void prepare_step(void *user) {
    const struct step *step = user;
    update_mark_trained(step->optim);
    if (step->count > 0)
        plan(user);
    pager_settle(step->optim->ctx);
}

static bool is_applied(void *user) {
    const struct step *step = user;
    return !updates(step) || (update_check(step->optim) && !update_was_skipped(step->optim));
}

static enum part_outcome outcome_of(const struct step *step) {
    if (!is_healthy(step->optim->ctx) || (updates(step) && update_was_skipped(step->optim)))
        return BATCH_IS_LOST;
    return updates(step) ? BATCH_IS_APPLIED : BATCH_GOES_ON;
}

static void run_part(struct step *step) {
    neap_optim *optim = step->optim;
    neap_ctx *ctx = optim->ctx;
    struct transaction work = {prepare_step, run_step, is_applied, step};
    /* Its transaction alone can undo a batch of one part. */
    bool needs_snapshot =
        !starts_batch(step) || !updates(step) || trainer_of(optim)->snapshot.is_mid_batch;
    if (needs_snapshot)
        snapshot_begin_part(ctx, &trainer_of(optim)->snapshot, starts_batch(step));
    const void *outer_trainer = tape_of(ctx)->trainer; /* a plan's steps are inside a real one */
    tape_of(ctx)->trainer = optim;
    if (step->perform && step->count > 0)
        step->perform(step, &work);
    else if (transaction_prepare(ctx, &work))
        transaction_run(ctx, &work);
    tape_of(ctx)->trainer = outer_trainer;
    if (needs_snapshot)
        snapshot_end_part(ctx, &trainer_of(optim)->snapshot, outcome_of(step));
}

static double take_part(struct step *step) {
    neap_optim *optim = step->optim;
    neap_ctx *ctx = optim->ctx;
    bool is_first = starts_batch(step);
    step->digest = (struct digest){0};
    trainer_of(optim)->examples = step->first - share_of(step).first;
    trainer_of(optim)->has_run_backward = false;
    optim->ledger.tally.applied = 0;
    if (is_first && tape_of(ctx)->gradients_held == 0)
        ranges_begin_step(ctx);
    if (is_first)
        agree_on_start(trainer_of(optim)->exchange, step->total);
    if (is_healthy(ctx))
        run_part(step);
    if (updates(step))
        agree_on_end(trainer_of(optim)->exchange);
    if (!is_healthy(ctx)) {
        if (trainer_of(optim)->has_run_backward || !is_first)
            discard_gradients(ctx);
        if (updates(step))
            update_abandon(optim);
        return NAN;
    }
    trainer_of(optim)->epoch = tape_of(ctx)->epoch;
    if (!updates(step)) {
        trainer_of(optim)->examples += step->count;
        return trainer_of(optim)->loss;
    }
    if (!lacks_values(ctx))
        trainer_of(optim)->batch_loss =
            is_whole_batch(step) ? trainer_of(optim)->loss : trainer_of(optim)->mean_loss;
    finish_update(optim);
    update_require_progress(optim);
    if (!is_healthy(ctx))
        return NAN;
    return is_first && !lacks_values(ctx) ? trainer_of(optim)->batch_loss : trainer_of(optim)->loss;
}

double take_step(struct step *step) {
    neap_ctx *ctx = step->optim->ctx;
    bool can_start = require_top_level(ctx, "a training step") && check_part(step);
    double loss = can_start ? take_part(step) : NAN;
    share_error(ctx);
    return loss;
}

double neap_train_part(neap_optim *optim, neap_loss_function *loss, void *user, int64_t first,
                       int64_t count, int64_t total) {
    if (optim && !loss)
        fail(optim->ctx, NEAP_ERROR_ARGUMENT, "the loss function is NULL");
    return optim ? take_step(&(struct step){optim, loss, user, first, count, total, NULL, {0}})
                 : NAN;
}

double neap_train_step(neap_optim *optim, neap_loss_function *loss, void *user) {
    return neap_train_part(optim, loss, user, next_equal_part(optim), 1, equal_parts(optim));
}

double neap_last_loss(const neap_optim *optim) {
    return optim ? trainer_of(optim)->batch_loss : NAN;
}
