/* Counts the cores that the process may use. */
#include "backends/cpu/device/parallel.h"

#include "backends/host/cgroup.h"
#include "neap/context.h"

#ifdef _OPENMP

#include <omp.h>

/* OpenMP's own default follows the affinity mask and OMP_NUM_THREADS. */
static int usual_threads(void) {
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
