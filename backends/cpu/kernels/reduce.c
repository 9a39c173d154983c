/* Sums and extremes over the middle axis of [outer, length, inner]. A task takes whole strips, each
 * some neighbouring outputs that share an outer index. */
#include "backends/cpu/simd/row.h"

/* Wide, so that a bias's gradient is cut by rows, each of which one thread has just written. */
enum { STRIP = 1024 };

struct strip {
    const float *x;
    int64_t at, width; /* in the output */
};

static int64_t count_strips(const struct reduce_args *args) {
    return args->outer * divide_up(args->inner, STRIP);
}

static struct strip strip_at(const struct reduce_args *args, int64_t index) {
    int64_t across = divide_up(args->inner, STRIP);
    int64_t outer = index / across, column = index % across * STRIP;
    return (struct strip){(const float *)args->x + outer * args->length * args->inner + column,
                          outer * args->inner + column, least(STRIP, args->inner - column)};
}

static int count_tasks(const struct device *device, const struct reduce_args *args) {
    return tasks_for(device, args->outer * args->length * args->inner, 1);
}

/* With few strips, sums are also cut along their length, into this many parts. */
static int count_parts(const struct reduce_args *args) {
    bool tuned_sum = args->op == REDUCE_SUM && args->dtype == NEAP_F32;
    int64_t wanted = parts_for(args->outer * args->length * args->inner, 1) / count_strips(args);
    return tuned_sum ? parts_up_to(least(wanted, args->length / TERMS_IN_F32)) : 1;
}

size_t TUNED(reduce_scratch)(const struct device *device, const struct reduce_args *args) {
    int parts = count_parts(args);
    return parts > 1 ? (size_t)(parts * args->outer * args->inner) * sizeof(double) : 0;
}

static void sum_strip(const struct reduce_args *args, struct strip strip, struct range along,
                      double *totals) {
    if (args->inner == 1) {
        totals[0] = row_sum(plain_term, strip.x + along.first, along.end - along.first);
        return;
    }
    memset(totals, 0, (size_t)strip.width * sizeof *totals);
    for (int64_t first = along.first; first < along.end; first += TERMS_IN_F32) {
        _Alignas(floats) float sums[STRIP];
        memset(sums, 0, (size_t)round_up(strip.width, LANES) * sizeof *sums);
        for (int64_t j = first; j < least(along.end, first + TERMS_IN_F32); j++) {
            const float *row = strip.x + j * args->inner;
            for (int64_t i = 0; i < strip.width; i += LANES)
                store(sums + i, load(sums + i) + load_up_to(row + i, strip.width - i));
        }
        for (int64_t i = 0; i < strip.width; i++)
            totals[i] += sums[i];
    }
}

static void write_sums(const struct reduce_args *args, int64_t at, const double *totals,
                       int64_t count) {
    float *out = (float *)args->out + at;
    for (int64_t i = 0; i < count; i++)
        out[i] = (float)(args->accumulate ? out[i] + totals[i] : totals[i]);
}

static void sum_task(const void *job, struct task task) {
    const struct reduce_args *args = job;
    struct range share = share_of(task, count_strips(args), 1);
    for (int64_t n = share.first; n < share.end; n++) {
        double totals[STRIP];
        struct strip strip = strip_at(args, n);
        sum_strip(args, strip, (struct range){0, args->length}, totals);
        write_sums(args, strip.at, totals, strip.width);
    }
}

struct sum_in_parts {
    const struct reduce_args *args;
    int parts;
    double *totals; /* [parts, outer, inner] */
};

static void part_task(const void *job, struct task task) {
    const struct sum_in_parts *sum = job;
    const struct reduce_args *args = sum->args;
    struct task part = {task.index % sum->parts, sum->parts};
    struct strip strip = strip_at(args, task.index / sum->parts);
    sum_strip(args, strip, share_of(part, args->length, 1),
              sum->totals + part.index * args->outer * args->inner + strip.at);
}

static void sum_in_parts(const struct device *device, struct sum_in_parts sum) {
    int64_t outputs = sum.args->outer * sum.args->inner;
    run_tasks(device, sum.parts * (int)count_strips(sum.args), part_task, &sum);
    for (int64_t part = 1; part < sum.parts; part++)
        for (int64_t i = 0; i < outputs; i++)
            sum.totals[i] += sum.totals[part * outputs + i];
    write_sums(sum.args, 0, sum.totals, outputs);
}

/* The first extreme of each lane, among `count` vectors that lie `stride` apart. `sign` is -1 for
 * minima. The last vector has only `in_last` elements, and the others have `in_each`. */
struct search {
    const float *x;
    int64_t count, stride, in_each, in_last;
    float sign;
};

static ints find_extremes(struct search search) {
    floats best = splat(-INFINITY);
    ints positions = {0};
    for (int32_t j = 0; j < search.count; j++) {
        int64_t lanes = j == search.count - 1 ? search.in_last : search.in_each;
        floats x =
            keep_up_to(search.sign * load_up_to(search.x + j * search.stride, lanes), lanes, best);
        ints better = ~(x <= best) & ~is_nan(best);
        best = choose(better, x, best);
        positions = (better & j) | (~better & positions);
    }
    return positions;
}

static int64_t find_in_row(const float *x, int64_t length, float sign) {
    int64_t vectors = divide_up(length, LANES);
    ints found = find_extremes(
        (struct search){x, vectors, LANES, LANES, length - (vectors - 1) * LANES, sign});
    int64_t best = (int64_t)found[0] * LANES;
    for (int lane = 1; lane < least(LANES, length); lane++) {
        int64_t other = (int64_t)found[lane] * LANES + lane;
        float earlier = sign * x[least(best, other)], later = sign * x[most(best, other)];
        best = !isnan(earlier) && !(later <= earlier) ? most(best, other) : least(best, other);
    }
    return best;
}

static void write_extreme(const struct reduce_args *args, struct strip strip, int64_t column,
                          int64_t position) {
    if (args->op == REDUCE_ARGMAX || args->op == REDUCE_ARGMIN)
        ((int64_t *)args->out)[strip.at + column] = position;
    else
        ((float *)args->out)[strip.at + column] = strip.x[position * args->inner + column];
}

static void extreme_task(const void *job, struct task task) {
    const struct reduce_args *args = job;
    float sign = args->op == REDUCE_MAX || args->op == REDUCE_ARGMAX ? 1 : -1;
    struct range share = share_of(task, count_strips(args), 1);
    for (int64_t n = share.first; n < share.end; n++) {
        struct strip strip = strip_at(args, n);
        if (args->inner == 1) {
            write_extreme(args, strip, 0, find_in_row(strip.x, args->length, sign));
            continue;
        }
        for (int64_t i = 0; i < strip.width; i += LANES) {
            int64_t lanes = least(LANES, strip.width - i);
            ints found = find_extremes(
                (struct search){strip.x + i, args->length, args->inner, lanes, lanes, sign});
            for (int lane = 0; lane < lanes; lane++)
                write_extreme(args, strip, i + lane, found[lane]);
        }
    }
}

void TUNED(reduce)(struct device *device, const struct reduce_args *args, void *scratch) {
    bool sums = args->op == REDUCE_SUM;
    int parts = count_parts(args);
    int tasks = (int)least(count_tasks(device, args), count_strips(args));
    if (args->dtype != NEAP_F32 || (!sums && args->length > INT32_MAX))
        reference_reduce(device, args, scratch);
    else if (parts > 1)
        sum_in_parts(device, (struct sum_in_parts){args, parts, scratch});
    else
        run_tasks(device, tasks, sums ? sum_task : extreme_task, args);
}
