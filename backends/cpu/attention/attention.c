/* Attention's forward pass, with a softmax that is corrected as each block of keys arrives. */
#include "backends/cpu/attention/attention.h"

/* For each query, over the keys so far. The sums are of exp(score - largest). */
struct running {
    struct rows largest, weight_sums, value_sums;
};

static int64_t reals_per_task(const struct attention_args *args) {
    return (2 * (args->width + BLOCK_KEYS + 1)) * TILE_QUERIES;
}

static int forward_tasks(const struct device *device, const struct attention_args *args) {
    return attention_tasks(device, args, args->batch * args->heads * tiles_per_head(args));
}

size_t TUNED(attention_scratch)(const struct device *device, const struct attention_args *args) {
    int64_t count = workers_for(device, forward_tasks(device, args)) * reals_per_task(args);
    return (size_t)count * sizeof(real);
}

static void scale_column(struct rows matrix, int64_t rows, int64_t column, reals factor) {
    for (int64_t i = 0; i < rows; i++) {
        real *at = rows_from(matrix, i, column).data;
        store(at, factor * load(at));
    }
}

/* Turns one vector of queries' scores into weights, and brings what came before to their scale. */
static void weigh(struct running running, int64_t width, struct rows scores, int64_t keys,
                  int64_t query) {
    real *first = scores.data + query, *end = first + keys * TILE_QUERIES;
    reals before = load(running.largest.data + query), largest = before;
    for (const real *score = first; score < end; score += TILE_QUERIES)
        largest = larger(load(score), largest);
    store(running.largest.data + query, largest);

    reals sum = splat(0), correction = exp_weight(before - largest);
    for (real *score = first; score < end; score += TILE_QUERIES) {
        reals weight = exp_weight(load(score) - largest);
        store(score, weight);
        sum += weight;
    }
    real *weight_sum = running.weight_sums.data + query;
    store(weight_sum, multiply_add(load(weight_sum), correction, sum));
    scale_column(running.value_sums, width, query, correction);
}

static void finish(struct query_tile tile, struct running running) {
    int64_t width = tile.args->width;
    for (int64_t query = 0; query < tile.count; query += LANES) {
        reals sum = load(running.weight_sums.data + query);
        ints sees_any = sum != 0;
        store_up_to(for_queries(tile, tile.args->maxima) + query,
                    zero_unless(sees_any, load(running.largest.data + query)), tile.count - query);
        store_up_to(for_queries(tile, tile.args->log_sums) + query,
                    zero_unless(sees_any, vector_log(sum)), tile.count - query);
        scale_column(running.value_sums, width, query, zero_unless(sees_any, 1 / sum));
    }
    TUNED(transpose)(query_rows(tile, &tile.args->out), running.value_sums, width, tile.count);
}

static void attend(struct query_tile tile, real *scratch) {
    const struct attention_args *args = tile.args;
    struct rows queries = take_tile(&scratch, args->width),
                scores = take_tile(&scratch, BLOCK_KEYS);
    struct running running;
    running.largest = take_tile(&scratch, 1);
    running.weight_sums = take_tile(&scratch, 1);
    running.value_sums = take_tile(&scratch, args->width);
    struct rows spare = take_tile(&scratch, BLOCK_KEYS);
    for (int query = 0; query < TILE_QUERIES; query++) {
        running.largest.data[query] = -REAL_MAX; /* as -infinity less itself would be NaN */
        running.weight_sums.data[query] = 0;
    }
    memset(running.value_sums.data, 0, (size_t)args->width * TILE_QUERIES * sizeof(real));
    pack_tile(tile, queries, query_rows(tile, &args->query));
    scale_tile(tile, queries, (real)args->scale);

    for (struct key_block block = {0}; next_block(tile, &block);) {
        find_scores(tile, block, scores, queries, spare);
        for (int64_t query = block.blind; query < tile.count; query += LANES)
            weigh(running, args->width, scores, block.count, query);
        if (args->dropout.threshold) {
            TUNED(draw_factors)(tile, block, spare);
            TUNED(apply_factors)(tile, block, scores, spare);
        }
        add_weighted(tile, block, running.value_sums, &args->value, scores);
    }
    finish(tile, running);
}

static void attention_task(const void *attention, struct task task) {
    const struct attention *job = attention;
    const struct attention_args *args = job->args;
    int64_t tiles = tiles_per_head(args);
    struct range share = share_of(task, args->batch * args->heads * tiles, 1);
    for (int64_t n = share.first; n < share.end; n++) {
        /* Later queries see more keys, so a share takes them from both ends in turn. */
        int64_t turn = n % tiles, index = turn % 2 ? tiles - 1 - turn / 2 : turn / 2;
        attend(
            tile_at(args, n / tiles, index),
            own_scratch(job->device, job->scratch, reals_per_task(args) * (int64_t)sizeof(real)));
    }
}

void TUNED(attention)(struct device *device, const struct attention_args *args, void *scratch) {
    if (has_single_query(args))
        TUNED(attend_single)(device, args);
    else
        run_tasks(device, forward_tasks(device, args), attention_task,
                  &(struct attention){args, scratch, device});
}
