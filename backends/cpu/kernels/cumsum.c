/* Running sums along an axis, in strips of neighbouring lines. */
#include "backends/cpu/kernels/strips.h"

enum { STRIP = 512 };

/* Sums `count` lines at once, whose first elements begin at `at`. */
VECTOR_INLINE void sum_lines(const struct axis_args *args, int64_t at, int64_t count,
                             double *restrict sums) {
    int64_t stride = args->backwards ? -args->inner : args->inner, length = args->length;
    const real *restrict x = args->x;
    real *restrict out = args->out;
    for (int64_t i = 0; i < count; i++)
        sums[i] = 0;
    at += args->backwards ? (length - 1) * args->inner : 0;
    for (int64_t step = 0; step < length; step++, at += stride)
        for (int64_t i = 0; i < count; i++)
            out[at + i] = (real)(sums[i] += x[at + i]);
}

/* A constant count keeps the sums in registers. */
VECTOR_INLINE void sum_few_lines(const struct axis_args *args, int64_t at, int count) {
    double sums[8];
    sum_lines(args, at, count, sums);
}

static void sum_strip(const void *job, int64_t at, int64_t count) {
    const struct axis_args *args = job;
    double sums[STRIP];
    switch (count) {
    case 1: sum_few_lines(args, at, 1); break;
    case 2: sum_few_lines(args, at, 2); break;
    case 3: sum_few_lines(args, at, 3); break;
    case 4: sum_few_lines(args, at, 4); break;
    case 5: sum_few_lines(args, at, 5); break;
    case 6: sum_few_lines(args, at, 6); break;
    case 7: sum_few_lines(args, at, 7); break;
    default: sum_lines(args, at, count, sums);
    }
}

static struct strips strips_of(const struct axis_args *args) {
    return (struct strips){args->outer, args->length, args->inner, STRIP};
}

static void columns_task(const void *job, struct task task) {
    for_each_strip(strips_of(job), task, sum_strip, job);
}

static void rows_task(const void *job, struct task task) {
    const struct axis_args *args = job;
    struct range rows = share_of(task, args->outer, 1);
    for (int64_t row = rows.first; row < rows.end; row++)
        sum_few_lines(args, row * args->length, 1);
}

void TUNED(cumsum)(struct device *device, const struct axis_args *args, void *scratch) {
    if (args->dtype != REAL_DTYPE) {
        reference_cumsum(device, args, scratch);
        return;
    }
    run_tasks(device, tasks_for_strips(device, strips_of(args), 1),
              args->inner > 1 ? columns_task : rows_task, args);
}
