/* Counts the cores that the process may use. */
#include "backends/cpu/device/parallel.h"

#include "backends/host/cgroup.h"
#include "neap/context.h"

#ifdef _OPENMP

#include <omp.h>
#include <pthread.h>

/* oneDNN may have started some. In the child, libgomp would wait for them for ever. */
static void end_threads(void) {
    (void)omp_pause_resource_all(omp_pause_soft);
}

static void prepare_for_forks(void) {
    (void)pthread_atfork(end_threads, NULL, NULL);
}

/* OpenMP's own default follows the affinity mask and OMP_NUM_THREADS. */
static int usual_threads(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, prepare_for_forks);
    return omp_get_max_threads();
}

#else

static int usual_threads(void) {
    return 1;
}

#endif

int threads_to_use(int requested) {
    int usual = usual_threads();
    /* A container sees all of its host's cores, but is paused whenever it has used up its quota. */
    int64_t threads = requested > 0 ? requested : least(usual, cgroup_cores(""));
    return (int)least(threads, NEAP_MAX_THREADS);
}
