/* What attention's two passes share: a block's part of the work, and the scores of two tiles. */
#ifndef NEAP_BACKENDS_CUDA_ATTENTION_ATTENTION_CUH
#define NEAP_BACKENDS_CUDA_ATTENTION_ATTENTION_CUH

#include "backends/cuda/attention/tile.cuh"
#include "backends/kernels/math/philox.h"

/* Left to choose how many blocks share a multiprocessor, ptxas spills to fit one more. */
#define TILE_KERNEL(blocks) __global__ __launch_bounds__(TILE_THREADS, blocks) void

namespace neap_cuda {

inline void note_attention(gpu *gpu, const attention_args &args) {
    const char *why = why_no_tensor_cores(gpu, args.dtype, args.precision);
    if (!why && args.dtype == NEAP_F32 && !gpu->keeps_bf16)
        why = "tensor cores: this build has code only for older GPUs; see -Dgpu_architectures";
    if (!why && args.dtype == NEAP_F32)
        why = "tensor cores: they want bf16, no bias, 16 queries, and heads of 8, 16, .. 256";
    note_provider(gpu, OWN_KERNELS, why);
}

/* The half-open range of steps that a tile of the other kind can see or be seen by. */
struct span {
    int64_t first, end;
};

/* One head of the queries, with the head of the keys that serves it. */
template <typename T> struct head {
    const attention_args &args;
    unsigned batch, index, group;

    DEVICE_INLINE head(const attention_args &given, unsigned example, unsigned number)
        : args(given), batch(example), index(number),
          group(number / (unsigned(given.heads) / unsigned(given.key_heads))) {
    }

    DEVICE_INLINE steps<T> steps_of(const heads &of, unsigned own, int64_t first,
                                    int64_t count) const {
        int64_t offset = batch * of.batch_stride + own * of.head_stride + first * of.step_stride;
        return {static_cast<T *>(of.data) + offset, of.step_stride, args.width, int(count),
                nullptr};
    }

    DEVICE_INLINE steps<T> queries(const heads &of, int64_t first, int most) const {
        return steps_of(of, index, first, smaller<int64_t>(args.queries - first, most));
    }

    DEVICE_INLINE steps<T> keys(const heads &of, int64_t first, int most) const {
        steps<T> some = steps_of(of, group, first, smaller<int64_t>(args.keys - first, most));
        if (args.key_mask)
            some.mask = static_cast<const uint8_t *>(args.key_mask) + batch * args.keys + first;
        return some;
    }
};

template <typename T>
DEVICE_INLINE span keys_seen(const attention_args &args, int64_t first_query) {
    return {larger<int64_t>(first_query + args.lowest, 0),
            smaller(first_query + OWN_STEPS<T> + args.highest, args.keys)};
}

template <typename T>
DEVICE_INLINE span queries_seeing(const attention_args &args, int64_t first_key) {
    return {larger<int64_t>(first_key - args.highest, 0),
            smaller(first_key + OWN_STEPS<T> - args.lowest, args.queries)};
}

/* A block's part of the work: a tile of own steps of one head, and one slice of its output. Heads
 * vary fastest and tiles slowest, so that a causal mask's longest blocks can start first. */
template <typename T> struct part {
    unsigned batch, head, tile;
    int64_t first_column;

    /* `heads` is of the own steps. */
    DEVICE_INLINE part(const attention_args &args, int64_t heads) {
        auto all = unsigned(args.batch * heads), slices = unsigned(divide_up(args.width, TILE));
        batch = blockIdx.x % all / unsigned(heads);
        head = blockIdx.x % unsigned(heads);
        first_column = int64_t(blockIdx.x / all % slices) * TILE;
        tile = blockIdx.x / all / slices;
    }

    /* For a block that owns queries: the last ones see the most. */
    DEVICE_INLINE int64_t first_query(const attention_args &args) const {
        return (divide_up(args.queries, OWN_STEPS<T>) - 1 - tile) * OWN_STEPS<T>;
    }
};

template <typename T>
grid grid_of_parts(const attention_args &args, int64_t heads, int64_t own_steps) {
    int64_t tiles = divide_up(own_steps, OWN_STEPS<T>) * divide_up(args.width, TILE);
    return {args.batch * heads * tiles, TILE_THREADS};
}

enum owner { OWNS_QUERIES, OWNS_KEYS };

/* A tile of queries and a tile of keys. Element (i, j) of a fragment pairs own_step(i) with
 * other_step(j), and the steps here count from each tile's first. */
template <typename T, owner OWNER> struct meeting {
    head<T> of;
    int64_t first_query, first_key;

    static DEVICE_INLINE int query(int i, int j) {
        return OWNER == OWNS_QUERIES ? own_step(i) : other_step(j);
    }

    static DEVICE_INLINE int key(int i, int j) {
        return OWNER == OWNS_QUERIES ? other_step(j) : own_step(i);
    }

    DEVICE_INLINE steps<T> queries(const heads &in) const {
        return of.queries(in, first_query, OWNER == OWNS_QUERIES ? OWN_STEPS<T> : TILE);
    }

    DEVICE_INLINE steps<T> keys(const heads &in) const {
        return of.keys(in, first_key, OWNER == OWNS_KEYS ? OWN_STEPS<T> : TILE);
    }

    /* Of the first query, in an array of [batch, heads, queries]. */
    DEVICE_INLINE int64_t query_offset() const {
        return (of.batch * of.args.heads + of.index) * of.args.queries + first_query;
    }

    DEVICE_INLINE fragment<T> dots(tile_memory<T> &shared, const heads &by_query,
                                   const heads &by_key) const {
        return OWNER == OWNS_QUERIES ? dot_products(shared, queries(by_query), keys(by_key))
                                     : dot_products(shared, keys(by_key), queries(by_query));
    }

    /* A bound on key - query, for steps within the tiles. */
    DEVICE_INLINE int within_tiles(int64_t bound) const {
        return int(larger<int64_t>(smaller<int64_t>(bound + first_query - first_key, TILE), -TILE));
    }

    /* Minus infinity where a query does not see a key, or either does not exist. */
    DEVICE_INLINE fragment<T> scores(tile_memory<T> &shared) const {
        const attention_args &args = of.args;
        fragment<T> all = dots(shared, args.query, args.key);
        steps<T> these_queries = queries(args.query), these_keys = keys(args.key);
        int lowest = within_tiles(args.lowest), highest = within_tiles(args.highest);
        FOR_EACH_ROW (i) {
            FOR_EACH_IN_PACK (j) {
                int lead = key(i, j) - query(i, j);
                bool sees = these_queries.has(query(i, j)) && these_keys.has(key(i, j)) &&
                            lead >= lowest && lead <= highest;
                all.row[i].at[j] = sees ? all.row[i].at[j] * T(args.scale) : -INFINITY;
            }
        }
        if (args.positions)
            hide_other_sequences(all);
        if (args.bias.data)
            add_bias(all);
        return all;
    }

    /* The loop stays rolled up, to spare registers. */
    DEVICE_INLINE void hide_other_sequences(fragment<T> &all) const {
        const attention_args &args = of.args;
        unsigned hidden = 0;
#pragma unroll 1
        for (int bit = 0; bit < ROWS<T> * PACK; bit++) {
            int i = bit / PACK, j = bit % PACK;
            int64_t own = smaller(first_query + query(i, j), args.queries - 1);
            hidden |= unsigned(first_key + key(i, j) < first_key_in_sight(&args, of.batch, own))
                      << bit;
        }
        FOR_EACH_ROW (i)
            FOR_EACH_IN_PACK (j)
                if (hidden >> (i * PACK + j) & 1)
                    all.row[i].at[j] = -INFINITY;
    }

    DEVICE_INLINE void add_bias(fragment<T> &all) const {
        const score_terms &bias = of.args.bias;
        const T *corner = static_cast<const T *>(bias.data) +
                          score_offset(&bias, of.batch, of.index, first_query, first_key);
        FOR_EACH_ROW (i)
            FOR_EACH_IN_PACK (j)
                if (all.row[i].at[j] != -INFINITY)
                    all.row[i].at[j] +=
                        corner[query(i, j) * bias.query_stride + (bias.key_stride ? key(i, j) : 0)];
    }

    /* A bit for each of the thread's weights that dropout keeps. The loop stays rolled up, and is
     * best run while few fragments are live. */
    DEVICE_INLINE unsigned draw_kept() const {
        const weight_dropout &dropout = of.args.dropout;
        unsigned kept = 0;
#pragma unroll 1
        for (int bit = 0; dropout.threshold != 0 && bit < ROWS<T> * PACK; bit++) {
            int i = bit / PACK, j = bit % PACK;
            uint64_t index = dropout_word(&of.args, of.batch, of.index, first_query + query(i, j),
                                          first_key + key(i, j));
            philox_block block = philox(dropout.key, index / PHILOX_WORDS);
            uint32_t word = 0;
            FOR_EACH_IN_PACK (n) /* an index into the block would put it in local memory */
                word = index % PHILOX_WORDS == unsigned(n) ? block.words[n] : word;
            kept |= unsigned(word >= dropout.threshold) << bit;
        }
        return kept;
    }

    DEVICE_INLINE void drop(fragment<T> &weights, unsigned kept) const {
        const weight_dropout &dropout = of.args.dropout;
        if (dropout.threshold == 0)
            return;
        FOR_EACH_ROW (i)
            FOR_EACH_IN_PACK (j)
                weights.row[i].at[j] *= kept >> (i * PACK + j) & 1 ? T(dropout.scale) : 0;
    }
};

} // namespace neap_cuda

#endif
