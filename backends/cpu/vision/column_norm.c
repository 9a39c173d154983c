/* Batch norm with a channel in each lane, in two passes over tiles: a strip of columns in a part of
 * the batch. The first leaves each tile's sums in scratch, and the second adds up its strip's. */
#include "backends/cpu/vision/column_norm.h"

#include "backends/cpu/kernels/strips.h"
#include "backends/cpu/simd/row.h"

enum { STRIP_VECTORS = 64, STRIP = STRIP_VECTORS * LANES, LEAST_PART_ROWS = 512, CENTRE_ROWS = 8 };

/* For a vector of columns, as `struct moments` is for a plane. */
struct sums {
    double plain[LANES], product[LANES];
};

struct column_norm {
    const struct channel_norm_args *args;
    struct strips parts;
    struct sums *sums; /* [parts, vectors] */
};

struct tile {
    struct channel_norm_args args;
    int64_t part, first, width, vectors;
    struct range rows;
};

/* What a vector of columns goes through: (x - mean) * gain + shift. */
struct map {
    reals mean, rstd, gain, shift;
};

static struct tile tile_at(const struct column_norm *job, int64_t at, int64_t width) {
    int64_t row = at / job->parts.columns;
    return (struct tile){.args = *job->args,
                         .part = row / job->parts.length,
                         .first = at % job->parts.columns,
                         .width = width,
                         .vectors = divide_up(width, LANES),
                         .rows = {row, least(job->args->batch, row + job->parts.length)}};
}

/* The tile's i-th vector of columns. An array of [channels] has only row 0. */
VECTOR_INLINE reals load_at(const struct tile *tile, const real *array, int64_t row, int64_t i) {
    return load_up_to(array + row * tile->args.channels + tile->first + i * LANES,
                      tile->width - i * LANES);
}

VECTOR_INLINE void store_at(const struct tile *tile, real *array, int64_t row, int64_t i,
                            reals values) {
    store_up_to(array + row * tile->args.channels + tile->first + i * LANES, values,
                tile->width - i * LANES);
}

static struct sums *sums_of(const struct column_norm *job, const struct tile *tile, int64_t part) {
    return job->sums + part * divide_up(tile->args.channels, LANES) + tile->first / LANES;
}

static struct sums *cleared_sums(const struct column_norm *job, const struct tile *tile) {
    return memset(sums_of(job, tile, tile->part), 0, (size_t)tile->vectors * sizeof(struct sums));
}

static struct sums total_of(const struct column_norm *job, const struct tile *tile, int64_t i) {
    struct sums total = sums_of(job, tile, 0)[i];
    for (int64_t part = 1; part < job->parts.slabs; part++) {
        const struct sums *sums = sums_of(job, tile, part) + i;
        for (int lane = 0; lane < LANES; lane++) {
            total.plain[lane] += sums->plain[lane];
            total.product[lane] += sums->product[lane];
        }
    }
    return total;
}

/* Near enough to the mean of the next TERMS_IN_F32 rows that no square about it swamps theirs. */
static reals centre_from(const struct tile *tile, int64_t top, int64_t i) {
    int64_t count = least(CENTRE_ROWS, tile->args.batch - top);
    reals first = load_at(tile, tile->args.x, top, i), rest = {0};
    for (int64_t row = top + 1; row < top + count; row++)
        rest += load_at(tile, tile->args.x, row, i) - first;
    return multiply_add(rest, splat(1 / (real)count), first);
}

static struct map map_of(const struct tile *tile, int64_t i, reals mean, reals variance) {
    const struct channel_norm_args *args = &tile->args;
    reals rstd = 1 / square_root(variance + (real)args->eps);
    return (struct map){mean, rstd, args->scale ? rstd * load_at(tile, args->scale, 0, i) : rstd,
                        args->shift ? load_at(tile, args->shift, 0, i) : splat(0)};
}

static struct map stored_map(const struct tile *tile, int64_t i) {
    return map_of(tile, i, load_at(tile, tile->args.mean, 0, i),
                  load_at(tile, tile->args.variance, 0, i));
}

VECTOR_INLINE reals affine(const struct map *map, reals deviation) {
    return multiply_add(deviation, map->gain, map->shift);
}

