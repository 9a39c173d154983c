/* Attention's backward pass, which works the weights out again from their log-sums. A task takes
 * whole groups of heads, since every query adds to the gradients of the keys and values that it
 * sees. */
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
        attention_tasks(device, args, args->batch * args->key_heads) * reals_per_task(args);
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

static void attend_backward(struct query_tile tile, const struct workspace *space) {
    const struct attention_args *args = tile.args;
    prepare(tile, space);
    for (struct key_block block = {0}; next_block(tile, &block);) {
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
        add_to_keys(tile, block, &args->dvalue, space->weights, space->dout_rows);
        add_to_keys(tile, block, &args->dkey, space->dscores, space->query_rows);
        add_weighted(tile, block, space->dqueries, &args->key, space->dscores);
    }
    scale_tile(tile, space->dqueries, (real)args->scale);
    TUNED(transpose)(query_rows(tile, &args->dquery), space->dqueries, args->width, tile.count);
}

static void clear_keys(struct query_tile tile, const struct heads *gradient) {
    struct rows rows = key_rows(tile, gradient, 0);
    for (int64_t key = 0; key < tile.args->keys; key++)
        memset(rows_from(rows, key, 0).data, 0, (size_t)tile.args->width * sizeof(real));
}

/* `group` counts across the batch. */
static void attend_group_backward(const struct attention_args *args, int64_t group,
                                  const struct workspace *space) {
    int64_t members = args->heads / args->key_heads, first = group * members;
    clear_keys(tile_at(args, first, 0), &args->dkey);
    clear_keys(tile_at(args, first, 0), &args->dvalue);
    for (int64_t head = first; head < first + members; head++)
        for (int64_t index = 0; index < tiles_per_head(args); index++)
            attend_backward(tile_at(args, head, index), space);
}

static void attention_backward_task(const void *attention, struct task task) {
    const struct attention *job = attention;
    const struct attention_args *args = job->args;
    struct workspace space = lay_out(args, job->scratch + task.index * reals_per_task(args));
    struct jobs jobs = jobs_of(args);
    struct range share = share_of(task, jobs.examples * jobs.groups, 1);
    for (int64_t n = share.first; n < share.end; n++)
        for (int64_t example = n / jobs.groups; example < args->batch; example += jobs.examples)
            for (int64_t group = n % jobs.groups; group < args->key_heads; group += jobs.groups)
                attend_group_backward(args, example * args->key_heads + group, &space);
}

void TUNED(attention_backward)(struct device *device, const struct attention_args *args,
                               void *scratch) {
    struct jobs jobs = jobs_of(args);
    run_tasks(device, attention_tasks(device, args, jobs.examples * jobs.groups),
              attention_backward_task, &(struct attention){args, scratch});
}
