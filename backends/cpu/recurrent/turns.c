/* Divides a recurrence's steps among the threads.
 *
 * With enough rows in the batch, each takes some through all the steps, and they never meet.
 * Otherwise each takes a share of the units, whose part of the weight stays in its cache, and they
 * meet after every step. The bits are the same. */
#include "backends/cpu/recurrent/recurrent.h"

/* Fewer would not pay for reading the whole weight in every step. */
enum { LEAST_ROWS = 16 };

static void rows_task(const void *job, struct task task) {
    const struct turns *turns = job;
    struct cells cells = {
        turns->first, share_of(task, turns->job->args->batch, 1), {0, turns->job->tasks}};
    for (int64_t i = 0; i < turns->count; i++, cells.turn += turns->direction)
        turns->step(turns->job, cells);
}

static void units_task(const void *job, struct task task) {
    const struct turns *turns = job;
    turns->step(
        turns->job,
        (struct cells){turns->first, {0, turns->job->args->batch}, {task.index, task.index + 1}});
}

void TUNED(take_turns)(const struct device *device, struct turns turns) {
    const struct recurrent_args *args = turns.job->args;
    int bands =
        few_tasks_for(device, args->batch / LEAST_ROWS,
                      turns.count * product_cost(LEAST_ROWS * gate_width(args) * args->hidden));
    if (bands >= turns.job->tasks) {
        run_tasks(device, bands, rows_task, &turns);
        return;
    }
    for (; turns.count > 0; turns.count--, turns.first += turns.direction)
        run_tasks(device, turns.job->tasks, units_task, &turns);
}
