/* Adafactor, in four sweeps over the gradient. A line is one row of one batch. */
#include "backends/cpu/simd/row.h"

#include "neap/context.h"

struct adafactor_job {
    const struct adafactor_args *args;
    struct update_rates rates;
    double *sums; /* one for each task */
    float rate;   /* of the last sweep */
};

static struct range lines_of(const struct adafactor_args *args, struct task task) {
    return share_of(task, args->batches * args->rows, 1);
}

static inline floats square_term(const void *row, int64_t column, int64_t count) {
    floats x = plain_term(row, column, count);
    return x * x;
}

/* What turns a sum of so many squares of the gradient into their mean after clipping. */
static float mean_factor(const struct adafactor_job *job, int64_t count) {
    return (float)(job->rates.clip * job->rates.clip / (double)count);
}

/* Advances the first moment, and sums the squares of the weight. */
static void rows_task(const void *shared, struct task task) {
    const struct adafactor_job *job = shared;
    const struct update_item *item = &job->args->item;
    const float *weights = item->weight, *gradients = item->gradient;
    float *moment = item->first_moment;
    int64_t columns = job->args->columns;
    float share = (float)job->rates.fresh_share, factor = mean_factor(job, columns);
    struct range lines = lines_of(job->args, task);
    for (int64_t line = lines.first; moment && line < lines.end; line++) {
        float mean = factor * (float)row_sum(square_term, gradients + line * columns, columns);
        moment[line] += share * (mean - moment[line]);
    }
    job->sums[task.index] =
        row_sum(square_term, weights + lines.first * columns, (lines.end - lines.first) * columns);
}

enum { STRIP = 16 * CACHE_LINE }; /* columns whose sums a task keeps at once */

/* Short runs of rows are summed apart, to keep f32 accurate over many. */
static void sum_strip(const float *gradients, int64_t rows, int64_t columns, int64_t width,
                      floats *totals) {
    size_t bytes = (size_t)divide_up(width, LANES) * sizeof(floats);
    memset(totals, 0, bytes);
    for (int64_t first = 0; first < rows; first += TERMS_IN_F32) {
        floats sums[STRIP / LANES];
        memset(sums, 0, bytes);
        for (int64_t row = first; row < least(rows, first + TERMS_IN_F32); row++)
            for (int64_t j = 0; j < width; j += LANES)
                sums[j / LANES] += square_term(gradients + row * columns, j, width - j);
        for (int64_t j = 0; j < width; j += LANES)
            totals[j / LANES] += sums[j / LANES];
    }
}

static void columns_task(const void *shared, struct task task) {
    const struct adafactor_job *job = shared;
    const struct adafactor_args *args = job->args;
    int64_t columns = args->columns, across = divide_up(columns, STRIP);
    float share = (float)job->rates.fresh_share, factor = mean_factor(job, args->rows);
    struct range strips = share_of(task, args->batches * across, 1);
    for (int64_t strip = strips.first; strip < strips.end; strip++) {
        int64_t batch = strip / across, first = strip % across * STRIP;
        int64_t width = least(STRIP, columns - first);
        floats totals[STRIP / LANES];
        sum_strip((const float *)args->item.gradient + batch * args->rows * columns + first,
                  args->rows, columns, width, totals);
        float *moment = (float *)args->item.second_moment + batch * columns + first;
        for (int64_t j = 0; j < width; j += LANES) {
            floats old = load_up_to(moment + j, width - j);
            store_up_to(moment + j, old + share * (factor * totals[j / LANES] - old), width - j);
        }
    }
}

struct line {
    const float *gradients, *second_moment;
    float *weights;
    float factor, least_variance, clip;
};

static inline floats u_term(const void *given, int64_t column, int64_t count) {
    const struct line *line = given;
    floats v = line->factor * load_up_to(line->second_moment + column, count);
    return line->clip * load_up_to(line->gradients + column, count) /
           square_root(larger(v, splat(line->least_variance)));
}

static inline floats u_square_term(const void *line, int64_t column, int64_t count) {
    floats u = u_term(line, column, count);
    return u * u;
}

/* A walk over lines, which remembers the mean of the first moment over the batch that it is in. */
struct cursor {
    int64_t batch;
    float mean;
};

static struct line line_at(const struct adafactor_job *job, struct cursor *cursor, int64_t index) {
    const struct adafactor_args *args = job->args;
    const float *first_moment = args->item.first_moment;
    int64_t rows = args->rows, batch = index / rows;
    double eps = args->settings.eps;
    if (first_moment && batch != cursor->batch) {
        double mean = row_sum(plain_term, first_moment + batch * rows, rows) / (double)rows;
        *cursor = (struct cursor){batch, (float)(mean > eps ? mean : eps)};
    }
    return (struct line){.gradients = (const float *)args->item.gradient + index * args->columns,
                         .second_moment =
                             (const float *)args->item.second_moment + batch * args->columns,
                         .weights = (float *)args->item.weight + index * args->columns,
                         .factor = first_moment ? first_moment[index] / cursor->mean : 1,
                         .least_variance = (float)(eps * eps),
                         .clip = (float)job->rates.clip};
}

static void measure_task(const void *shared, struct task task) {
    const struct adafactor_job *job = shared;
    struct range lines = lines_of(job->args, task);
    struct cursor cursor = {.batch = -1};
    double sum = 0;
    for (int64_t i = lines.first; i < lines.end; i++) {
        struct line line = line_at(job, &cursor, i);
        sum += row_sum(u_square_term, &line, job->args->columns);
    }
    job->sums[task.index] = sum;
}

static void move_task(const void *shared, struct task task) {
    const struct adafactor_job *job = shared;
    struct range lines = lines_of(job->args, task);
    struct cursor cursor = {.batch = -1};
    float keep = (float)job->rates.keep, rate = job->rate;
    for (int64_t i = lines.first; i < lines.end; i++) {
        struct line line = line_at(job, &cursor, i);
        for (int64_t j = 0, left = job->args->columns; left > 0; j += LANES, left -= LANES)
            store_up_to(line.weights + j,
                        multiply_add(load_up_to(line.weights + j, left), splat(keep),
                                     -rate * u_term(&line, j, left)),
                        left);
    }
}

static double run_and_sum(const struct device *device, int tasks, task_function *function,
                          const struct adafactor_job *job) {
    run_tasks(device, tasks, function, job);
    double total = 0;
    for (int task = 0; task < tasks; task++)
        total += job->sums[task];
    return total;
}

void TUNED(adafactor)(struct device *device, const struct adafactor_args *args, void *scratch) {
    if (args->settings.dtype != NEAP_F32) {
        reference_adafactor(device, args, scratch);
        return;
    }
    if (!may_update(&args->settings))
        return;
    double sums[NEAP_MAX_THREADS];
    struct adafactor_job job = {args, take_rates(&args->settings, &args->item), sums, 0};
    int tasks = parts_for(args->batches * args->rows, args->columns);
    double of_weight = run_and_sum(device, tasks, rows_task, &job);
    run_tasks(device, tasks, columns_task, &job);
    double of_u = run_and_sum(device, tasks, measure_task, &job);
    job.rate = (float)(job.rates.lr * adafactor_scale(args, of_weight, of_u));
    run_tasks(device, tasks, move_task, &job);
    args->settings.tally->applied++;
}
