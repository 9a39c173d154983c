/* Attention's bias and dropout, for one block of scores. Each is a pass of its own while the block
 * is in cache, so that attention without them pays nothing. */
#include "backends/cpu/attention/attention.h"
#include "backends/cpu/kernels/random.h"
#include "backends/cpu/simd/row.h"

/* [query, key], from the first query that sees the block. */
static struct rows block_of(const struct score_terms *terms, struct query_tile tile,
                            struct key_block block) {
    int64_t at = score_offset(terms, tile.batch, tile.head, tile.first + block.blind, block.first);
    return (struct rows){(real *)terms->data + at, terms->query_stride};
}

static void add_rows(struct rows to, struct rows from, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++)
        add_row(rows_from(to, i, 0).data, rows_from(from, i, 0).data, columns);
}

void TUNED(add_bias)(struct query_tile tile, struct key_block block, struct rows scores,
                     struct rows spare) {
    const struct score_terms *bias = &tile.args->bias;
    int64_t queries = tile.count - block.blind;
    bool is_same_for_keys = bias->key_stride == 0;
    int64_t keys = is_same_for_keys ? 1 : block.count;
    TUNED(transpose)(spare, block_of(bias, tile, block), queries, keys);
    spare.stride = is_same_for_keys ? 0 : spare.stride;
    add_rows(rows_from(scores, 0, block.blind), spare, block.count, queries);
}

void TUNED(add_to_dbias)(struct query_tile tile, struct key_block block, struct rows dscores,
                         struct rows spare) {
    int64_t queries = tile.count - block.blind;
    struct rows by_query = {spare.data, BLOCK_KEYS};
    TUNED(transpose)(by_query, rows_from(dscores, 0, block.blind), block.count, queries);
    add_rows(block_of(&tile.args->dbias, tile, block), by_query, queries, block.count);
}

void TUNED(draw_factors)(struct query_tile tile, struct key_block block, struct rows factors) {
    const struct weight_dropout *dropout = &tile.args->dropout;
    int64_t first = tile.first + block.blind, queries = round_up(tile.count, LANES) - block.blind;
    real scale = (real)dropout->scale;
    for (int64_t key = 0; key < block.count; key++) {
        uint32_t drawn[TILE_QUERIES];
        real *row = rows_from(factors, key, block.blind).data;
        uint64_t word = dropout_word(tile.args, tile.batch, tile.head, first, block.first + key);
        ONCE(draw_words)(drawn, dropout->key, word, queries);
        for (int64_t j = 0; j < queries; j++)
            row[j] = drawn[j] >= dropout->threshold ? scale : 0;
    }
}

void TUNED(apply_factors)(struct query_tile tile, struct key_block block, struct rows matrix,
                          struct rows factors) {
    for (int64_t key = 0; key < block.count; key++) {
        for (int64_t j = block.blind; j < tile.count; j += LANES) {
            real *at = rows_from(matrix, key, j).data;
            store(at, load(at) * load(rows_from(factors, key, j).data));
        }
    }
}

void TUNED(hide_other_sequences)(struct query_tile tile, struct key_block block,
                                 struct rows scores) {
    for (int64_t query = block.blind; query < tile.count; query += LANES) {
        ints starts = {0}; /* counted from the block's first key */
        for (int64_t lane = 0; lane < least(LANES, tile.count - query); lane++) {
            int64_t start = first_key_in_sight(tile.args, tile.batch, tile.first + query + lane);
            starts[lane] = (int32_t)most(0, least(start - block.first, block.count));
        }
        for (int32_t key = 0; key < block.count; key++) {
            real *at = rows_from(scores, key, query).data;
            store(at, choose(key < starts, splat(-INFINITY), load(at)));
        }
    }
}