VECTOR_INLINE reals gradient_at(const struct tile *tile, const struct map *map, reals deviation,
                                int64_t row, int64_t i) {
    reals dy = load_at(tile, tile->args.dy, row, i);
    return tile->args.relu ? zero_unless(affine(map, deviation) > 0, dy) : dy;
}

/* Sums a weight, and its product with the deviation from the map's mean. The weight is the
 * deviation itself going forward, and dy going backward. */
VECTOR_INLINE void sum_rows(const struct tile *tile, const struct map *maps, struct range rows,
                            bool is_backward, reals (*sums)[2]) {
    for (int64_t i = 0; i < tile->vectors; i++)
        sums[i][0] = sums[i][1] = splat(0);
    for (int64_t row = rows.first; row < rows.end; row++) {
        for (int64_t i = 0; i < tile->vectors; i++) {
            reals deviation = load_at(tile, tile->args.x, row, i) - maps[i].mean;
            reals weight = is_backward ? gradient_at(tile, maps + i, deviation, row, i) : deviation;
            sums[i][0] += weight;
            sums[i][1] = multiply_add(weight, deviation, sums[i][1]);
        }
    }
}

/* Each run of rows is summed about its own centre, and moved in f64 to that of the first run. */
__attribute__((flatten)) static void measure(const void *job, int64_t at, int64_t width) {
    const struct tile tile = tile_at(job, at, width);
    struct sums *totals = cleared_sums(job, &tile);
    struct map maps[STRIP_VECTORS];
    reals centres[STRIP_VECTORS], sums[STRIP_VECTORS][2];
    for (int64_t i = 0; i < tile.vectors; i++)
        centres[i] = centre_from(&tile, 0, i);
    for (int64_t top = tile.rows.first; top < tile.rows.end; top += TERMS_IN_F32) {
        int64_t count = least(TERMS_IN_F32, tile.rows.end - top);
        for (int64_t i = 0; i < tile.vectors; i++)
            maps[i].mean = top == 0 ? centres[i] : centre_from(&tile, top, i);
        sum_rows(&tile, maps, (struct range){top, top + count}, false, sums);
        for (int64_t i = 0; i < tile.vectors; i++) {
            for (int lane = 0; lane < LANES; lane++) {
                double move = (double)maps[i].mean[lane] - centres[i][lane];
                double plain = sums[i][0][lane] + (double)count * move;
                totals[i].plain[lane] += plain;
                totals[i].product[lane] += sums[i][1][lane] + move * (plain + sums[i][0][lane]);
            }
        }
    }
}

/* Every part works the statistics out, and the first writes them. Each reads the first rows of x
 * again, so y may not be x. */
static struct map measured_map(const struct column_norm *job, const struct tile *tile, int64_t i) {
    struct sums total = total_of(job, tile, i);
    reals mean = centre_from(tile, 0, i), variance = {0};
    double share = 1 / (double)tile->args.batch;
    for (int lane = 0; lane < LANES; lane++) {
        double offset = total.plain[lane] * share;
        mean[lane] = (real)(mean[lane] + offset);
        variance[lane] = (real)(total.product[lane] * share - offset * offset);
    }
    variance = larger(splat(0), variance);
    if (tile->part == 0) {
        store_at(tile, tile->args.mean, 0, i, mean);
        store_at(tile, tile->args.variance, 0, i, variance);
    }
    return map_of(tile, i, mean, variance);
}

__attribute__((flatten)) static void normalise(const void *job, int64_t at, int64_t width) {
    const struct tile tile = tile_at(job, at, width);
    struct map maps[STRIP_VECTORS];
    for (int64_t i = 0; i < tile.vectors; i++)
        maps[i] = tile.args.fixed ? stored_map(&tile, i) : measured_map(job, &tile, i);
    reals lowest = splat(tile.args.relu ? 0 : -INFINITY);
    for (int64_t row = tile.rows.first; row < tile.rows.end; row++) {
        for (int64_t i = 0; i < tile.vectors; i++) {
            reals deviation = load_at(&tile, tile.args.x, row, i) - maps[i].mean;
            store_at(&tile, tile.args.y, row, i, larger(lowest, affine(maps + i, deviation)));
        }
    }
}

