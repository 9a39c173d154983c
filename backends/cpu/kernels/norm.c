/* Layer norm and RMS norm, a row at a time. */
#include "backends/cpu/simd/row.h"

/* The loops that each element goes through. */
enum { PASSES = 3 };

struct norm_row {
    const real *x, *dy, *scale;
    real mean, rstd;
};

static inline reals deviation(const void *norm_row, int64_t column, int64_t count) {
    const struct norm_row *row = norm_row;
    return load_up_to(row->x + column, count) - row->mean;
}

static inline reals squared_deviation(const void *row, int64_t column, int64_t count) {
    reals term = deviation(row, column, count);
    return term * term;
}

static inline reals normal(const struct norm_row *row, int64_t column, int64_t count) {
    return deviation(row, column, count) * row->rstd;
}

static inline reals scale_at(const struct norm_row *row, int64_t column, int64_t count) {
    return row->scale ? load_up_to(row->scale + column, count) : splat(1);
}

/* Squares beyond f32's range are rare enough for a plain loop. */
static double sum_squares(const struct norm_row *row, int64_t width) {
    double sum = row_sum(squared_deviation, row, width);
    if (sum > 1e-30 && sum < 1e38)
        return sum;
    sum = 0;
    for (int64_t j = 0; j < width; j++)
        sum += ((double)row->x[j] - row->mean) * ((double)row->x[j] - row->mean);
    return sum;
}

/* A stage is a long chain of steps for one row, so short rows take each stage together. */
enum { MOST_ROWS_AT_ONCE = 16, ELEMENTS_AT_ONCE = 1024 };

static void find_statistics(const struct norm_args *args, struct norm_row *rows, int64_t count) {
    int64_t width = args->width;
    double share = 1 / (double)width, squares[MOST_ROWS_AT_ONCE];
    /* The second pass takes out the first's rounding, which would swamp a small variance. */
    for (int pass = 0; args->centered && pass < 2; pass++)
        for (int64_t i = 0; i < count; i++)
            rows[i].mean += (real)(share * row_sum(deviation, &rows[i], width));
    for (int64_t i = 0; i < count; i++)
        squares[i] = sum_squares(&rows[i], width);
    for (int64_t i = 0; i < count; i++)
        rows[i].rstd = (real)(1 / sqrt(share * squares[i] + args->eps));
}

static void write_output(const struct norm_args *args, struct norm_row row, real *y) {
    const real *shift = args->shift;
    for (int64_t j = 0, left = args->width; left > 0; j += LANES, left -= LANES) {
        fetch_ahead(row.x + j);
        fetch_ahead(y + j);
        reals offset = shift ? load_up_to(shift + j, left) : splat(0);
        store_up_to(y + j, multiply_add(normal(&row, j, left), scale_at(&row, j, left), offset),
                    left);
    }
}

__attribute__((flatten)) static void norm_task(const void *job, struct task task) {
    const struct norm_args args = *(const struct norm_args *)job;
    real *statistics = args.statistics;
    struct range share = share_of(task, args.rows, 1);
    int64_t at_once = least(MOST_ROWS_AT_ONCE, divide_up(ELEMENTS_AT_ONCE, args.width));
    for (int64_t first = share.first; first < share.end; first += at_once) {
        struct norm_row rows[MOST_ROWS_AT_ONCE];
        int64_t count = least(at_once, share.end - first);
        for (int64_t i = 0; i < count; i++)
            rows[i] = (struct norm_row){.x = (const real *)args.x + (first + i) * args.width,
                                        .scale = args.scale};
        find_statistics(&args, rows, count);
        for (int64_t i = 0; i < count; i++) {
            statistics[2 * (first + i)] = rows[i].mean;
            statistics[2 * (first + i) + 1] = rows[i].rstd;
            write_output(&args, rows[i], (real *)args.y + (first + i) * args.width);
        }
    }
}

void TUNED(norm)(struct device *device, const struct norm_args *args, void *scratch) {
    run_tasks(device, tasks_for(device, args->rows, PASSES * args->width), norm_task, args);
}

static inline reals dnormal(const void *norm_row, int64_t column, int64_t count) {
    const struct norm_row *row = norm_row;
    return load_up_to(row->dy + column, count) * scale_at(row, column, count);
}

static inline reals dnormal_times_normal(const void *row, int64_t column, int64_t count) {
    return dnormal(row, column, count) * normal(row, column, count);
}

