/* Sums and extremes over the middle axis of [outer, length, inner]. A task takes whole strips, each
 * some neighbouring outputs, or with few of those a part of a strip's length. */
#include "backends/cpu/matmul/multiply.h"
#include "backends/cpu/simd/row.h"

/* Wide, so that a bias's gradient is cut by rows, each of which one thread has just written. */
enum { STRIP = 1024 };

/* Short rows would waste most lanes, so a strip of them is transposed first. */
enum { SHORT_ROW = 32, TURNED_STRIP = 128 };

enum { ROWS_AT_ONCE = 4 };

struct strip {
    const real *x;
    int64_t stride;    /* along the reduced axis */
    int64_t at, width; /* in the output */
};

union partial {
    double sum;
    int64_t position;
};

struct reduction {
    const struct reduce_args *args;
    bool is_turned;
    int64_t across, strips;
    int parts;
    union partial *partials; /* [parts, outer, inner] */
    real sign;               /* -1 for minima */
};

static struct reduction plan(const struct reduce_args *args) {
    struct reduction job = {.args = args,
                            .is_turned = args->inner == 1 && args->length < SHORT_ROW,
                            .across = divide_up(args->inner, STRIP),
                            .sign = args->op == REDUCE_MIN || args->op == REDUCE_ARGMIN ? -1 : 1};
    job.strips = job.is_turned ? divide_up(args->outer, TURNED_STRIP) : args->outer * job.across;
    int64_t wanted = parts_for(args->outer * args->length * args->inner, 1) / job.strips;
    job.parts = parts_up_to(least(wanted, args->length / TERMS_IN_F32));
    return job;
}

size_t TUNED(reduce_scratch)(const struct device *device, const struct reduce_args *args) {
    int parts = args->dtype == REAL_DTYPE ? plan(args).parts : 1;
    return parts > 1 ? (size_t)(parts * args->outer * args->inner) * sizeof(union partial) : 0;
}

static struct strip strip_at(const struct reduction *job, int64_t index) {
    const struct reduce_args *args = job->args;
    int64_t outer = job->across == 1 ? index : index / job->across;
    int64_t column = (index - outer * job->across) * STRIP;
    return (struct strip){(const real *)args->x + outer * args->length * args->inner + column,
                          args->inner, outer * args->inner + column,
                          least(STRIP, args->inner - column)};
}

static struct strip turned_strip(const struct reduce_args *args, int64_t index, real *buffer) {
    int64_t first = index * TURNED_STRIP, width = least(TURNED_STRIP, args->outer - first);
    struct rows rows = {(real *)args->x + first * args->length, args->length};
    TUNED(transpose)((struct rows){buffer, TURNED_STRIP}, rows, width, args->length);
    return (struct strip){buffer, TURNED_STRIP, first, width};
}

VECTOR_INLINE void add_rows(real *sums, bool starts, struct strip strip, int64_t row, int rows) {
    const real *x = strip.x + row * strip.stride;
    for (int64_t i = 0, left = strip.width; left > 0; i += LANES, left -= LANES) {
        reals sum = load_up_to(x + i, left);
        if (rows == ROWS_AT_ONCE)
            sum = (sum + load_up_to(x + strip.stride + i, left)) +
                  (load_up_to(x + 2 * strip.stride + i, left) +
                   load_up_to(x + 3 * strip.stride + i, left));
        store(sums + i, sum + (starts ? splat(0) : load(sums + i)));
    }
}

static void sum_columns(real *sums, struct strip strip, struct range rows) {
    int64_t row = rows.first;
    for (; row + ROWS_AT_ONCE <= rows.end; row += ROWS_AT_ONCE)
        add_rows(sums, row == rows.first, strip, row, ROWS_AT_ONCE);
    for (; row < rows.end; row++)
        add_rows(sums, row == rows.first, strip, row, 1);
}

static void sum_strip(struct strip strip, struct range along, union partial *totals) {
    if (strip.stride == 1) {
        totals->sum = row_sum(plain_term, strip.x + along.first, along.end - along.first);
        return;
    }
    memset(totals, 0, (size_t)strip.width * sizeof *totals);
    for (int64_t first = along.first; first < along.end; first += TERMS_IN_F32) {
        _Alignas(reals) real sums[STRIP];
        sum_columns(sums, strip, (struct range){first, least(along.end, first + TERMS_IN_F32)});
        for (int64_t i = 0; i < strip.width; i++)
            totals[i].sum += sums[i];
    }
}

static void write_sums(const struct reduce_args *args, int64_t at, const union partial *totals,
                       int64_t count) {
    real *out = (real *)args->out + at;
    for (int64_t i = 0; i < count; i++)
        out[i] = (real)(args->accumulate ? out[i] + totals[i].sum : totals[i].sum);
}

