/* Applies the gradients that parameters have gathered: all at once, or each as backward leaves its
 * parameter behind. */
#include "optim/optim.h"

#include "autodiff/variable.h"
#include "capture/graph.h"
#include "distributed/exchange.h"
#include "distributed/status.h"
#include "layers/tree/tree.h"
#include "reversible/engine/retry.h"
#include "tensor/call.h"

#include <stdlib.h>

/* A frozen parameter keeps only moments that it would miss when it is thawed. */
static void economise(struct trainee *trainee) {
    if (needs_gradient(trainee->weight))
        return;
    variable_free_gradient(node_of(trainee->weight));
    if (!trainee->has_history)
        trainee_release_state(trainee);
}

static void prepare(neap_ctx *ctx, void *data) {
    neap_optim *optim = *(neap_optim **)data;
    optim->settled = optim->launched = 0;
    for (int i = 0; i < optim->trainee_count; i++) {
        struct trainee *trainee = &optim->trainees[i];
        optim->order[i] = trainee;
        trainee->place = NOT_LAUNCHED;
        if (optim->options.update_in_backward || optim->exchange)
            watch_first_read(trainee->weight);
        economise(trainee);
    }
    optim->ledger = (struct ledger){.tally = {.lr = optim->options.lr},
                                    .steps_done = optim->applied + optim->skipped};
    mirror_upload(ctx, &optim->mirror);
}

/* A playback prepares afresh, and so brings the rate and the step to kernels that stay the same. */
void update_prepare(neap_optim *optim) {
    prepare(optim->ctx, &optim);
    transcribe_cue(optim->ctx, prepare, &optim, sizeof(neap_optim *));
}

struct placing {
    struct trainee *trainee;
    int place;
};

static void place_trainee(neap_ctx *ctx, void *data) {
    const struct placing *placing = data;
    (void)ctx;
    placing->trainee->place = placing->place;
}

void update_settle(neap_optim *optim, int end) {
    struct call call = {.op = "update", .ctx = optim->ctx};
    struct trainee **due = optim->order + optim->settled;
    int count = 0;
    if (call_begin(&call)) {
        for (; optim->settled < end; optim->settled++) {
            struct trainee *trainee = optim->order[optim->settled];
            trainee->gradient =
                trainee_is_trained(trainee) ? variable_gradient(node_of(trainee->weight)) : NULL;
            if (!trainee->gradient || !trainee_reserve(optim, trainee))
                continue;
            trainee->place = optim->launched++;
            transcribe_cue(optim->ctx, place_trainee, &(struct placing){trainee, trainee->place},
                           sizeof(struct placing));
            optim->order[optim->settled] = due[count];
            due[count++] = trainee;
        }
        struct ledger *ledger = (void *)optim->mirror.buffer->data;
        launch_updates(optim, &ledger->tally, &ledger->steps_done, due, count);
    }
    call_end_status(&call);
    for (int i = 0; optim->ctx->tape.listener && i < count; i++)
        variable_close(node_of(due[i]->weight));
}

/* The last to be read come first. Ties keep the tree's order, which qsort does not promise. */
static int compare_trainees(const void *left, const void *right) {
    const struct trainee *a = *(struct trainee *const *)left, *b = *(struct trainee *const *)right;
    uint64_t a_time = first_read(a->weight), b_time = first_read(b->weight);
    return a_time != b_time ? (a_time < b_time) - (a_time > b_time) : (a > b) - (a < b);
}

static void settle_behind(struct backward_listener *listener, uint64_t time) {
    neap_optim *optim = CONTAINER_OF(listener, neap_optim, listener);
    int end = optim->settled;
    while (end < optim->trainee_count && first_read(optim->order[end]->weight) >= time)
        end++;
    if (end > optim->settled)
        update_settle(optim, end);
}

void update_during_backward(neap_optim *optim) {
    qsort(optim->order, (size_t)optim->trainee_count, sizeof(struct trainee *), compare_trainees);
    optim->listener.reached = settle_behind;
    optim->ctx->tape.listener = &optim->listener;
}

struct orphans {
    const neap_optim *optim;
    int count;
};

static void find_orphan(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    struct orphans *orphans = user;
    const struct tensor *x = is_parameter ? resolve(weight, "update") : NULL;
    if (!x || variable_is_optimized(node_of(x)))
        return;
    orphans->count++;
    if (needs_gradient(x) && variable_has_gradient(node_of(x)))
        fail_at(x->ctx, orphans->optim->layer->path, NEAP_ERROR_ARGUMENT,
                "%s was made after the optimizer, so nothing trains it: make the optimizer last, "
                "or freeze it",
                name);
}

static void refuse_orphans(neap_optim *optim) {
    int64_t made = optim->ctx->tree->parameters_made;
    if (optim->parameters_checked == made || !is_healthy(optim->ctx))
        return;
    struct orphans orphans = {optim, 0};
    neap_visit(optim->layer, find_orphan, &orphans);
    if (orphans.count == 0 && is_healthy(optim->ctx))
        optim->parameters_checked = made;
}

