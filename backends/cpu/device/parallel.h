/* The CPU's threads, behind one parallel loop. Work is divided by task, never by the thread that
 * happens to run it. Work whose results are summed is cut into parts by its shape alone, and the
 * parts are added in order, so the bits are the same on any number of threads. */
#ifndef NEAP_BACKENDS_CPU_DEVICE_PARALLEL_H
#define NEAP_BACKENDS_CPU_DEVICE_PARALLEL_H

#include "backends/backend.h"

/* The index-th of `count` shares of a job. */
struct task {
    int index, count;
};

struct range {
    int64_t first, end;
};

typedef void task_function(const void *job, struct task task);

/* Runs all `tasks` shares of the job, and returns when they are done. */
void run_tasks(const struct device *device, int tasks, task_function *function, const void *job);

/* The calling worker's `bytes`, which keep nothing from one task to the next. `scratch` has that
 * many for each worker, but was last written by any core. Idle memory is better: a worker has the
 * same part of it in every kernel, and so in its own cache. */
void *own_scratch(const struct device *device, void *scratch, int64_t bytes);

/* The threads of a device for which `requested` were asked, where 0 means every usable core. */
int threads_to_use(int requested);

static inline int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t most(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t count, int64_t unit) {
    return (count + unit - 1) / unit;
}

static inline int64_t round_up(int64_t count, int64_t unit) {
    return divide_up(count, unit) * unit;
}

/* Below this many elements, a simple loop is done before another thread has woken. */
enum { ELEMENTS_PER_TASK = 1 << 14 };

/* The elements of such a loop that take as long as a product's multiply-adds. */
static inline int64_t product_cost(int64_t multiply_adds) {
    enum { MULTIPLY_ADDS_PER_ELEMENT = 32 };
    return divide_up(multiply_adds, MULTIPLY_ADDS_PER_ELEMENT);
}

/* How many tasks `items` are worth, when each costs as much as a loop over `elements`. */
static inline int64_t worthwhile_tasks(int64_t items, int64_t elements) {
    return most(1, items / divide_up(ELEMENTS_PER_TASK, elements));
}

/* More than there are threads, so that those of a slow or busy core pass to the others. */
static inline int tasks_for(const struct device *device, int64_t items, int64_t elements) {
    enum { ENOUGH_TASKS = 64 };
    return (int)least(most(device->threads, ENOUGH_TASKS), worthwhile_tasks(items, elements));
}

static inline int workers_for(const struct device *device, int64_t tasks) {
    return (int)least(device->threads, tasks);
}

/* For work whose every task has much to prepare. */
static inline int few_tasks_for(const struct device *device, int64_t items, int64_t elements) {
    return workers_for(device, worthwhile_tasks(items, elements));
}

enum { MOST_PARTS = 32 };

/* A power of two, which the usual numbers of threads divide evenly. */
static inline int parts_up_to(int64_t limit) {
    int parts = 1;
    while (parts < MOST_PARTS && 2 * (int64_t)parts <= limit)
        parts *= 2;
    return parts;
}

/* As tasks_for, for work that is summed. */
static inline int parts_for(int64_t items, int64_t elements) {
    return parts_up_to(worthwhile_tasks(items, elements));
}

/* A task's part of [0, count), which starts at a multiple of `unit` and may be empty. */
static inline struct range share_of(struct task task, int64_t count, int64_t unit) {
    int64_t units = divide_up(count, unit), each = units / task.count, spare = units % task.count;
    int64_t first = task.index * each + least(task.index, spare);
    int64_t end = first + each + (task.index < spare);
    return (struct range){least(first * unit, count), least(end * unit, count)};
}

#endif
