/* Running sums along an axis. */
#include "backends/cpu/simd/tuned.h"

/* Sums `count` neighbouring lines at once, from the element at `at`. */
VECTOR_INLINE void sum_lines(const struct axis_args *args, int64_t at, int64_t count) {
    int64_t stride = args->backwards ? -args->inner : args->inner;
    const real *x = args->x;
    real *out = args->out;
    double sums[CACHE_LINE] = {0};
    for (int64_t step = 0; step < args->length; step++, at += stride)
        for (int64_t i = 0; i < count; i++)
            out[at + i] = (real)(sums[i] += x[at + i]);
}

static void cumsum_task(const void *job, struct task task) {
    const struct axis_args *args = job;
    int64_t inner = args->inner, strips = divide_up(inner, CACHE_LINE);
    int64_t start = args->backwards ? args->length - 1 : 0;
    struct range share = share_of(task, args->outer * strips, 1);
    for (int64_t strip = share.first; strip < share.end; strip++) {
        int64_t column = strip % strips * CACHE_LINE, count = least(CACHE_LINE, inner - column);
        int64_t at = (strip / strips * args->length + start) * inner + column;
        /* A constant count keeps the sums in registers. */
        if (count == 1)
            sum_lines(args, at, 1);
        else if (count == CACHE_LINE)
            sum_lines(args, at, CACHE_LINE);
        else
            sum_lines(args, at, count);
    }
}

void TUNED(cumsum)(struct device *device, const struct axis_args *args, void *scratch) {
    int64_t strips = args->outer * divide_up(args->inner, CACHE_LINE);
    if (args->dtype != REAL_DTYPE)
        reference_cumsum(device, args, scratch);
    else
        run_tasks(device, tasks_for(device, strips, args->length * least(args->inner, CACHE_LINE)),
                  cumsum_task, args);
}
