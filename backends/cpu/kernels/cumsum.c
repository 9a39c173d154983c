/* Running sums along an axis, in strips of neighbouring lines. */
#include "backends/cpu/simd/tuned.h"

enum { STRIP = 512 };

/* Sums `count` lines at once, from the element at `at`. */
VECTOR_INLINE void sum_lines(const struct axis_args *args, int64_t at, int64_t count,
                             double *restrict sums) {
    int64_t stride = args->backwards ? -args->inner : args->inner, length = args->length;
    const real *restrict x = args->x;
    real *restrict out = args->out;
    for (int64_t i = 0; i < count; i++)
        sums[i] = 0;
    for (int64_t step = 0; step < length; step++, at += stride)
        for (int64_t i = 0; i < count; i++)
            out[at + i] = (real)(sums[i] += x[at + i]);
}

/* A constant count keeps the sums in registers. */
VECTOR_INLINE void sum_few_lines(const struct axis_args *args, int64_t at, int count) {
    double sums[8];
    sum_lines(args, at, count, sums);
}

static void sum_strip(const struct axis_args *args, int64_t at, int64_t count) {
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

/* Tasks count through the columns of every slab, a cache line at a time. */
static void cumsum_task(const void *job, struct task task) {
    const struct axis_args *args = job;
    int64_t inner = args->inner, across = divide_up(inner, CACHE_LINE);
    int64_t start = args->backwards ? args->length - 1 : 0;
    struct range share = share_of(task, args->outer * across, 1);
    if (inner == 1) {
        for (int64_t row = share.first; row < share.end; row++)
            sum_few_lines(args, row * args->length + start, 1);
        return;
    }
    int64_t outer = share.first / across, column = share.first % across * CACHE_LINE;
    for (int64_t left = share.end - share.first; left > 0;) {
        int64_t count = least(STRIP, least(inner - column, left * CACHE_LINE));
        sum_strip(args, (outer * args->length + start) * inner + column, count);
        left -= divide_up(count, CACHE_LINE);
        column = column + count < inner ? column + count : 0;
        outer += column == 0;
    }
}

void TUNED(cumsum)(struct device *device, const struct axis_args *args, void *scratch) {
    if (args->dtype != REAL_DTYPE) {
        reference_cumsum(device, args, scratch);
        return;
    }
    int64_t wide_enough = most(device->threads, args->outer * divide_up(args->inner, STRIP));
    int tasks = tasks_for(device, args->outer * divide_up(args->inner, CACHE_LINE),
                          args->length * least(args->inner, CACHE_LINE));
    run_tasks(device, (int)least(tasks, wide_enough), cumsum_task, args);
}
