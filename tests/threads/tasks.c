/* Takes the place of backends/cpu/device/parallel.c under ThreadSanitizer, which cannot see
 * OpenMP's barriers and can see these. So the tasks of one kernel are checked against each other
 * too. */
#include "backends/cpu/device/parallel.h"

#include "neap/context.h"

#include <pthread.h>
#include <stdlib.h>

struct worker {
    pthread_t thread;
    task_function *function;
    const void *job;
    int first, stride, tasks;
};

static void *work(void *user) {
    const struct worker *worker = user;
    for (int index = worker->first; index < worker->tasks; index += worker->stride)
        worker->function(worker->job, (struct task){index, worker->tasks});
    return NULL;
}

void run_tasks(const struct device *device, int tasks, task_function *function, const void *job) {
    /* A planted mistake, which gives every thread the same tasks. */
    bool overlaps = getenv("NEAP_TEST_OVERLAP") != NULL;
    struct worker workers[NEAP_MAX_THREADS];
    int count = (int)least(tasks, device->threads);
    for (int i = count - 1; i >= 0; i--) {
        workers[i] = (struct worker){.function = function,
                                     .job = job,
                                     .first = overlaps ? 0 : i,
                                     .stride = count,
                                     .tasks = tasks};
        if (i == 0)
            work(&workers[i]);
        else if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0)
            abort();
    }
    for (int i = 1; i < count; i++)
        pthread_join(workers[i].thread, NULL);
}

int threads_to_use(int requested) {
    return requested > 0 ? requested : 1;
}