__attribute__((flatten)) static void weigh(const void *job, int64_t at, int64_t width) {
    const struct tile tile = tile_at(job, at, width);
    struct sums *totals = cleared_sums(job, &tile);
    struct map maps[STRIP_VECTORS];
    reals sums[STRIP_VECTORS][2];
    for (int64_t i = 0; i < tile.vectors; i++)
        maps[i] = stored_map(&tile, i);
    for (int64_t top = tile.rows.first; top < tile.rows.end; top += TERMS_IN_F32) {
        sum_rows(&tile, maps, (struct range){top, least(top + TERMS_IN_F32, tile.rows.end)}, true,
                 sums);
        for (int64_t i = 0; i < tile.vectors; i++) {
            for (int lane = 0; lane < LANES; lane++) {
                totals[i].plain[lane] += sums[i][0][lane];
                totals[i].product[lane] += sums[i][1][lane];
            }
        }
    }
}

static void add_if_wanted(const struct tile *tile, real *gradient, int64_t i, reals terms) {
    if (gradient && tile->part == 0)
        store_at(tile, gradient, 0, i, load_at(tile, gradient, 0, i) + terms);
}

/* Through the statistics, dy loses offset + slope * the deviation. */
__attribute__((flatten)) static void differentiate(const void *job, int64_t at, int64_t width) {
    const struct tile tile = tile_at(job, at, width);
    struct map maps[STRIP_VECTORS];
    reals offsets[STRIP_VECTORS], slopes[STRIP_VECTORS];
    for (int64_t i = 0; i < tile.vectors; i++) {
        maps[i] = stored_map(&tile, i);
        struct sums total = total_of(job, &tile, i);
        reals dshift = {0}, dscale = {0};
        for (int lane = 0; lane < LANES; lane++) {
            dshift[lane] = (real)total.plain[lane];
            dscale[lane] = (real)(total.product[lane] * maps[i].rstd[lane]);
        }
        add_if_wanted(&tile, tile.args.dshift, i, dshift);
        add_if_wanted(&tile, tile.args.dscale, i, dscale);
        offsets[i] = dshift / (real)tile.args.batch;
        slopes[i] = dscale / (real)tile.args.batch * maps[i].rstd;
    }
    for (int64_t row = tile.rows.first; tile.args.dx && row < tile.rows.end; row++) {
        for (int64_t i = 0; i < tile.vectors; i++) {
            reals deviation = load_at(&tile, tile.args.x, row, i) - maps[i].mean;
            reals shared =
                tile.args.fixed ? splat(0) : multiply_add(deviation, slopes[i], offsets[i]);
            store_at(&tile, tile.args.dx, row, i,
                     maps[i].gain * (gradient_at(&tile, maps + i, deviation, row, i) - shared));
        }
    }
}

static void sums_task(const void *column_norm, struct task task) {
    const struct column_norm *job = column_norm;
    for_each_strip(job->parts, task, job->args->dy ? weigh : measure, job);
}

static void results_task(const void *column_norm, struct task task) {
    const struct column_norm *job = column_norm;
    for_each_strip(job->parts, task, job->args->dy ? differentiate : normalise, job);
}

static struct strips parts_of(const struct channel_norm_args *args) {
    int parts = parts_up_to(
        least(args->batch / LEAST_PART_ROWS, worthwhile_tasks(args->batch, args->channels)));
    int64_t rows = divide_up(args->batch, parts);
    return (struct strips){parts, rows, args->channels, STRIP};
}

size_t TUNED(column_norm_scratch)(const struct channel_norm_args *args) {
    return (size_t)(parts_of(args).slabs * divide_up(args->channels, LANES)) * sizeof(struct sums);
}

void TUNED(column_norm)(const struct device *device, const struct channel_norm_args *args,
                        void *scratch) {
    struct column_norm job = {args, parts_of(args), scratch};
    int tasks = tasks_for_strips(device, job.parts, 1);
    if (args->dy || !args->fixed)
        run_tasks(device, tasks, sums_task, &job);
    run_tasks(device, tasks, results_task, &job);
}
