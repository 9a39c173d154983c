/* What attention's two passes share. A task holds a tile of queries, and streams blocks of keys
 * past it. Scores are kept as [key, query], with queries in the lanes: keys and values are then
 * broadcast from where they lie, whatever their width, and softmax never looks across lanes. */
#ifndef NEAP_BACKENDS_CPU_ATTENTION_ATTENTION_H
#define NEAP_BACKENDS_CPU_ATTENTION_ATTENTION_H

#include "backends/cpu/matmul/multiply.h"
#include "backends/cpu/simd/vector_math.h"

/* Keys that only some of a tile's queries see come in shorter blocks, which skip more of them. */
enum { TILE_QUERIES = 64, BLOCK_KEYS = 64, DIAGONAL_KEYS = 16 };

struct attention {
    const struct attention_args *args;
    real *scratch;
    const struct device *device;
};

struct query_tile {
    const struct attention_args *args;
    int64_t batch, head, key_head;
    int64_t first, count;
    struct range starts; /* the least and the greatest first_key_in_sight of its queries */
};

/* Neighbouring keys, none of them masked. The tile's first `blind` queries see none of them. */
struct key_block {
    int64_t first, count, blind;
};

static inline int64_t tiles_per_head(const struct attention_args *args) {
    return divide_up(args->queries, TILE_QUERIES);
}

/* `head` counts across the batch. */
static inline struct query_tile tile_at(const struct attention_args *args, int64_t head,
                                        int64_t index) {
    int64_t first = index * TILE_QUERIES, own = head % args->heads;
    struct query_tile tile = {.args = args,
                              .batch = head / args->heads,
                              .head = own,
                              .key_head = own / (args->heads / args->key_heads),
                              .first = first,
                              .count = least(TILE_QUERIES, args->queries - first)};
    for (int64_t i = 0; args->positions && i < tile.count; i++) {
        int64_t start = first_key_in_sight(args, tile.batch, first + i);
        tile.starts.first = i == 0 ? start : least(tile.starts.first, start);
        tile.starts.end = most(tile.starts.end, start);
    }
    return tile;
}

/* How many tasks are worthwhile for at most `jobs` pieces of the work. */
static inline int attention_tasks(const struct device *device, const struct attention_args *args,
                                  int64_t jobs) {
    int64_t queries = args->batch * args->heads * args->queries;
    return (int)least(jobs, tasks_for(device, queries, args->keys * divide_up(args->width, 8)));
}

static inline struct rows head_rows(const struct heads *of, int64_t batch, int64_t head,
                                    int64_t step) {
    real *data = (real *)of->data + batch * of->batch_stride + head * of->head_stride;
    return (struct rows){data + step * of->step_stride, of->step_stride};
}

/* The tile's rows in an argument that has the query's shape. */
static inline struct rows query_rows(struct query_tile tile, const struct heads *of) {
    return head_rows(of, tile.batch, tile.head, tile.first);
}

/* The tile's head in one that has the key's, from `key` on. */
static inline struct rows key_rows(struct query_tile tile, const struct heads *of, int64_t key) {
    return head_rows(of, tile.batch, tile.key_head, key);
}

/* The tile's elements of the maxima or the log-sums. */
static inline real *for_queries(struct query_tile tile, void *statistic) {
    const struct attention_args *args = tile.args;
    int64_t head = tile.batch * args->heads + tile.head;
    return (real *)statistic + head * args->queries + tile.first;
}

/* Takes [rows, TILE_QUERIES] from a task's scratch. */
static inline struct rows take_tile(real **scratch, int64_t rows) {
    struct rows tile = {*scratch, TILE_QUERIES};
    *scratch += rows * TILE_QUERIES;
    return tile;
}

/* The queries, counted from the tile's first, that may see a key. They can lie outside it. */
static inline struct range queries_seeing(struct query_tile tile, int64_t key) {
    return (struct range){key - tile.args->highest - tile.first,
                          key - tile.args->lowest - tile.first + 1};
}

/* Moves on from a block, or from one of all zeros to the first. False past the last. */
static inline bool next_block(struct query_tile tile, struct key_block *block) {
    const struct attention_args *args = tile.args;
    const uint8_t *mask = args->key_mask;
    int64_t first = most(block->first + block->count, tile.first + args->lowest), count = 0;
    first = most(first, tile.starts.first);
    int64_t end = least(args->keys, tile.first + tile.count + args->highest);
    int64_t mask_row = tile.batch * args->keys;
    while (mask && first < end && !mask[mask_row + first])
        first++;
    int64_t longest = most(DIAGONAL_KEYS, least(BLOCK_KEYS, tile.first + args->highest - first));
    while (count < least(longest, end - first) && (!mask || mask[mask_row + first + count]))
        count++;
    *block = (struct key_block){first, count,
                                most(0, queries_seeing(tile, first).first) / LANES * LANES};
    return count > 0;
}