static void finish_sums(const struct reduce_args *args, struct strip strip) {
    if (args->length > TERMS_IN_F32) {
        union partial totals[STRIP];
        sum_strip(strip, (struct range){0, args->length}, totals);
        write_sums(args, strip.at, totals, strip.width);
        return;
    }
    _Alignas(reals) real sums[STRIP];
    sum_columns(sums, strip, (struct range){0, args->length});
    real *out = (real *)args->out + strip.at;
    for (int64_t i = 0, left = strip.width; left > 0; i += LANES, left -= LANES)
        store_up_to(out + i,
                    load(sums + i) + (args->accumulate ? load_up_to(out + i, left) : splat(0)),
                    left);
}

/* The first extreme so far of each lane. */
struct leaders {
    ints keys, positions;
};

VECTOR_INLINE struct leaders no_leaders(void) {
    return (struct leaders){.keys = (ints){0} + LOWEST_KEY};
}

VECTOR_INLINE void challenge(struct leaders *best, ints keys, int64_t position) {
    ints wins = keys > best->keys;
    best->positions = choose_ints(wins, (ints){0} + (lane_int)position, best->positions);
    best->keys = larger_ints(keys, best->keys);
}

static int64_t first_leader(struct leaders best, ints offsets) {
    ints is_best = best.keys == largest_int(best.keys);
    return -largest_int(choose_ints(is_best, -(best.positions + offsets), no_leaders().keys));
}

/* NaN wins, and of equals the earlier. */
VECTOR_INLINE reals later_if_larger(reals earlier, reals later) {
    return choose(is_nan(later), later, larger(later, earlier));
}

/* The largest of each lane, or NaN, among the elements from `first` to at least a vector later. */
VECTOR_INLINE reals largest_lanes(const real *x, int64_t first, int64_t end, real sign) {
    reals even = sign * load(x + end - LANES), odd = even, sizes = absolute(even);
    for (; first + LANES < end; first += 2 * (int64_t)LANES) {
        reals one = load(x + first), other = load(x + least(first + LANES, end - LANES));
        even = larger(sign * one, even);
        odd = larger(sign * other, odd);
        sizes += absolute(one) + absolute(other); /* which is NaN only if one of them is */
    }
    return choose(is_nan(sizes), sizes, larger(even, odd));
}

/* The first of a long row's blocks to hold its extreme. It takes fewer steps than finding that. */
static struct range find_block(const real *x, struct range along, real sign) {
    enum { BLOCK = 4 * CHAINED_LANES };
    if (along.end - along.first < 3 * (int64_t)BLOCK)
        return along;
    struct leaders best = no_leaders();
    for (int64_t at = along.first; at < along.end; at += BLOCK) {
        int64_t first = least(at, along.end - BLOCK);
        challenge(&best, order_keys(largest_lanes(x, first, first + BLOCK, sign)), first);
    }
    int64_t first = first_leader(best, (ints){0});
    return (struct range){first, first + BLOCK};
}

static int64_t find_in_row(const real *x, struct range along, real sign) {
    along = find_block(x, along, sign);
    struct leaders best = no_leaders();
    int64_t at = along.first;
    for (; at + LANES <= along.end; at += LANES)
        challenge(&best, order_keys(sign * load(x + at)), at);
    if (at < along.end) {
        ints keys = order_keys(sign * load_up_to(x + at, along.end - at));
        challenge(&best, (ints)keep_up_to((reals)keys, along.end - at, (reals)best.keys), at);
    }
    return first_leader(best, lane_numbers());
}

static void find_in_columns(struct leaders *best, struct strip strip, struct range along,
                            real sign) {
    for (int64_t row = along.first; row < along.end; row += ROWS_AT_ONCE) {
        for (int64_t i = 0, left = strip.width; left > 0; i++, left -= LANES) {
            struct leaders own = row == along.first ? no_leaders() : best[i];
            for (int64_t j = row; j < least(along.end, row + ROWS_AT_ONCE); j++) {
                reals values = load_up_to(strip.x + j * strip.stride + i * LANES, left);
                challenge(&own, order_keys(sign * values), j);
            }
            best[i] = own;
        }
    }
}

static void pick_from_columns(real *out, struct strip strip, struct range along, real sign) {
    reals best[STRIP / LANES];
    for (int64_t row = along.first; row < along.end; row += ROWS_AT_ONCE) {
        for (int64_t i = 0, left = strip.width; left > 0; i++, left -= LANES) {
            reals own = row == along.first ? splat(-INFINITY) : best[i];
            for (int64_t j = row; j < least(along.end, row + ROWS_AT_ONCE); j++)
                own = later_if_larger(
                    own, sign * load_up_to(strip.x + j * strip.stride + i * LANES, left));
            best[i] = own;
        }
    }
    for (int64_t i = 0, left = strip.width; left > 0; i++, left -= LANES)
        store_up_to(out + i * LANES, sign * best[i], left);
}

static bool gives_positions(const struct reduce_args *args) {
    return args->op == REDUCE_ARGMAX || args->op == REDUCE_ARGMIN;
}

