/* Opens a run, and takes it from step to step and from checkpoint to checkpoint. */
#include "train/loop/run.h"

#include "data/batcher.h"
#include "neap/team.h"
#include "optim/optim.h"
#include "runtime/options.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

DEFINE_OPTIONS(run, NEAP_RUN_OPTIONS)

static void destroy_run(struct resource *resource) {
    neap_run *run = CONTAINER_OF(resource, neap_run, resource);
    free((char *)run->options.checkpoint);
    free(run->required);
    free(run);
}

static bool check_task(neap_ctx *ctx, const neap_task *task, const neap_optim *optim) {
    if (!task->fetch || (optim && (!task->training || !task->loss)))
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a task needs .training, .fetch and .loss to train");
    if (task->validation && !task->score)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a task with .validation needs a .score");
    if (task->metadata_count < 0 || (task->metadata_count > 0 && !task->metadata))
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a task's .metadata does not match its count");
    if ((optim && optim->ctx != ctx) ||
        (task->training && batching_of(task->training).ctx != ctx) ||
        (task->validation && batching_of(task->validation).ctx != ctx))
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "a run's optimizer and batchers must be of its model's context");
    return true;
}

static bool check_options(neap_ctx *ctx, const neap_run_options *options, const neap_optim *optim) {
    if (options->steps < 0 || options->save_every < 0 || options->micro_batches < 1)
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "a run wants .steps and .save_every of 0 or more, and .micro_batches of 1 or "
                    "more");
    if (options->save_every && !options->checkpoint)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a run's .save_every needs a .checkpoint");
    if (options->checkpoint && !optim)
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "a run's .checkpoint needs an optimizer; neap_load takes the weights alone");
    return true;
}

static int64_t steps_taken(const neap_run *run) {
    return batching_of(run->task.training).next;
}

static bool is_first_rank(const neap_run *run) {
    return neap_team_rank(neap_context_team(run->ctx)) == 0;
}

typedef neap_status checkpoint_call(neap_layer *, const char *, const neap_checkpoint_options *);

static bool on_checkpoint(const neap_run *run, checkpoint_call *call) {
    neap_checkpoint_options parts;
    neap_checkpoint_defaults(&parts, sizeof parts);
    parts.optims[0] = run->optim;
    parts.batchers[0] = run->task.training;
    parts.base = run->task.base;
    parts.required = run->required;
    parts.required_count = run->required_count;
    return call(run->task.model, run->options.checkpoint, &parts) == NEAP_OK;
}

static bool open_checkpoint(neap_run *run, const char *path) {
    const neap_task *task = &run->task;
    run->options.checkpoint = host_duplicate(run->ctx, path);
    run->required =
        host_allocate(run->ctx, (size_t)task->metadata_count + 1, sizeof *run->required);
    if (!run->options.checkpoint || !run->required)
        return false;
    for (int64_t i = 0; i < task->metadata_count; i++)
        run->required[run->required_count++] = task->metadata[i];
    if (task->fingerprint) {
        (void)snprintf(run->fingerprint, sizeof run->fingerprint, "%016" PRIx64,
                       task->fingerprint(task->user));
        run->required[run->required_count++] =
            (neap_metadata){"data_fingerprint", run->fingerprint};
    }
    bool is_absent = access(path, F_OK) != 0 && errno == ENOENT;
    return (is_absent || on_checkpoint(run, neap_resume_with)) &&
           (!is_first_rank(run) || on_checkpoint(run, neap_check_checkpoint_with));
}

neap_run *neap_run_open_with(const neap_task *given_task, neap_optim *optim,
                             const neap_run_options *given) {
    neap_ctx *ctx = given_task ? neap_layer_context(given_task->model) : NULL;
    if (!ctx) {
        fail(optim ? optim->ctx : NULL, NEAP_ERROR_ARGUMENT, "a run needs a task with a .model");
        return NULL;
    }
    neap_task task = {.size = sizeof task};
    neap_run_options options;
    if (!is_healthy(ctx) || !options_overlay(ctx, "neap_task", &task, given_task) ||
        !read_run_options(ctx, given, &options) || !check_task(ctx, &task, optim) ||
        !check_options(ctx, &options, optim))
        return NULL;
    neap_run *run = host_allocate(ctx, 1, sizeof *run);
    if (!run)
        return NULL;
    *run = (neap_run){.ctx = ctx, .task = task, .optim = optim, .options = options};
    context_own(ctx, &run->resource, destroy_run);
    int64_t batches = optim ? neap_batch_count(task.training) : 0;
    run->options.steps = options.steps < batches ? options.steps : batches;
    if (options.checkpoint && !open_checkpoint(run, options.checkpoint))
        return NULL;
    if (options.capture && optim)
        run->capture = neap_capture_step(optim, task.loss, task.user);
    return is_healthy(ctx) ? run : NULL;
}

