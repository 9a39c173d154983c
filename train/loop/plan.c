/* Plans a whole run, from each shape of batch that it will meet. */
#include "train/loop/run.h"

#include "budget/planner.h"
#include "data/batcher.h"

struct shapes {
    neap_run *run;
    int64_t short_batch; /* the number of one that ends an epoch early, or 0 */
};

static void go_to_batch(neap_batcher *batcher, int64_t number) {
    neap_seek_batch(batcher, number);
    neap_next_batch(batcher);
}

static int64_t find_short_batch(const neap_batcher *batcher, int64_t steps) {
    int64_t whole = batcher_size_at(batcher, 0);
    int64_t last = whole > 0 ? (batching_of(batcher).example_count - 1) / whole : 0;
    int64_t size = last < steps ? batcher_size_at(batcher, last) : 0;
    return size > 0 && size < whole ? last : 0;
}

static void train_on_number(neap_run *run, int64_t number) {
    go_to_batch(run->task.training, number);
    run_train_batch(run);
}

static void first_step(void *user) {
    const struct shapes *shapes = user;
    if (shapes->run->options.steps > 0)
        train_on_number(shapes->run, 0);
}

static void other_shapes(void *user) {
    const struct shapes *shapes = user;
    neap_batcher *validation = shapes->run->task.validation;
    if (shapes->short_batch)
        train_on_number(shapes->run, shapes->short_batch);
    int64_t count = neap_batch_count(validation);
    for (int64_t i = 0; i < count && i < 2; i++) {
        go_to_batch(validation, count == NEAP_ENDLESS ? i : i * (count - 1));
        run_score_batch(shapes->run);
    }
}

const neap_plan *neap_plan_run_with(neap_run *run, const neap_plan_options *given) {
    neap_plan_options options;
    if (!run || !planner_read_options(run->ctx, given, &options))
        return NULL;
    if (options.afterwards) {
        fail(run->ctx, NEAP_ERROR_ARGUMENT, "a run's plan takes no .afterwards");
        return NULL;
    }
    neap_batcher *training = run->task.training, *validation = run->task.validation;
    int64_t next_step = batching_of(training).next, next_score = batching_of(validation).next;
    struct shapes shapes = {run, find_short_batch(training, run->options.steps)};
    options.afterwards = other_shapes;
    const neap_plan *plan = neap_plan_work_with(run->ctx, first_step, &shapes, &options);
    neap_seek_batch(training, next_step);
    neap_seek_batch(validation, next_score);
    return plan;
}