/* Writes the positions, or without them the values. */
static void find_in_strip(struct strip strip, struct range along, real sign, int64_t *positions,
                          real *values) {
    if (strip.stride == 1) {
        int64_t found = find_in_row(strip.x, along, sign);
        if (positions)
            *positions = found;
        else
            *values = strip.x[found];
        return;
    }
    if (!positions) {
        pick_from_columns(values, strip, along, sign);
        return;
    }
    struct leaders best[STRIP / LANES];
    find_in_columns(best, strip, along, sign);
    for (int64_t i = 0, left = strip.width; left > 0; i++, left -= LANES)
        for (int64_t lane = 0; lane < least(LANES, left); lane++)
            positions[i * LANES + lane] = best[i].positions[lane];
}

static void row_sums_task(const void *reduction, struct task task) {
    const struct reduce_args args = *((const struct reduction *)reduction)->args;
    struct range rows = share_of(task, args.outer, 1);
    real *out = args.out;
    for (int64_t i = rows.first; i < rows.end; i++) {
        double sum = row_sum(plain_term, (const real *)args.x + i * args.length, args.length);
        out[i] = (real)(args.accumulate ? out[i] + sum : sum);
    }
}

static void strips_task(const void *reduction, struct task task) {
    const struct reduction *job = reduction;
    const struct reduce_args *args = job->args;
    _Alignas(reals) real turned[SHORT_ROW * TURNED_STRIP];
    struct range share = share_of(task, job->strips, 1), along = {0, args->length};
    for (int64_t n = share.first; n < share.end; n++) {
        struct strip strip = job->is_turned ? turned_strip(args, n, turned) : strip_at(job, n);
        if (args->op == REDUCE_SUM)
            finish_sums(args, strip);
        else
            find_in_strip(strip, along, job->sign,
                          gives_positions(args) ? (int64_t *)args->out + strip.at : NULL,
                          (real *)args->out + strip.at);
    }
}

/* Only the sign of a 0 depends on which of equals is first. */
static void row_extremes_task(const void *reduction, struct task task) {
    const struct reduce_args args = *((const struct reduction *)reduction)->args;
    real sign = ((const struct reduction *)reduction)->sign;
    struct range rows = share_of(task, args.outer, 1);
    for (int64_t i = rows.first; i < rows.end; i++) {
        const real *x = (const real *)args.x + i * args.length;
        reals lanes = largest_lanes(x, 0, args.length, sign);
        real best = any_lane(is_nan(lanes)) ? NAN : sign * largest_lane(lanes);
        ((real *)args.out)[i] =
            best != 0 ? best : x[find_in_row(x, (struct range){0, args.length}, sign)];
    }
}

static task_function *choose_task(const struct reduction *job) {
    if (job->args->inner > 1 || job->args->length < SHORT_ROW || gives_positions(job->args))
        return strips_task;
    return job->args->op == REDUCE_SUM ? row_sums_task : row_extremes_task;
}

static void part_task(const void *reduction, struct task task) {
    const struct reduction *job = reduction;
    const struct reduce_args *args = job->args;
    struct task part = {task.index % job->parts, job->parts};
    struct strip strip = strip_at(job, task.index / job->parts);
    struct range along = share_of(part, args->length, 1);
    union partial *partials = job->partials + part.index * args->outer * args->inner + strip.at;
    if (args->op == REDUCE_SUM)
        sum_strip(strip, along, partials);
    else
        find_in_strip(strip, along, job->sign, &partials->position, NULL);
}

static void join_sums(const struct reduction *job, int64_t outputs) {
    for (int64_t part = 1; part < job->parts; part++)
        for (int64_t i = 0; i < outputs; i++)
            job->partials[i].sum += job->partials[part * outputs + i].sum;
    write_sums(job->args, 0, job->partials, outputs);
}

static void join_extremes(const struct reduction *job, int64_t outputs) {
    const struct reduce_args *args = job->args;
    for (int64_t i = 0; i < outputs; i++) {
        const real *x =
            (const real *)args->x + i / args->inner * args->length * args->inner + i % args->inner;
        int64_t best = job->partials[i].position;
        for (int64_t part = 1; part < job->parts; part++) {
            int64_t later = job->partials[part * outputs + i].position;
            real leader = job->sign * x[best * args->inner];
            best = !isnan(leader) && !(job->sign * x[later * args->inner] <= leader) ? later : best;
        }
        if (gives_positions(args))
            ((int64_t *)args->out)[i] = best;
        else
            ((real *)args->out)[i] = x[best * args->inner];
    }
}

void TUNED(reduce)(struct device *device, const struct reduce_args *args, void *scratch) {
    if (args->dtype != REAL_DTYPE || (args->op != REDUCE_SUM && args->length > INT32_MAX - LANES)) {
        reference_reduce(device, args, scratch);
        return;
    }
    struct reduction job = plan(args);
    int64_t outputs = args->outer * args->inner;
    job.partials = scratch;
    if (job.parts > 1) {
        run_tasks(device, job.parts * (int)job.strips, part_task, &job);
        (args->op == REDUCE_SUM ? join_sums : join_extremes)(&job, outputs);
    } else {
        int tasks = (int)least(job.strips, tasks_for(device, outputs, args->length));
        run_tasks(device, tasks, choose_task(&job), &job);
    }
}
