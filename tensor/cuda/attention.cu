/* Streaming attention. No kernel holds more than one tile of scores. The backward pass computes
 * them twice, in blocks that own queries and in blocks that own keys, so that each gradient has one
 * writer and needs no atomics. */
#include "tensor/cuda/rows.cuh"
#include "tensor/cuda/tile.cuh"

#define TILE_KERNEL __global__ __launch_bounds__(TILE_THREADS) void

namespace neap_cuda {
namespace {

/* A block's part of the work: a tile of own steps of one head, and one slice of its output. Heads
 * vary fastest and tiles slowest, so that a causal mask's longest blocks can start first. */
template <typename T> struct part {
    const attention_args &args;
    int64_t head, first_column, tile;

    DEVICE_INLINE explicit part(const attention_args &given) : args(given) {
        auto heads = unsigned(args.batch * args.heads),
             slices = unsigned(divide_up(args.width, TILE));
        head = blockIdx.x % heads;
        first_column = int64_t(blockIdx.x / heads % slices) * TILE;
        tile = blockIdx.x / heads / slices;
    }

    DEVICE_INLINE int64_t batch() const {
        return unsigned(head) / unsigned(args.heads);
    }

    DEVICE_INLINE steps<T> steps_of(const heads &of, int64_t first, int64_t count) const {
        int64_t offset = batch() * of.batch_stride + (head - batch() * args.heads) * of.head_stride;
        return {static_cast<T *>(of.data) + offset + first * of.step_stride, of.step_stride,
                args.width, int(count), nullptr};
    }

    DEVICE_INLINE steps<T> queries(const heads &of, int64_t first, int most) const {
        return steps_of(of, first, smaller<int64_t>(args.queries - first, most));
    }

    DEVICE_INLINE steps<T> keys(const heads &of, int64_t first, int most) const {
        steps<T> some = steps_of(of, first, smaller<int64_t>(args.keys - first, most));
        if (args.key_mask)
            some.mask = static_cast<const uint8_t *>(args.key_mask) + batch() * args.keys + first;
        return some;
    }

    /* For a block that owns queries: the last ones see the most. */
    DEVICE_INLINE int64_t first_own_query() const {
        return (divide_up(args.queries, OWN_STEPS<T>) - 1 - tile) * OWN_STEPS<T>;
    }

    DEVICE_INLINE int64_t end_of_keys_seen(int64_t first_query) const {
        int64_t hidden = args.causal ? args.queries - first_query - OWN_STEPS<T> : 0;
        return args.keys - larger<int64_t>(hidden, 0);
    }

    DEVICE_INLINE int64_t first_query_seeing(int64_t key) const {
        return args.causal ? larger<int64_t>(key + args.queries - args.keys, 0) : 0;
    }

    /* Within a pair of tiles, the causal mask lets query i see key j if j <= i + reach. */
    DEVICE_INLINE int reach(int64_t first_query, int64_t first_key) const {
        int64_t lead = args.causal ? first_query - first_key + args.keys - args.queries : TILE;
        return int(larger<int64_t>(smaller<int64_t>(lead, TILE), -TILE));
    }

    /* In an array of [batch, heads, queries]. */
    DEVICE_INLINE int64_t at_query(int64_t query) const {
        return head * args.queries + query;
    }
};

template <typename T> grid grid_of_parts(const attention_args &args, int64_t own_steps) {
    int64_t tiles = divide_up(own_steps, OWN_STEPS<T>) * divide_up(args.width, TILE);
    return {args.batch * args.heads * tiles, TILE_THREADS};
}

/* One query's softmax so far. `sum` is this lane's share, in units of exp(largest). */
template <typename T> struct running_softmax {
    T largest = -INFINITY, sum = 0;

    /* Turns more scores into weights, and brings what was summed before to their scale. */
    DEVICE_INLINE void absorb(pack<T> &scores, pack<T> &weighted_sum) {
        T top = largest;
        FOR_EACH_IN_PACK (j)
            top = fmax(top, scores.at[j]);
        top = across_lanes<LANES>(top, keep_larger());
        T origin = top == -INFINITY ? 0 : top, shrink = exp(largest - origin);
        largest = top;
        sum *= shrink;
        FOR_EACH_IN_PACK (j) {
            scores.at[j] = exp(scores.at[j] - origin);
            sum += scores.at[j];
            weighted_sum.at[j] *= shrink;
        }
    }

    /* Normalises the weighted sum, and returns the log-sum-exp. */
    DEVICE_INLINE T finish(pack<T> &weighted_sum) const {
        T total = across_lanes<LANES>(sum, add());
        FOR_EACH_IN_PACK (j)
            weighted_sum.at[j] = total == 0 ? 0 : weighted_sum.at[j] / total;
        return total == 0 ? 0 : largest + log(total);
    }
};

template <typename T> TILE_KERNEL attention_kernel(IN_PLACE attention_args args) {
    __shared__ tile_memory<T> shared;
    part<T> part(args);
    int64_t first_query = part.first_own_query();
    steps<T> queries = part.queries(args.query, first_query, OWN_STEPS<T>);
    running_softmax<T> softmax[ROWS<T>];
    fragment<T> out;
    for (int64_t first_key = 0; first_key < part.end_of_keys_seen(first_query); first_key += TILE) {
        steps<T> keys = part.keys(args.key, first_key, TILE);
        fragment<T> scores = dot_products(shared, queries, keys);
        int reach = part.reach(first_query, first_key);
        FOR_EACH_IN_PACK (j) {
            bool exists = keys.has(other_step(j));
            FOR_EACH_ROW (i)
                scores.row[i].at[j] = exists && other_step(j) <= own_step(i) + reach
                                          ? scores.row[i].at[j] * T(args.scale)
                                          : -INFINITY;
        }
        FOR_EACH_ROW (i)
            softmax[i].absorb(scores.row[i], out.row[i]);
        add_weighted(shared, out, scores, part.keys(args.value, first_key, TILE),
                     part.first_column);
    }
    FOR_EACH_ROW (i) {
        T log_sum = softmax[i].finish(out.row[i]);
        if (part.first_column == 0 && tile_lane() == 0 && queries.has(own_step(i)))
            static_cast<T *>(args.log_sums)[part.at_query(first_query + own_step(i))] = log_sum;
    }
    store_slice(part.queries(args.out, first_query, OWN_STEPS<T>), part.first_column, out);
}

/* For each query, the mean over its weights of their gradients, which is dout . out. */
template <typename T> KERNEL mean_dweight_kernel(IN_PLACE attention_args args, T *means) {
    for_each_row(args.batch * args.heads * args.queries, args.width, [&](const row &row) {
        int64_t head = row.index / args.queries, query = row.index % args.queries;
        auto start = [&](const heads &of) {
            return head / args.heads * of.batch_stride + head % args.heads * of.head_stride +
                   query * of.step_stride;
        };
        T sum = 0;
        row.for_each_pack([&](int64_t column, int size) {
            pack<T> out = load<T>(args.out.data, start(args.out) + column, size);
            pack<T> dout = load<T>(args.dout.data, start(args.dout) + column, size);
            FOR_EACH_IN_PACK (i)
                sum = fma(out.at[i], dout.at[i], sum);
        });
        sum = row.sum(sum);
        if (row.member == 0)
            means[row.index] = sum;
    });
}

/* What the backward pass knows of one query. */
template <typename T> struct query_terms {
    T scale, log_sum = 0, mean_dweight = 0;
    bool exists;

    DEVICE_INLINE query_terms(const part<T> &part, const T *means, int64_t query)
        : scale(T(part.args.scale)), exists(query < part.args.queries) {
        if (exists) {
            log_sum = static_cast<const T *>(part.args.log_sums)[part.at_query(query)];
            mean_dweight = means[part.at_query(query)];
        }
    }

    /* From query . key and dout . value, to the weight and the gradient for query . key. */
    DEVICE_INLINE void derive(bool sees_key, T &score, T &dweight) const {
        bool counts = exists && sees_key;
        score = counts ? exp(score * scale - log_sum) : 0;
        dweight = counts ? score * (dweight - mean_dweight) * scale : 0;
    }
};

template <typename T> TILE_KERNEL dquery_kernel(IN_PLACE attention_args args, const T *means) {
    __shared__ tile_memory<T> shared;
    part<T> part(args);
    int64_t first_query = part.first_own_query();
    auto own = [&](const heads &of) { return part.queries(of, first_query, OWN_STEPS<T>); };
    fragment<T> dquery;
    for (int64_t first_key = 0; first_key < part.end_of_keys_seen(first_query); first_key += TILE) {
        steps<T> keys = part.keys(args.key, first_key, TILE);
        fragment<T> weights = dot_products(shared, own(args.query), keys);
        fragment<T> slopes =
            dot_products(shared, own(args.dout), part.keys(args.value, first_key, TILE));
        int reach = part.reach(first_query, first_key);
        FOR_EACH_ROW (i) {
            query_terms<T> query(part, means, first_query + own_step(i));
            FOR_EACH_IN_PACK (j)
                query.derive(keys.has(other_step(j)) && other_step(j) <= own_step(i) + reach,
                             weights.row[i].at[j], slopes.row[i].at[j]);
        }
        add_weighted(shared, dquery, slopes, keys, part.first_column);
    }
    store_slice(own(args.dquery), part.first_column, dquery);
}

template <typename T> TILE_KERNEL dkey_dvalue_kernel(IN_PLACE attention_args args, const T *means) {
    __shared__ tile_memory<T> shared;
    part<T> part(args);
    int64_t first_key = part.tile * OWN_STEPS<T>;
    auto own = [&](const heads &of) { return part.keys(of, first_key, OWN_STEPS<T>); };
    fragment<T> dkey, dvalue;
    for (int64_t first = part.first_query_seeing(first_key); first < args.queries; first += TILE) {
        auto other = [&](const heads &of) { return part.queries(of, first, TILE); };
        steps<T> keys = own(args.key);
        fragment<T> weights = dot_products(shared, keys, other(args.query));
        fragment<T> slopes = dot_products(shared, own(args.value), other(args.dout));
        int reach = part.reach(first, first_key);
        FOR_EACH_IN_PACK (j) {
            query_terms<T> query(part, means, first + other_step(j));
            FOR_EACH_ROW (i)
                query.derive(keys.has(own_step(i)) && own_step(i) <= other_step(j) + reach,
                             weights.row[i].at[j], slopes.row[i].at[j]);
        }
        add_weighted(shared, dvalue, weights, other(args.dout), part.first_column);
        add_weighted(shared, dkey, slopes, other(args.query), part.first_column);
    }
    store_slice(own(args.dkey), part.first_column, dkey);
    store_slice(own(args.dvalue), part.first_column, dvalue);
}

template <typename T> void attend(gpu *gpu, const attention_args &args) {
    launch(gpu, &attention_kernel<T>, grid_of_parts<T>(args, args.queries), args);
}

template <typename T> void attend_backward(gpu *gpu, const attention_args &args, void *scratch) {
    T *means = static_cast<T *>(scratch);
    launch(gpu, &mean_dweight_kernel<T>,
           grid_of_rows(gpu, args.batch * args.heads * args.queries, args.width), args, means);
    launch(gpu, &dquery_kernel<T>, grid_of_parts<T>(args, args.queries), args, means);
    launch(gpu, &dkey_dvalue_kernel<T>, grid_of_parts<T>(args, args.keys), args, means);
}

} // namespace

void run_attention(gpu *gpu, const attention_args &args, void *scratch) {
    FOR_FLOAT(attend, args.dtype)(gpu, args);
}

size_t attention_backward_scratch(const gpu *gpu, const attention_args &args) {
    return size_t(args.batch * args.heads * args.queries) * element_bytes(args.dtype);
}

void run_attention_backward(gpu *gpu, const attention_args &args, void *scratch) {
    FOR_FLOAT(attend_backward, args.dtype)(gpu, args, scratch);
}

} // namespace neap_cuda