void update_launch(neap_optim *optim) {
    optim->ctx->tape.listener = NULL;
    refuse_orphans(optim);
    update_settle(optim, optim->trainee_count);
}

void update_release(neap_optim *optim) {
    for (int i = 0; i < optim->trainee_count; i++) {
        struct node *variable = node_of(optim->trainees[i].weight);
        variable_reopen(variable);
        if (optim->options.update_in_backward)
            variable_free_gradient(variable);
        else
            variable_free_unreserved(variable);
    }
}

bool update_was_skipped(const neap_optim *optim) {
    return !isfinite(optim->ledger.tally.square_sum);
}

bool update_check(neap_optim *optim) {
    int64_t applied = optim->ledger.tally.applied;
    for (int i = 0; applied > 0 && update_was_skipped(optim) && i < optim->trainee_count; i++)
        if (optim->trainees[i].place == applied)
            fail(optim->ctx, NEAP_ERROR_NOT_FINITE,
                 "the gradient of %s, or of a parameter beside it, is not finite",
                 optim->trainees[i].name);
    return is_healthy(optim->ctx);
}

static void note_change(const struct tensor *x, bool is_whole) {
    if (x)
        x->buffer->version++;
    if (x && !is_whole)
        x->buffer->torn_version = x->buffer->version;
}

/* The kernels stop for good at the first trouble, so those that were applied are the first. */
static void note_changes(neap_optim *optim, bool is_whole) {
    for (int i = 0; i < optim->trainee_count; i++) {
        struct trainee *trainee = &optim->trainees[i];
        if (trainee->place == NOT_LAUNCHED || trainee->place >= optim->ledger.tally.applied)
            continue;
        trainee->has_history = true;
        note_change(trainee->weight, is_whole);
        note_change(trainee->state[STATE_UPDATES], is_whole); /* stands for all the state */
    }
}

void update_finish(neap_optim *optim) {
    note_changes(optim, true);
    for (int i = 0; i < optim->trainee_count; i++)
        variable_forget_gradient(node_of(optim->trainees[i].weight));
    optim->examples = 0;
    if (optim->ctx->rehearsal)
        return;
    bool is_applied = !update_was_skipped(optim);
    optim->applied += is_applied;
    optim->skipped += !is_applied;
    optim->gradient_norm = sqrt(optim->ledger.tally.square_sum);
    finish_step(optim->ctx);
    agreement_note_update(optim);
}

void update_require_progress(neap_optim *optim) {
    if (is_dry(optim->ctx))
        return;
    optim->idle_steps = optim->ledger.tally.applied > 0 ? 0 : optim->idle_steps + 1;
    if (optim->idle_steps < NEAP_MAX_SKIPPED_UPDATES)
        return;
    optim->idle_steps = 0;
    if (update_was_skipped(optim))
        fail(optim->ctx, NEAP_ERROR_NOT_FINITE,
             "%d updates in a row were skipped, because a gradient is not finite: lower the "
             "learning rate, or find the op with detect_nan",
             NEAP_MAX_SKIPPED_UPDATES);
    else
        fail_at(optim->ctx, optim->layer->path, NEAP_ERROR_ARGUMENT,
                "%d steps in a row gave none of the optimizer's parameters a gradient: they are "
                "frozen, or the loss does not use them",
                NEAP_MAX_SKIPPED_UPDATES);
}

void update_abandon(neap_optim *optim) {
    int applied = (int)optim->ledger.tally.applied;
    if (applied == 0)
        return;
    note_changes(optim, false);
    char *message = optim->ctx->message;
    size_t length = strlen(message);
    (void)snprintf(message + length, MESSAGE_BYTES - length,
                   "; the step is partly applied, to %d of %d parameters", applied,
                   optim->trainee_count);
}

bool require_top_level(neap_ctx *ctx, const char *function) {
    return is_healthy(ctx) &&
           (ctx->frame == &ctx->top_frame ||
            fail(ctx, NEAP_ERROR_ARGUMENT, "%s cannot be called from a layer or a loss", function));
}

static void update_now(neap_optim *optim) {
    neap_ctx *ctx = optim->ctx;
    agree_on_start(optim, 0);
    update_prepare(optim);
    exchange_start(optim, false);
    exchange_finish(optim);
    update_launch(optim);
    context_synchronize(ctx);
    agree_on_end(optim);
    if (is_healthy(ctx)) {
        update_finish(optim);
        update_release(optim);
        if (optim->launched > 0) /* a call without gradients only advances the schedule */
            update_require_progress(optim);
    } else {
        update_abandon(optim);
    }
}

neap_status neap_update(neap_optim *optim) {
    if (!optim)
        return NEAP_ERROR_ARGUMENT;
    if (require_top_level(optim->ctx, "neap_update"))
        update_now(optim);
    share_error(optim->ctx);
    return neap_error(optim->ctx);
}

int64_t neap_applied_updates(const neap_optim *optim) {
    return optim ? optim->applied : 0;
}

int64_t neap_skipped_updates(const neap_optim *optim) {
    return optim ? optim->skipped : 0;
}

double neap_gradient_norm(const neap_optim *optim) {
    return optim ? optim->gradient_norm : NAN;
}
