/* Applies the gradients that parameters have gathered: all at once, or each as backward leaves its
 * parameter behind. */
#include "optim/optim.h"

#include "autodiff/variable.h"
#include "layers/tree/tree.h"
#include "reversible/engine/range.h"
#include "tensor/call.h"

#include <stdlib.h>

/* A frozen parameter keeps only moments that it would miss when it is thawed. */
static void economise(struct parameter_state *parameter) {
    if (needs_gradient(parameter->weight))
        return;
    variable_free_gradient(node_of(parameter->weight));
    if (!parameter->has_history)
        parameter_release_state(parameter);
}

static void prepare(neap_ctx *ctx, void *data) {
    neap_optim *optim = *(neap_optim **)data;
    optim->settled = optim->launched = 0;
    for (int i = 0; i < optim->parameter_count; i++) {
        struct parameter_state *parameter = &optim->parameters[i];
        optim->order[i] = parameter;
        parameter->place = NOT_LAUNCHED;
        if (optim->needs_first_reads)
            watch_first_read(parameter->weight);
        economise(parameter);
    }
    optim->ledger =
        (struct ledger){.tally = {.lr = optim->options.lr}, .steps_done = updates_done(optim)};
    mirror_upload(ctx, &optim->mirror);
}

/* The rate and the step are on the device, so the kernels' arguments stay the same. */
void update_prepare(neap_optim *optim) {
    run_effect(optim->ctx,
               (struct effect){.run = prepare, .data = &optim, .bytes = sizeof(neap_optim *)});
}

void update_mark_trained(const neap_optim *optim) {
    for (int i = 0; optim->ctx->pager.gives_homes && i < optim->parameter_count; i++)
        buffer_set_trained(optim->parameters[i].weight->buffer,
                           parameter_is_trained(&optim->parameters[i]));
}

struct placing {
    struct parameter_state *parameter;
    int place;
};

static void place_parameter(neap_ctx *ctx, void *data) {
    const struct placing *placing = data;
    placing->parameter->place = placing->place;
}

void update_settle(neap_optim *optim, int end) {
    struct call call = {.op = "update", .ctx = optim->ctx};
    struct parameter_state **due = optim->order + optim->settled;
    int count = 0;
    if (call_begin(&call)) {
        for (; optim->settled < end; optim->settled++) {
            struct parameter_state *parameter = optim->order[optim->settled];
            parameter->gradient = parameter_is_trained(parameter)
                                      ? variable_gradient(node_of(parameter->weight))
                                      : NULL;
            if (!parameter->gradient || !parameter_reserve(optim, parameter))
                continue;
            struct placing placing = {parameter, optim->launched++};
            RUN_EFFECT(optim->ctx, place_parameter, placing);
            optim->order[optim->settled] = due[count];
            due[count++] = parameter;
        }
        struct ledger *ledger = (void *)optim->mirror.buffer->data;
        launch_updates(optim, &ledger->tally, &ledger->steps_done, due, count);
    }
    call_end_status(&call);
    for (int i = 0; optim->is_in_backward && i < count; i++)
        variable_close(node_of(due[i]->weight));
}

/* The last to be read come first. Ties keep the tree's order, which qsort does not promise. */
static int compare_parameters(const void *left, const void *right) {
    const struct parameter_state *a = *(struct parameter_state *const *)left,
                                 *b = *(struct parameter_state *const *)right;
    uint64_t a_time = first_read(a->weight), b_time = first_read(b->weight);
    return a_time != b_time ? (a_time < b_time) - (a_time > b_time) : (a > b) - (a < b);
}

static void settle_behind(struct backward_listener *listener, uint64_t time) {
    neap_optim *optim = CONTAINER_OF(listener, neap_optim, listener);
    int end = optim->settled;
    while (end < optim->parameter_count && first_read(optim->order[end]->weight) >= time)
        end++;
    if (end > optim->settled)
        update_settle(optim, end);
}

static void wish_for_state(struct backward_listener *listener, uint64_t time) {
    const neap_optim *optim = CONTAINER_OF(listener, neap_optim, listener);
    for (int i = optim->settled;
         i < optim->parameter_count && first_read(optim->order[i]->weight) >= time; i++)
        if (parameter_is_trained(optim->order[i]))
            parameter_wish(optim->order[i], pager_wish_ahead);
}

void update_during_backward(neap_optim *optim) {
    qsort(optim->order, (size_t)optim->parameter_count, sizeof(struct parameter_state *),
          compare_parameters);
    optim->listener.reached = settle_behind;
    optim->listener.approaching = wish_for_state;
    optim->is_in_backward = true;
    backward_add_listener(optim->ctx, &optim->listener);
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
    int64_t made = tree_of(optim->ctx)->parameters_made;
    if (optim->parameters_checked == made || !is_healthy(optim->ctx))
        return;
    struct orphans orphans = {optim, 0};
    neap_visit(optim->layer, find_orphan, &orphans);
    if (orphans.count == 0 && is_healthy(optim->ctx))
        optim->parameters_checked = made;
}

void update_launch(neap_optim *optim) {
    backward_remove_listener(optim->ctx, &optim->listener);
    optim->is_in_backward = false;
    refuse_orphans(optim);
    update_settle(optim, optim->parameter_count);
}

void update_release(neap_optim *optim) {
    for (int i = 0; i < optim->parameter_count; i++) {
        struct node *variable = node_of(optim->parameters[i].weight);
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
    for (int i = 0; applied > 0 && update_was_skipped(optim) && i < optim->parameter_count; i++)
        if (optim->parameters[i].place == applied)
            fail(optim->ctx, NEAP_ERROR_NOT_FINITE,
                 "the gradient of %s, or of a parameter beside it, is not finite",
                 optim->parameters[i].name);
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
    for (int i = 0; i < optim->parameter_count; i++) {
        struct parameter_state *parameter = &optim->parameters[i];
        if (parameter->place == NOT_LAUNCHED || parameter->place >= optim->ledger.tally.applied)
            continue;
        parameter->has_history = true;
        note_change(parameter->weight, is_whole);
        note_change(parameter->state[STATE_UPDATES], is_whole); /* stands for all the state */
    }
}

void update_finish(neap_optim *optim) {
    note_changes(optim, true);
    for (int i = 0; i < optim->parameter_count; i++)
        variable_forget_gradient(node_of(optim->parameters[i].weight));
    neap_ctx *ctx = optim->ctx;
    if (ctx->sandbox)
        return;
    struct tracked *count = update_was_skipped(optim) ? &optim->skipped : &optim->applied;
    tracked_set(ctx, count, tracked_get(ctx, count) + 1);
    optim->gradient_norm = sqrt(optim->ledger.tally.square_sum);
    ranges_end_step(ctx);
    neap_set_step(ctx, neap_step(ctx) + 1);
}

void update_require_progress(neap_optim *optim) {
    if (lacks_values(optim->ctx))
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
                   optim->parameter_count);
}

int64_t neap_applied_updates(const neap_optim *optim) {
    return optim ? tracked_get(optim->ctx, &optim->applied) : 0;
}

int64_t neap_skipped_updates(const neap_optim *optim) {
    return optim ? tracked_get(optim->ctx, &optim->skipped) : 0;
}

double neap_gradient_norm(const neap_optim *optim) {
    return optim ? optim->gradient_norm : NAN;
}
