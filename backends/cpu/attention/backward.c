/* Attention's backward pass, which works the weights out again from their log-sums. A task takes
 * whole groups of heads, since every query adds to the gradients of the keys and values that it
 * sees.
 *
 * Where that would leave threads idle, groups are split: some tasks go through a range of the keys,
 * and others through a tile of the queries. That takes 7 products in place of 5, and gives the same
 * bits. */
#include "backends/cpu/attention/attention.h"
#include "backends/cpu/simd/row.h"

/* One tile's operands. Queries are scaled in both layouts. */
struct workspace {
    struct rows queries, douts, dqueries; /* [width, query] */
    struct rows query_rows, dout_rows;    /* [query, width] */
    struct rows weights, dscores, spare;  /* [key, query] */
    struct rows mean_dweights;            /* [1, query] */
};

static int64_t padded_width(const struct attention_args *args) {
    return round_up(args->width, LANES);
}

static int64_t reals_per_task(const struct attention_args *args) {
    return (3 * (args->width + BLOCK_KEYS) + 2 * padded_width(args) + 1) * TILE_QUERIES;
}

static struct workspace lay_out(const struct attention_args *args, real *scratch) {
    struct workspace space;
    int64_t padded = padded_width(args);
    space.queries = take_tile(&scratch, args->width);
    space.douts = take_tile(&scratch, args->width);
    space.dqueries = take_tile(&scratch, args->width);
    space.query_rows = (struct rows){take_tile(&scratch, padded).data, padded};
    space.dout_rows = (struct rows){take_tile(&scratch, padded).data, padded};
    space.weights = take_tile(&scratch, BLOCK_KEYS);
    space.dscores = take_tile(&scratch, BLOCK_KEYS);
    space.mean_dweights = take_tile(&scratch, 1);
    space.spare = take_tile(&scratch, BLOCK_KEYS);
    return space;
}

/* Groups of heads that add to the same elements of dbias make one job. There are `examples` times
 * `groups` jobs, where a count is 1 if all along that axis go together. */
struct jobs {
    int64_t examples, groups;
};

static struct jobs jobs_of(const struct attention_args *args) {
    const struct score_terms *dbias = &args->dbias;
    return (struct jobs){dbias->data && dbias->batch_stride == 0 ? 1 : args->batch,
                         dbias->data && dbias->head_stride == 0 ? 1 : args->key_heads};
}

size_t TUNED(attention_backward_scratch)(const struct device *device,
                                         const struct attention_args *args) {
    int64_t count =
        workers_for(device, attention_tasks(device, args, INT64_MAX)) * reals_per_task(args);
    return (size_t)count * sizeof(real);
}

static void prepare(struct query_tile tile, const struct workspace *space) {
    const struct attention_args *args = tile.args;
    struct rows query = query_rows(tile, &args->query);
    struct rows out = query_rows(tile, &args->out);
    struct rows dout = query_rows(tile, &args->dout);
    real scale = (real)args->scale;
    memset(space->mean_dweights.data, 0, TILE_QUERIES * sizeof(real));
    for (int64_t i = 0; i < tile.count; i++) {
        reals dot = splat(0);
        for (int64_t j = 0, left = args->width; left > 0; j += LANES, left -= LANES) {
            reals gradient = load_up_to(rows_from(dout, i, j).data, left);
            dot = multiply_add(gradient, load_up_to(rows_from(out, i, j).data, left), dot);
            store(rows_from(space->dout_rows, i, j).data, gradient);
            store(rows_from(space->query_rows, i, j).data,
                  scale * load_up_to(rows_from(query, i, j).data, left));
        }
        space->mean_dweights.data[i] = sum_of_lanes(dot);
    }
    pack_tile(tile, space->queries, space->query_rows);
    pack_tile(tile, space->douts, space->dout_rows);
    memset(space->dqueries.data, 0, (size_t)args->width * TILE_QUERIES * sizeof(real));
}

/* Turns scores into weights, and the weights' gradients into the scores'. */
static void differentiate(struct query_tile tile, struct key_block block,
                          const struct workspace *space) {
    real *weights = space->weights.data, *dscores = space->dscores.data;
    for (int64_t query = block.blind; query < tile.count; query += LANES) {
        int64_t left = tile.count - query;
        reals largest = load_up_to(for_queries(tile, tile.args->maxima) + query, left);
        reals log_sum = load_up_to(for_queries(tile, tile.args->log_sums) + query, left);
        reals mean = load(space->mean_dweights.data + query);
        for (int64_t at = query; at < block.count * TILE_QUERIES; at += TILE_QUERIES) {
            reals weight = exp_weight(load(weights + at) - largest - log_sum);
            store(weights + at, weight);
            store(dscores + at, weight * (load(dscores + at) - mean));
        }
    }
}

/* The block's rows of `gradient` += factors [key, query] times rows [query, width]. */
static void add_to_keys(struct query_tile tile, struct key_block block,
                        const struct heads *gradient, struct rows factors, struct rows rows) {
    struct rows out = key_rows(tile, gradient, block.first);
    struct product product = {.m = block.count,
                              .n = tile.args->width,
                              .k = tile.count - block.blind,
                              .a = rows_from(factors, 0, block.blind),
                              .b = rows_from(rows, block.blind, 0),
                              .start = out,
                              .out = out};
    TUNED(multiply)(&product);
}

/* The gradients that a task finds. */
struct wanted {
    bool queries;
    struct range keys;
};

static bool next_wanted_block(struct query_tile tile, struct wanted wanted, struct key_block *whole,
                              struct key_block *part) {
    while (next_block(tile, whole)) {
        *part = *whole;
        if (wanted.queries)
            return true;
        part->first = most(whole->first, wanted.keys.first);
        part->count = least(whole->first + whole->count, wanted.keys.end) - part->first;
        if (part->count > 0 || whole->first >= wanted.keys.end)
            return part->count > 0;
    }
    return false;
}

