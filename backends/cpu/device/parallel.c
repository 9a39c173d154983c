/* Runs tasks on OpenMP's threads, and counts the cores that the process may use. */
#include "backends/cpu/device/parallel.h"

#include "backends/host/cgroup.h"
#include "neap/context.h"

#ifdef _OPENMP

#include <omp.h>
#include <pthread.h>

void run_tasks(const struct device *device, int tasks, task_function *function, const void *job) {
    if (tasks == 1) {
        function(job, (struct task){0, 1});
        return;
    }
    /* Always the whole team: libgomp ends the threads that a smaller one leaves out. */
#pragma omp parallel for num_threads(device->threads) schedule(static, 1)
    for (int index = 0; index < tasks; index++)
        function(job, (struct task){index, tasks});
}

/* libgomp would wait for ever in the child, for threads that only the parent has. */
static void end_threads(void) {
    (void)omp_pause_resource_all(omp_pause_soft);
}

static void prepare_for_forks(void) {
    (void)pthread_atfork(end_threads, NULL, NULL);
}

int threads_to_use(int requested) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, prepare_for_forks);
    /* OpenMP's own default follows the affinity mask and OMP_NUM_THREADS. A container sees all of
     * its host's cores, but is paused whenever it has used up its quota. */
    int64_t threads = requested > 0 ? requested : least(omp_get_max_threads(), cgroup_cores(""));
    return (int)least(threads, NEAP_MAX_THREADS);
}

#else

void run_tasks(const struct device *device, int tasks, task_function *function, const void *job) {
    for (int index = 0; index < tasks; index++)
        function(job, (struct task){index, tasks});
}

int threads_to_use(int requested) {
    return 1;
}

#endif
