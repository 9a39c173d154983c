/* Attention for one query in each head, which would leave all lanes of a tile but one idle. Here
 * the lanes hold a head's columns, and for the softmax a block's keys. */
#include "backends/cpu/attention/attention.h"
#include "backends/cpu/simd/row.h"

/* Fills whole vectors, and returns the largest score. */
static real score_block(struct query_tile tile, struct key_block block, real *scores) {
    const struct attention_args *args = tile.args;
    const real *query = query_rows(tile, &args->query).data;
    struct rows keys = key_rows(tile, &args->key, block.first);
    for (int64_t key = 0; key < block.count; key++) {
        reals sum = splat(0);
        for (int64_t j = 0; j < args->width; j += LANES)
            sum = multiply_add(load(query + j), load(rows_from(keys, key, j).data), sum);
        scores[key] = (real)args->scale * sum_of_lanes(sum);
    }
    for (int64_t key = block.count; key % LANES != 0; key++)
        scores[key] = -INFINITY;
    return row_largest(scores, block.count);
}

static void add_values(struct query_tile tile, struct key_block block, const real *weights,
                       reals correction) {
    real *out = query_rows(tile, &tile.args->out).data;
    struct rows values = key_rows(tile, &tile.args->value, block.first);
    for (int64_t j = 0; j < tile.args->width; j += LANES) {
        reals sums[CHAINS] = {correction * load(out + j)};
        int64_t key = 0;
        for (; key + CHAINS <= block.count; key += CHAINS) {
            UNROLLED
            for (int i = 0; i < CHAINS; i++)
                sums[i] = multiply_add(splat(weights[key + i]),
                                       load(rows_from(values, key + i, j).data), sums[i]);
        }
        for (; key < block.count; key++)
            sums[0] =
                multiply_add(splat(weights[key]), load(rows_from(values, key, j).data), sums[0]);
        store(out + j, (sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
}

static void attend(struct query_tile tile) {
    const struct attention_args *args = tile.args;
    real *out = query_rows(tile, &args->out).data, largest = -REAL_MAX, scores[BLOCK_KEYS];
    reals sums = splat(0);
    memset(out, 0, (size_t)args->width * sizeof *out);
    for (struct key_block block = {0}; next_block(tile, &block);) {
        real before = largest, top = score_block(tile, block, scores);
        largest = top > largest ? top : largest;
        reals correction = exp_weight(splat(before - largest));
        sums *= correction;
        for (int64_t key = 0; key < block.count; key += LANES) {
            store(scores + key, exp_weight(load(scores + key) - largest));
            sums += load(scores + key);
        }
        add_values(tile, block, scores, correction);
    }
    real sum = sum_of_lanes(sums);
    *for_queries(tile, args->maxima) = sum != 0 ? largest : 0;
    *for_queries(tile, args->log_sums) = sum != 0 ? vector_log(splat(sum))[0] : 0;
    for (int64_t j = 0; sum != 0 && j < args->width; j += LANES)
        store(out + j, load(out + j) / sum);
}

static void single_task(const void *job, struct task task) {
    const struct attention_args *args = job;
    struct range heads = share_of(task, args->batch * args->heads, 1);
    for (int64_t head = heads.first; head < heads.end; head++)
        attend(tile_at(args, head, 0));
}

void TUNED(attend_single)(const struct device *device, const struct attention_args *args) {
    run_tasks(device, tasks_for(device, args->batch * args->heads, args->keys * args->width),
              single_task, args);
}
