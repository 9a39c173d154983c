/* Stands between the kernels and the crew under ThreadSanitizer, to plant a race on request. */
#include "backends/cpu/device/parallel.h"

#include <stdlib.h>

/* The linker gives these their meaning. */
void real_run_tasks(const struct device *device, int tasks, task_function *function,
                    const void *job) __asm__("__real_run_tasks");
void wrap_run_tasks(const struct device *device, int tasks, task_function *function,
                    const void *job) __asm__("__wrap_run_tasks");

struct overlap {
    task_function *function;
    const void *job;
};

static void run_the_first_task(const void *job, struct task task) {
    const struct overlap *overlap = job;
    overlap->function(overlap->job, (struct task){0, task.count});
}

void wrap_run_tasks(const struct device *device, int tasks, task_function *function,
                    const void *job) {
    if (getenv("NEAP_TEST_OVERLAP"))
        real_run_tasks(device, tasks, run_the_first_task, &(struct overlap){function, job});
    else
        real_run_tasks(device, tasks, function, job);
}
