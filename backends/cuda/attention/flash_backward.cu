/* Attention's backward pass in bf16, on tensor cores. Blocks that own queries find those gradients,
 * and blocks that own keys the other two, so every element has one writer. */
#include "backends/cuda/attention/flash.cuh"
#include "backends/cuda/attention/flash.h"

namespace neap_cuda {
namespace {

using namespace flash;

template <int D> struct memory {
    static constexpr int N = 64 * 64 / D;
    tile<OWN, D> scored, weighted; /* queries and douts, or keys and values */
    stages<N, D> others;
};

/* What the first kernel leaves for the second, for whole blocks of queries. */
struct alignas(8) summary {
    float log_sum; /* of all of the query's scores, in base 2 */
    float mean;    /* of its weights' gradients, which is dout . out */
};

struct alignas(16) two_summaries {
    summary at[2];
};

template <owner OWNER> DEVICE_INLINE int64_t first_summary(const part<OWNER> &own) {
    return own.head_number() * divide_up(own.args.queries, OWN) * OWN;
}

DEVICE_INLINE summary summarise(const part<OWNS_QUERIES> &own, int query) {
    const attention_args &args = own.args;
    rows out = own.queries(args.out), dout = own.queries(args.dout);
    float sum = 0, log_sum = 0;
    for (int column = lane() % 4 * PACK; query < out.count && column < out.width;
         column += 4 * PACK) {
        pack<float> value = load_floats(out.data, true, query * out.stride + column, PACK);
        pack<float> gradient = load_floats(dout.data, true, query * dout.stride + column, PACK);
        FOR_EACH_IN_PACK (i)
            sum = fmaf(value.at[i], gradient.at[i], sum);
    }
    if (query < out.count) {
        int64_t at = own.head_number() * args.queries + query;
        log_sum = static_cast<const float *>(args.maxima)[at] +
                  static_cast<const float *>(args.log_sums)[at];
    }
    return {log_sum * LOG2_E, across_lanes<4>(sum, add())};
}

/* Turns a dot product into its weight after dropout, and that weight's gradient into its score's.
 */
template <typename Exceptions>
DEVICE_INLINE void differentiate(const Exceptions &special, int n, int e, float scale,
                                 summary of_query, float &dot, float &dweight) {
    float weight = special.if_seen(n, e, quick_exp2(fmaf(dot, scale, -of_query.log_sum)), 0);
    dweight = special.if_seen(n, e, weight * (special.dropped(n, e, dweight) - of_query.mean), 0);
    dot = special.dropped(n, e, weight);
}

template <int D>
FLASH_KERNEL flash_queries_kernel(IN_PLACE attention_args args, summary *summaries) {
    constexpr int N = memory<D>::N;
    auto &shared = *static_cast<memory<D> *>(dynamic_shared_memory());
    part<OWNS_QUERIES> own(args);
    begin_load<false>(shared.scored, own.queries(args.query), own.first);
    begin_load<false>(shared.weighted, own.queries(args.dout), own.first);
    summary of_row[2];
    UNROLLED(i, 2) {
        int query = own.first + row_of(2 * i);
        of_row[i] = summarise(own, query);
        if (lane() % 4 == 0)
            summaries[first_summary(own) + query] = of_row[i];
    }
    float scale = float(args.scale);
    strip<D> dquery;
    stream(own, shared.others, own.keys(args.key), own.keys(args.value),
           [&](const auto &special, int, const tile<N, D> &keys, const tile<N, D> &values) {
               strip<N> weights = dot_products(shared.scored, keys);
               strip<N> dscores = dot_products(shared.weighted, values);
               FOR_EACH_HELD(n, e, N)
               differentiate(special, n, e, scale * LOG2_E, of_row[e / 2], weights.at[n][e],
                             dscores.at[n][e]);
               add_weighted(dquery, dscores, keys);
           });
    flash::store(own.queries(args.dquery), own.first, dquery, scale, scale);
}

/* The widest heads' two sums do not fit the registers together. */
enum wanted { DKEY = 1, DVALUE = 2, BOTH = DKEY | DVALUE };

template <int D, wanted WANTED>
FLASH_KERNEL flash_keys_kernel(IN_PLACE attention_args args, const summary *summaries) {
    constexpr int N = memory<D>::N;
    auto &shared = *static_cast<memory<D> *>(dynamic_shared_memory());
    part<OWNS_KEYS> own(args);
    begin_load<true>(shared.scored, own.keys(args.key), own.first);
    if (WANTED & DKEY)
        begin_load<true>(shared.weighted, own.keys(args.value), own.first);
    float scale = float(args.scale);
    strip<D> dkey, dvalue;
    for (int left = own.members(); left > 0; left--, own.head++) {
        const summary *of_head = summaries + first_summary(own) + column_of(0, 0);
        stream(own, shared.others, own.queries(args.query), own.queries(args.dout),
               [&](const auto &special, int first, const tile<N, D> &queries,
                   const tile<N, D> &douts) {
                   strip<N> weights = dot_products(shared.scored, queries), dscores;
                   if (WANTED & DKEY)
                       dscores = dot_products(shared.weighted, douts);
                   UNROLLED(n, N / 8) {
                       auto pair =
                           *reinterpret_cast<const two_summaries *>(of_head + first + n * 8L);
                       UNROLLED(e, 4)
                       differentiate(special, n, e, scale * LOG2_E, pair.at[e % 2],
                                     weights.at[n][e], dscores.at[n][e]);
                   }
                   if (WANTED & DVALUE)
                       add_weighted(dvalue, weights, douts);
                   if (WANTED & DKEY)
                       add_weighted(dkey, dscores, queries);
               });
    }
    if (WANTED & DKEY)
        flash::store(own.keys(args.dkey), own.first, dkey, scale, scale);
    if (WANTED & DVALUE)
        flash::store(own.keys(args.dvalue), own.first, dvalue, 1, 1);
}

template <int D> void attend_backward(gpu *gpu, const attention_args &args, summary *summaries) {
    launch(gpu, &flash_queries_kernel<D>,
           grid_for<memory<D>>(args.batch * args.heads, args.queries), args, summaries);
    grid by_keys = grid_for<memory<D>>(args.batch * args.key_heads, args.keys);
    if constexpr (D <= 128) {
        launch(gpu, &flash_keys_kernel<D, BOTH>, by_keys, args, summaries);
    } else {
        launch(gpu, &flash_keys_kernel<D, DKEY>, by_keys, args, summaries);
        launch(gpu, &flash_keys_kernel<D, DVALUE>, by_keys, args, summaries);
    }
}

} // namespace

void flash_backward(gpu *gpu, const attention_args &args, void *scratch) {
    note_provider(gpu, OWN_KERNELS " on tensor cores", nullptr);
    FOR_WIDTH(attend_backward, args)(gpu, args, static_cast<summary *>(scratch));
}

} // namespace neap_cuda