static void attend_backward(struct query_tile tile, struct wanted wanted,
                            const struct workspace *space) {
    const struct attention_args *args = tile.args;
    struct key_block whole = {0}, block;
    bool has_block = next_wanted_block(tile, wanted, &whole, &block);
    if (has_block || wanted.queries)
        prepare(tile, space);
    for (; has_block; has_block = next_wanted_block(tile, wanted, &whole, &block)) {
        find_scores(tile, block, space->weights, space->queries, space->spare);
        dot_with_keys(tile, block, space->dscores, &args->value, space->douts);
        if (args->dropout.threshold) {
            TUNED(draw_factors)(tile, block, space->spare);
            TUNED(apply_factors)(tile, block, space->dscores, space->spare);
        }
        differentiate(tile, block, space);
        if (args->dropout.threshold)
            TUNED(apply_factors)(tile, block, space->weights, space->spare);
        if (args->dbias.data)
            TUNED(add_to_dbias)(tile, block, space->dscores, space->spare);
        if (wanted.keys.first < wanted.keys.end) {
            add_to_keys(tile, block, &args->dvalue, space->weights, space->dout_rows);
            add_to_keys(tile, block, &args->dkey, space->dscores, space->query_rows);
        }
        if (wanted.queries)
            add_weighted(tile, block, space->dqueries, &args->key, space->dscores);
    }
    if (!wanted.queries)
        return;
    scale_tile(tile, space->dqueries, (real)args->scale);
    TUNED(transpose)(query_rows(tile, &args->dquery), space->dqueries, args->width, tile.count);
}

static void clear_keys(struct query_tile tile, const struct heads *gradient, struct range keys) {
    for (int64_t key = keys.first; key < keys.end; key++)
        memset(key_rows(tile, gradient, key).data, 0, (size_t)tile.args->width * sizeof(real));
}

static int64_t group_members(const struct attention_args *args) {
    return args->heads / args->key_heads;
}

/* `group` counts across the batch. */
static void attend_group_backward(const struct attention_args *args, int64_t group,
                                  struct wanted wanted, const struct workspace *space) {
    int64_t first = group * group_members(args);
    clear_keys(tile_at(args, first, 0), &args->dkey, wanted.keys);
    clear_keys(tile_at(args, first, 0), &args->dvalue, wanted.keys);
    for (int64_t head = first; head < first + group_members(args); head++)
        for (int64_t index = 0; index < tiles_per_head(args); index++)
            attend_backward(tile_at(args, head, index), wanted, space);
}

/* The first `whole` jobs are not split. Each of the others is `ranges` of keys, and then its tiles.
 */
struct division {
    const struct device *device;
    const struct attention_args *args;
    real *scratch;
    int64_t whole, split, ranges, pieces;
};

static void run_whole_job(const struct attention_args *args, int64_t index,
                          const struct workspace *space) {
    struct jobs jobs = jobs_of(args);
    struct wanted all = {true, {0, args->keys}};
    for (int64_t example = index / jobs.groups; example < args->batch; example += jobs.examples)
        for (int64_t group = index % jobs.groups; group < args->key_heads; group += jobs.groups)
            attend_group_backward(args, example * args->key_heads + group, all, space);
}

static struct workspace own_workspace(const struct division *job) {
    int64_t bytes = reals_per_task(job->args) * (int64_t)sizeof(real);
    return lay_out(job->args, own_scratch(job->device, job->scratch, bytes));
}

static void whole_task(const void *division, struct task task) {
    const struct division *job = division;
    struct workspace space = own_workspace(job);
    struct range share = share_of(task, job->whole, 1);
    for (int64_t n = share.first; n < share.end; n++)
        run_whole_job(job->args, n, &space);
}

static void split_task(const void *division, struct task task) {
    const struct division *job = division;
    const struct attention_args *args = job->args;
    struct workspace space = own_workspace(job);
    for (int64_t n = task.index; n < job->split * job->pieces; n += task.count) {
        int64_t group = job->whole + n % job->split, piece = n / job->split,
                tile = piece - job->ranges;
        if (tile < 0) {
            struct range keys =
                share_of((struct task){(int)piece, (int)job->ranges}, args->keys, DIAGONAL_KEYS);
            attend_group_backward(args, group, (struct wanted){false, keys}, &space);
        } else {
            int64_t head = group * group_members(args) + tile / tiles_per_head(args);
            attend_backward(tile_at(args, head, tile % tiles_per_head(args)),
                            (struct wanted){.queries = true}, &space);
        }
    }
}

void TUNED(attention_backward)(struct device *device, const struct attention_args *args,
                               void *scratch) {
    enum { WHOLE_PRODUCTS = 5, SPLIT_PRODUCTS = 8 }; /* with the packing that it repeats */
    struct division job = {device, args, scratch,
                           .whole = jobs_of(args).examples * jobs_of(args).groups};
    int64_t workers = workers_for(device, attention_tasks(device, args, INT64_MAX)),
            odd = job.whole % workers;
    if (!args->dbias.data && SPLIT_PRODUCTS * odd <= WHOLE_PRODUCTS * workers && odd > 0) {
        job.split = odd;
        job.whole -= odd;
        job.ranges = least(divide_up(args->keys, BLOCK_KEYS / 2), divide_up(2 * workers, odd));
        job.pieces = job.ranges + group_members(args) * tiles_per_head(args);
        run_tasks(device, attention_tasks(device, args, job.split * job.pieces), split_task, &job);
    }
    run_tasks(device, attention_tasks(device, args, job.whole), whole_task, &job);
}
