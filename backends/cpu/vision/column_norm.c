/* Batch norm with a channel in each lane, going down a vector's width of columns at a time. */
#include "backends/cpu/vision/column_norm.h"

#include "backends/cpu/simd/row.h"

enum { PASSES = 3 };

struct columns {
    const struct channel_norm_args *args;
    int64_t first, count;
    reals mean, rstd, gain, shift;
};

/* An array that is absent reads as `absent`. Those of [channels] have only row 0. */
static inline reals load_row(const struct columns *at, const real *array, int64_t row,
                             real absent) {
    return array ? load_up_to(array + row * at->args->channels + at->first, at->count)
                 : splat(absent);
}

static inline void store_row(const struct columns *at, real *array, int64_t row, reals values) {
    store_up_to(array + row * at->args->channels + at->first, values, at->count);
}

typedef reals column_term(const struct columns *at, int64_t row);

VECTOR_INLINE reals column_sums(column_term *term, const struct columns *at) {
    double totals[LANES] = {0};
    for (int64_t first = 0; first < at->args->batch; first += TERMS_IN_F32) {
        reals sums = splat(0);
        for (int64_t row = first; row < least(at->args->batch, first + TERMS_IN_F32); row++)
            sums += term(at, row);
        for (int lane = 0; lane < LANES; lane++)
            totals[lane] += sums[lane];
    }
    reals result = splat(0);
    for (int lane = 0; lane < LANES; lane++)
        result[lane] = (real)totals[lane];
    return result;
}

static inline reals deviation(const struct columns *at, int64_t row) {
    return load_row(at, at->args->x, row, 0) - at->mean;
}

static inline reals squared_deviation(const struct columns *at, int64_t row) {
    return deviation(at, row) * deviation(at, row);
}

static inline reals affine(const struct columns *at, int64_t row) {
    return multiply_add(deviation(at, row), at->gain, at->shift);
}

static inline reals gradient(const struct columns *at, int64_t row) {
    reals dy = load_row(at, at->args->dy, row, 0);
    return at->args->relu ? zero_unless(affine(at, row) > 0, dy) : dy;
}

static inline reals gradient_times_normal(const struct columns *at, int64_t row) {
    return gradient(at, row) * (deviation(at, row) * at->rstd);
}

static void read_statistics(struct columns *at) {
    at->mean = load_row(at, at->args->mean, 0, 0);
    at->rstd = 1 / square_root(load_row(at, at->args->variance, 0, 0) + (real)at->args->eps);
    at->gain = at->rstd * load_row(at, at->args->scale, 0, 1);
    at->shift = load_row(at, at->args->shift, 0, 0);
}

static void normalise(struct columns *at) {
    const struct channel_norm_args *args = at->args;
    if (!args->fixed) {
        /* The second pass takes out the first's rounding, which would swamp a small variance. */
        for (int pass = 0; pass < 2; pass++)
            at->mean += column_sums(deviation, at) / (real)args->batch;
        store_row(at, args->mean, 0, at->mean);
        store_row(at, args->variance, 0, column_sums(squared_deviation, at) / (real)args->batch);
    }
    read_statistics(at);
    reals lowest = splat(args->relu ? 0 : -INFINITY);
    for (int64_t row = 0; row < args->batch; row++)
        store_row(at, args->y, row, larger(lowest, affine(at, row)));
}

static void differentiate(struct columns *at) {
    const struct channel_norm_args *args = at->args;
    read_statistics(at);
    reals dshift = column_sums(gradient, at), dscale = column_sums(gradient_times_normal, at);
    if (args->dshift)
        store_row(at, args->dshift, 0, load_row(at, args->dshift, 0, 0) + dshift);
    if (args->dscale)
        store_row(at, args->dscale, 0, load_row(at, args->dscale, 0, 0) + dscale);
    reals offset = dshift / (real)args->batch, slope = dscale / (real)args->batch * at->rstd;
    for (int64_t row = 0; args->dx && row < args->batch; row++) {
        reals shared = args->fixed ? splat(0) : multiply_add(deviation(at, row), slope, offset);
        store_row(at, args->dx, row, at->gain * (gradient(at, row) - shared));
    }
}

struct column_job {
    const struct channel_norm_args *args;
    void (*visit)(struct columns *at);
};

static void columns_task(const void *column_job, struct task task) {
    const struct column_job *job = column_job;
    struct range share = share_of(task, job->args->channels, CACHE_LINE);
    for (int64_t first = share.first; first < share.end; first += LANES)
        job->visit(
            &(struct columns){.args = job->args, .first = first, .count = share.end - first});
}

static void run_columns(const struct device *device, struct column_job job) {
    int tasks = few_tasks_for(device, job.args->channels, PASSES * job.args->batch);
    run_tasks(device, tasks, columns_task, &job);
}

void TUNED(column_norm)(const struct device *device, const struct channel_norm_args *args) {
    run_columns(device, (struct column_job){args, normalise});
}

void TUNED(column_norm_backward)(const struct device *device,
                                 const struct channel_norm_args *args) {
    run_columns(device, (struct column_job){args, differentiate});
}