static void write_input_gradient(const struct norm_args *args, struct norm_row row, real *dx) {
    double share = 1 / (double)args->width;
    real through_mean = args->centered ? (real)(share * row_sum(dnormal, &row, args->width)) : 0;
    real through_rstd = (real)(share * row_sum(dnormal_times_normal, &row, args->width));
    for (int64_t j = 0, left = args->width; left > 0; j += LANES, left -= LANES) {
        fetch_ahead(row.x + j);
        fetch_ahead(row.dy + j);
        fetch_ahead(dx + j);
        reals shared =
            multiply_add(normal(&row, j, left), splat(through_rstd), splat(through_mean));
        store_up_to(dx + j, row.rstd * (dnormal(&row, j, left) - shared), left);
    }
}

/* Each task has its own sums for dscale and then dshift, `padded` floats each, in f32 for the last
 * few rows and in f64 for those before. */
struct norm_backward {
    const struct norm_args *args;
    int64_t padded;
    double *totals;
    real *recent;
};

static void add_to_recent(struct norm_row row, int64_t width, real *dscale, real *dshift) {
    for (int64_t j = 0, left = width; left > 0; j += LANES, left -= LANES) {
        reals dy = load_up_to(row.dy + j, left);
        store(dscale + j, multiply_add(dy, normal(&row, j, left), load(dscale + j)));
        store(dshift + j, dy + load(dshift + j));
    }
}

static void backward_rows(const struct norm_backward *job, struct range rows, real *recent) {
    const struct norm_args *args = job->args;
    const real *x = args->x, *dy = args->dy, *statistics = args->statistics;
    for (int64_t i = rows.first; i < rows.end; i++) {
        int64_t at = i * args->width;
        struct norm_row row = {x + at, dy + at, args->scale, statistics[2 * i],
                               statistics[2 * i + 1]};
        if (args->dx)
            write_input_gradient(args, row, (real *)args->dx + at);
        if (args->dscale || args->dshift)
            add_to_recent(row, args->width, recent, recent + job->padded);
    }
}

__attribute__((flatten)) static void norm_backward_task(const void *norm_backward,
                                                        struct task task) {
    const struct norm_backward *job = norm_backward;
    int64_t sums = 2 * job->padded;
    double *totals = job->totals + task.index * sums;
    real *recent = job->recent + task.index * sums;
    memset(totals, 0, (size_t)sums * sizeof *totals);
    struct range rows = share_of(task, job->args->rows, 1);
    for (int64_t first = rows.first; first < rows.end; first += TERMS_IN_F32) {
        memset(recent, 0, (size_t)sums * sizeof *recent);
        backward_rows(job, (struct range){first, least(rows.end, first + TERMS_IN_F32)}, recent);
        for (int64_t j = 0; j < sums; j++)
            totals[j] += recent[j];
    }
}

/* A part has enough rows that adding up its sums costs little. */
static int backward_tasks(const struct norm_args *args) {
    enum { LEAST_ROWS = 64 };
    return parts_up_to(
        least(worthwhile_tasks(args->rows, PASSES * args->width), args->rows / LEAST_ROWS));
}

size_t TUNED(norm_backward_scratch)(const struct device *device, const struct norm_args *args) {
    int64_t sums = 2 * round_up(args->width, CACHE_LINE) * backward_tasks(args);
    return (size_t)sums * (sizeof(double) + sizeof(real));
}

static void put_totals(const struct norm_args *args, real *gradient, const double *totals) {
    for (int64_t j = 0; gradient && j < args->width; j++)
        gradient[j] = (real)((args->accumulate ? gradient[j] : 0) + totals[j]);
}

void TUNED(norm_backward)(struct device *device, const struct norm_args *args, void *scratch) {
    int tasks = backward_tasks(args);
    int64_t padded = round_up(args->width, CACHE_LINE), sums = 2 * padded;
    double *totals = scratch;
    struct norm_backward job = {args, padded, totals, (real *)(totals + tasks * sums)};
    run_tasks(device, tasks, norm_backward_task, &job);
    for (int64_t task = 1; task < tasks; task++)
        for (int64_t j = 0; j < sums; j++)
            totals[j] += totals[task * sums + j];
    put_totals(args, args->dscale, totals);
    put_totals(args, args->dshift, totals + padded);
}