/* For a matrix [width, query]. */
static inline void scale_tile(struct query_tile tile, struct rows matrix, real scale) {
    for (int64_t i = 0; i < tile.args->width * TILE_QUERIES; i += TILE_QUERIES)
        for (int64_t j = i; j < i + tile.count; j += LANES)
            store(matrix.data + j, scale * load(matrix.data + j));
}

/* to [width, query] = the tile's rows in `from`. */
static inline void pack_tile(struct query_tile tile, struct rows to, struct rows from) {
    TUNED(transpose)(to, from, tile.count, tile.args->width);
    TUNED(pad_rows)(to, tile.args->width, tile.count);
}

/* out [key, query] = the block's rows of `keys` times packed [width, query]. */
static inline void dot_with_keys(struct query_tile tile, struct key_block block, struct rows out,
                                 const struct heads *keys, struct rows packed) {
    struct product product = {.m = block.count,
                              .n = round_up(tile.count, LANES) - block.blind,
                              .k = tile.args->width,
                              .a = key_rows(tile, keys, block.first),
                              .b = rows_from(packed, 0, block.blind),
                              .out = rows_from(out, 0, block.blind)};
    TUNED(multiply)(&product);
}

/* sums [width, query] += the block's rows of `values`, weighted by weights [key, query]. */
static inline void add_weighted(struct query_tile tile, struct key_block block, struct rows sums,
                                const struct heads *values, struct rows weights) {
    struct product product = {.m = tile.args->width,
                              .n = round_up(tile.count, LANES) - block.blind,
                              .k = block.count,
                              .a = key_rows(tile, values, block.first),
                              .a_transposed = true,
                              .b = rows_from(weights, 0, block.blind),
                              .start = rows_from(sums, 0, block.blind),
                              .out = rows_from(sums, 0, block.blind)};
    TUNED(multiply)(&product);
}

/* terms.c has the parts for a bias, dropout and boundaries. Their matrices are [key, query], and
 * `spare` is one that they may overwrite. */
void TUNED(add_bias)(struct query_tile tile, struct key_block block, struct rows scores,
                     struct rows spare);
void TUNED(add_to_dbias)(struct query_tile tile, struct key_block block, struct rows dscores,
                         struct rows spare);

/* What dropout multiplies each of the block's weights by, and that product. */
void TUNED(draw_factors)(struct query_tile tile, struct key_block block, struct rows factors);
void TUNED(apply_factors)(struct query_tile tile, struct key_block block, struct rows matrix,
                          struct rows factors);

void TUNED(hide_other_sequences)(struct query_tile tile, struct key_block block,
                                 struct rows scores);

/* single.c has the forward pass for one query in each head, as in generation. */
static inline bool has_single_query(const struct attention_args *args) {
    return args->queries == 1 && args->width % LANES == 0 && !args->bias.data && !args->positions &&
           !args->dropout.threshold;
}

void TUNED(attend_single)(const struct device *device, const struct attention_args *args);

/* The block's scores, with -infinity where a query may not see a key. */
static inline void find_scores(struct query_tile tile, struct key_block block, struct rows scores,
                               struct rows queries, struct rows spare) {
    dot_with_keys(tile, block, scores, &tile.args->key, queries);
    if (tile.args->bias.data)
        TUNED(add_bias)(tile, block, scores, spare);
    if (block.first < tile.starts.end)
        TUNED(hide_other_sequences)(tile, block, scores);
    const reals hidden = splat(-INFINITY);
    for (int64_t key = 0; key < block.count; key++) {
        real *row = rows_from(scores, key, 0).data;
        struct range seeing = queries_seeing(tile, block.first + key);
        for (int64_t j = block.blind; j < seeing.first; j += LANES)
            store(row + j, keep_up_to(hidden, seeing.first - j, load(row + j)));
        for (int64_t j = seeing.end & -LANES; j < tile.count; j += LANES)
            store(row + j, keep_up_to(load(row + j), seeing.end - j, hidden));
    }
}

#endif
