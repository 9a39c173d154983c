/* Attention's backward pass. It computes the scores again for each gradient, in blocks that own a
 * part of that gradient, so that every element has one writer and needs no atomics. */
#include "backends/cuda/attention/attention.cuh"
#include "backends/cuda/attention/flash.h"

namespace neap_cuda {
namespace {

/* For each own query, the mean over its weights of their gradients, which is dout . out. */
template <typename T>
DEVICE_INLINE void find_means(const steps<T> &out, const steps<T> &dout, T *means) {
#pragma unroll 1
    for (int i = 0; i < ROWS<T>; i++) {
        int step = own_step(i);
        T sum = 0;
        for (int64_t column = int64_t(tile_lane()) * PACK; out.has(step) && column < out.width;
             column += TILE) {
            int size = pack_size(column, out.width);
            pack<T> value = load<T>(out.data, step * out.stride + column, size);
            pack<T> gradient = load<T>(dout.data, step * dout.stride + column, size);
            FOR_EACH_IN_PACK (k)
                sum = fma(value.at[k], gradient.at[k], sum);
        }
        sum = across_lanes<LANES>(sum, add());
        if (tile_lane() == 0)
            means[step] = sum;
    }
    __syncthreads();
}

/* The weights of two tiles after dropout, and the gradients of their scores. */
template <typename T> struct derivative {
    fragment<T> weights, dscores;

    /* `means` starts at the tile's first query. */
    template <owner OWNER>
    DEVICE_INLINE derivative(tile_memory<T> &shared, const meeting<T, OWNER> &tiles,
                             const T *means) {
        const attention_args &args = tiles.of.args;
        unsigned kept = tiles.draw_kept();
        weights = tiles.scores(shared);
        dscores = tiles.dots(shared, args.dout, args.value);
        tiles.drop(dscores, kept);
        const T *maxima = static_cast<const T *>(args.maxima) + tiles.query_offset();
        const T *log_sums = static_cast<const T *>(args.log_sums) + tiles.query_offset();
        int last = tiles.queries(args.query).count - 1;
        FOR_EACH_ROW (i) {
            FOR_EACH_IN_PACK (j) {
                int query = smaller(tiles.query(i, j), last);
                T &weight = weights.row[i].at[j], &dscore = dscores.row[i].at[j];
                bool sees = weight != -INFINITY;
                weight = sees ? exp(weight - maxima[query] - log_sums[query]) : 0;
                dscore = sees ? weight * (dscore - means[query]) : 0;
            }
        }
        tiles.drop(weights, kept);
    }
};

template <typename T> DEVICE_INLINE fragment<T> scaled(fragment<T> sums, double scale) {
    FOR_EACH_ROW (i)
        FOR_EACH_IN_PACK (j)
            sums.row[i].at[j] *= T(scale);
    return sums;
}

/* Also leaves the means for the other kernels. */
template <typename T> TILE_KERNEL(2) dquery_kernel(IN_PLACE attention_args args, T *all_means) {
    __shared__ T means[OWN_STEPS<T>];
    __shared__ tile_memory<T> shared;
    part<T> part(args, args.heads);
    meeting<T, OWNS_QUERIES> tiles = {{args, part.batch, part.head}, part.first_query(args), 0};
    span keys = keys_seen<T>(args, tiles.first_query);
    steps<T> out = tiles.queries(args.out);
    find_means(out, tiles.queries(args.dout), means);
    if (part.first_column == 0 && out.has(int(threadIdx.x)))
        all_means[tiles.query_offset() + threadIdx.x] = means[threadIdx.x];
    fragment<T> dquery;
    for (tiles.first_key = keys.first; tiles.first_key < keys.end; tiles.first_key += TILE)
        add_weighted(shared, dquery, derivative<T>(shared, tiles, means).dscores,
                     tiles.keys(args.key), part.first_column);
    store_slice(tiles.queries(args.dquery), part.first_column, scaled(dquery, args.scale));
}

template <typename T>
TILE_KERNEL(2)
dkey_dvalue_kernel(IN_PLACE attention_args args, const T *means) {
    __shared__ tile_memory<T> shared;
    part<T> part(args, args.key_heads);
    unsigned members = unsigned(args.heads) / unsigned(args.key_heads);
    meeting<T, OWNS_KEYS> tiles = {
        {args, part.batch, part.head * members}, 0, int64_t(part.tile) * OWN_STEPS<T>};
    span queries = queries_seeing<T>(args, tiles.first_key);
    fragment<T> dkey, dvalue;
    for (; tiles.of.index < (part.head + 1) * members; tiles.of.index++) {
        for (tiles.first_query = queries.first; tiles.first_query < queries.end;
             tiles.first_query += TILE) {
            derivative<T> found(shared, tiles, means + tiles.query_offset());
            add_weighted(shared, dvalue, found.weights, tiles.queries(args.dout),
                         part.first_column);
            add_weighted(shared, dkey, found.dscores, tiles.queries(args.query), part.first_column);
        }
    }
    store_slice(tiles.keys(args.dkey), part.first_column, scaled(dkey, args.scale));
    store_slice(tiles.keys(args.dvalue), part.first_column, dvalue);
}

/* The blocks along each axis of dbias. One block sums over the whole of a shared axis. */
struct bias_blocks {
    int64_t batch, heads, query_tiles, key_tiles;
};

template <typename T> bias_blocks bias_blocks_of(const attention_args &args) {
    const score_terms &dbias = args.dbias;
    return {dbias.batch_stride ? args.batch : 1, dbias.head_stride ? args.heads : 1,
            dbias.query_stride ? divide_up(args.queries, TILE) : 1,
            divide_up(args.keys, OWN_STEPS<T>)};
}

template <typename T>
DEVICE_INLINE void add_to_dbias(const meeting<T, OWNS_KEYS> &tiles, const fragment<T> &sums) {
    const attention_args &args = tiles.of.args;
    T *corner = static_cast<T *>(args.dbias.data) + score_offset(&args.dbias, tiles.of.batch,
                                                                 tiles.of.index, tiles.first_query,
                                                                 tiles.first_key);
    int queries = tiles.queries(args.query).count, keys = tiles.keys(args.key).count;
    FOR_EACH_ROW (i) {
        const pack<T> &row = sums.row[i];
        if (args.dbias.query_stride == 0) {
            T sum = across_lanes<LANES>((row.at[0] + row.at[1]) + (row.at[2] + row.at[3]), add());
            if (own_step(i) < keys && tile_lane() == 0)
                corner[own_step(i)] += sum;
            continue;
        }
        FOR_EACH_IN_PACK (j)
            if (own_step(i) < keys && other_step(j) < queries)
                corner[other_step(j) * args.dbias.query_stride + own_step(i)] += row.at[j];
    }
}

template <typename T>
TILE_KERNEL(2)
dbias_kernel(IN_PLACE attention_args args, bias_blocks blocks, const T *means) {
    __shared__ tile_memory<T> shared;
    unsigned rest = blockIdx.x;
    auto take = [&](int64_t count) {
        unsigned index = rest % unsigned(count);
        rest /= unsigned(count);
        return index;
    };
    unsigned own_batch = take(blocks.batch), own_head = take(blocks.heads);
    int64_t own_query = int64_t(take(blocks.query_tiles)) * TILE;
    int64_t first_key = int64_t(rest) * OWN_STEPS<T>;
    span seeing = queries_seeing<T>(args, first_key);
    fragment<T> sums;
    for (int64_t query = own_query; query < seeing.end; query += blocks.query_tiles * TILE) {
        if (query + TILE <= seeing.first)
            continue;
        for (unsigned batch = own_batch; batch < args.batch; batch += unsigned(blocks.batch)) {
            for (unsigned head = own_head; head < args.heads; head += unsigned(blocks.heads)) {
                meeting<T, OWNS_KEYS> tiles = {{args, batch, head}, query, first_key};
                derivative<T> found(shared, tiles, means + tiles.query_offset());
                FOR_EACH_ROW (i)
                    FOR_EACH_IN_PACK (j)
                        sums.row[i].at[j] += found.dscores.row[i].at[j];
            }
        }
    }
    add_to_dbias<T>({{args, own_batch, own_head}, own_query, first_key}, sums);
}

template <typename T> void attend_backward(gpu *gpu, const attention_args &args, void *scratch) {
    T *means = static_cast<T *>(scratch);
    launch(gpu, &dquery_kernel<T>, grid_of_parts<T>(args, args.heads, args.queries), args, means);
    launch(gpu, &dkey_dvalue_kernel<T>, grid_of_parts<T>(args, args.key_heads, args.keys), args,
           means);
    if (!args.dbias.data)
        return;
    bias_blocks blocks = bias_blocks_of<T>(args);
    launch(gpu, &dbias_kernel<T>,
           {blocks.batch * blocks.heads * blocks.query_tiles * blocks.key_tiles, TILE_THREADS},
           args, blocks, means);
}

} // namespace

void run_attention_backward(gpu *gpu, const attention_args &args, void *scratch) {
    if (args.is_narrow) {
        flash_backward(gpu, args, scratch);
        return;
    }
    note_attention(gpu, args);
    FOR_FLOAT(attend_backward, args.dtype)(gpu, args, scratch);
}

} // namespace neap_cuda
