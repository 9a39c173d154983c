/* Opens a run, and takes it from step to step. */
#include "train/loop/run.h"

#include "data/batcher.h"
#include "neap/team.h"
#include "optim/optim.h"
#include "runtime/options.h"

#include <math.h>
#include <stdlib.h>

DEFINE_OPTIONS(run, NEAP_RUN_OPTIONS)

static void destroy_run(struct resource *resource) {
    neap_run *run = CONTAINER_OF(resource, neap_run, resource);
    free((char *)run->options.checkpoint);
    free((char *)run->options.keep_best);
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

static bool check_validation(neap_ctx *ctx, const neap_run_options *options, const neap_task *task,
                             const neap_optim *optim) {
    if (options->eval_every < 0 || options->patience < 0)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a run wants .eval_every and .patience of 0 or more");
    if (!options->eval_every && (options->patience || options->keep_best))
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a run's .patience and .keep_best need .eval_every");
    if (options->eval_every &&
        (!optim || !task->validation || neap_batch_count(task->validation) == NEAP_ENDLESS))
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "a run's .eval_every needs an optimizer, and validation batches with an end");
    return true;
}

static int64_t steps_taken(const neap_run *run) {
    return batching_of(run->task.training).next;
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
        !check_options(ctx, &options, optim) || !check_validation(ctx, &options, &task, optim))
        return NULL;
    neap_run *run = host_allocate(ctx, 1, sizeof *run);
    if (!run)
        return NULL;
    *run = (neap_run){.ctx = ctx, .task = task, .optim = optim, .options = options};
    run->options.checkpoint = run->options.keep_best = NULL;
    context_own(ctx, &run->resource, destroy_run);
    int64_t batches = optim ? neap_batch_count(task.training) : 0;
    run->options.steps = options.steps < batches ? options.steps : batches;
    if (!run_open_files(run, options.checkpoint, options.keep_best))
        return NULL;
    if (options.capture && optim)
        run->capture = neap_capture_step(optim, task.loss, task.user);
    return is_healthy(ctx) ? run : NULL;
}

static bool is_out_of_patience(const neap_run *run) {
    return run->options.patience && run->standing.stale >= run->options.patience;
}

static bool has_ended(const neap_run *run) {
    return steps_taken(run) >= run->options.steps || is_out_of_patience(run);
}

static bool is_due(const neap_run *run, int64_t every) {
    return has_ended(run) || (every && steps_taken(run) % every == 0);
}

/* After the save, so that an evaluation which fails loses no steps. A resumed run makes up for the
 * one that its checkpoint lacks. */
static void validate_if_due(neap_run *run) {
    if (!run->options.eval_every || !is_due(run, run->options.eval_every) ||
        run->standing.step >= neap_step(run->ctx))
        return;
    neap_score score = neap_evaluate(run);
    if (score.count == 0) {
        fail(run->ctx, NEAP_ERROR_ARGUMENT, "the validation batches have nothing to score");
        return;
    }
    neap_standing_add(&run->standing, neap_step(run->ctx), score.loss / (double)score.count);
    run_keep_best(run);
    if (run->options.checkpoint && is_out_of_patience(run))
        neap_save_run(run);
}

neap_standing neap_run_standing(const neap_run *run) {
    return run ? run->standing : (neap_standing){0};
}

bool neap_next_step(neap_run *run) {
    if (!run)
        return false;
    validate_if_due(run);
    if (has_ended(run) || !neap_next_batch(run->task.training))
        return false;
    int64_t skipped = neap_skipped_updates(run->optim);
    double loss = run_train_batch(run);
    if (!isfinite(loss))
        return fail(run->ctx, NEAP_ERROR_NOT_FINITE, "the loss is not finite");
    if (neap_skipped_updates(run->optim) > skipped)
        return fail(run->ctx, NEAP_ERROR_NOT_FINITE, "a gradient is not finite");
    if (run->options.checkpoint && is_due(run, run->options.save_every))
        neap_save_run(run);
    validate_if_due(run);
    return is_healthy(run->ctx);
}

neap_status neap_train(neap_run *run) {
    if (!run)
        return NEAP_ERROR_ARGUMENT;
    if (run->options.steps == NEAP_ENDLESS && !run->options.patience)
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