neap_status neap_save_run(neap_run *run) {
    if (!run)
        return NEAP_ERROR_ARGUMENT;
    if (!run->options.checkpoint)
        fail(run->ctx, NEAP_ERROR_ARGUMENT, "a run without a .checkpoint cannot be saved");
    else if (is_first_rank(run))
        on_checkpoint(run, neap_save_checkpoint_with);
    return neap_error(run->ctx);
}

static bool is_due_to_save(const neap_run *run) {
    int64_t step = steps_taken(run), every = run->options.save_every;
    return run->options.checkpoint && (step == run->options.steps || (every && step % every == 0));
}

bool neap_next_step(neap_run *run) {
    if (!run || steps_taken(run) >= run->options.steps || !neap_next_batch(run->task.training))
        return false;
    int64_t skipped = neap_skipped_updates(run->optim);
    double loss = run_train_batch(run);
    if (!isfinite(loss))
        return fail(run->ctx, NEAP_ERROR_NOT_FINITE, "the loss is not finite");
    if (neap_skipped_updates(run->optim) > skipped)
        return fail(run->ctx, NEAP_ERROR_NOT_FINITE, "a gradient is not finite");
    if (is_due_to_save(run))
        neap_save_run(run);
    return is_healthy(run->ctx);
}

neap_status neap_train(neap_run *run) {
    if (!run)
        return NEAP_ERROR_ARGUMENT;
    if (run->options.steps == NEAP_ENDLESS)
        fail(run->ctx, NEAP_ERROR_ARGUMENT, "this run would never end: give it .steps");
    while (neap_next_step(run))
        continue;
    return neap_error(run->ctx);
}

neap_capture *neap_run_capture(const neap_run *run) {
    return run ? run->capture : NULL;
}

static neap_tensor current_loss(void *user) {
    const neap_task *task = user;
    neap_tensor batch[NEAP_MAX_PORTS] = {0};
    task->fetch(task->training, batch, task->user);
    return task->loss(batch, task->user);
}

static void train_on_part(neap_run *run, int64_t first, int64_t count, int64_t total) {
    if (!run->capture || count == 0) {
        neap_train_part(run->optim, current_loss, &run->task, first, count, total);
        return;
    }
    neap_scope scope = neap_scope_open(run->ctx);
    neap_tensor batch[NEAP_MAX_PORTS] = {0};
    run->task.fetch(run->task.training, batch, run->task.user);
    neap_replay_part(run->capture, batch, NEAP_MAX_PORTS, first, count, total);
    neap_scope_close(scope);
}

int64_t run_next_part(const neap_run *run, neap_batcher *batcher, int64_t first, int64_t most) {
    neap_narrow_batch(batcher, first, most);
    int64_t count = run->task.cut && most > 1 ? run->task.cut(batcher, run->task.user) : most;
    count = count < 1 || count > most ? most : count;
    neap_narrow_batch(batcher, first, count);
    return count;
}

/* A rank with no share of a short batch still has a part in the step. */
double run_train_batch(neap_run *run) {
    neap_batcher *batcher = run->task.training;
    int64_t total = neap_batch_size(batcher), parts = run->options.micro_batches;
    neap_share rest = neap_team_share(neap_context_team(run->ctx), total);
    do {
        int64_t left = rest.count / parts + (rest.count % parts != 0);
        do {
            int64_t count = run_next_part(run, batcher, rest.first, left);
            train_on_part(run, rest.first, count, total);
            rest = (neap_share){rest.first + count, rest.count - count};
            left -= count;
        } while (left > 0);
        parts--;
    } while (rest.count > 0);
    neap_narrow_batch(batcher, 0, total);
    return neap_last_loss(run->optim);
}
