/* Attention's forward pass in bf16, on tensor cores. Scores count in powers of two. */
#include "backends/cuda/attention/flash.cuh"
#include "backends/cuda/attention/flash.h"

namespace neap_cuda {
namespace {

using namespace flash;

/* Every GPU with bf16 gives a block 99 KiB. */
template <int D> struct memory {
    static constexpr int N = D <= 128 ? 64 : 32;
    tile<OWN, D> queries;
    stages<N, D> others;
};

/* The softmax so far of a lane's two queries. `sums` are its share, in units of 2^largest. */
struct running_softmax {
    float largest[2] = {-INFINITY, -INFINITY}, sums[2] = {0, 0};

    /* Turns more scores into weights, and brings what was summed before to their scale. */
    template <int N, int D> DEVICE_INLINE void absorb(strip<N> &scores, strip<D> &weighted_sums) {
        float top[2] = {largest[0], largest[1]}, origin[2], shrink[2];
        FOR_EACH_HELD(n, e, N)
        top[e / 2] = fmaxf(top[e / 2], scores.at[n][e]);
        UNROLLED(i, 2) {
            top[i] = across_lanes<4>(top[i], keep_larger());
            origin[i] = top[i] == -INFINITY ? 0 : top[i];
            shrink[i] = quick_exp2(largest[i] - origin[i]);
            largest[i] = top[i];
            sums[i] *= shrink[i];
        }
        FOR_EACH_HELD(n, e, N) {
            scores.at[n][e] = quick_exp2(scores.at[n][e] - origin[e / 2]);
            sums[e / 2] += scores.at[n][e];
        }
        FOR_EACH_HELD(n, e, D)
        weighted_sums.at[n][e] *= shrink[e / 2];
    }
};

template <int D> FLASH_KERNEL flash_forward_kernel(IN_PLACE attention_args args) {
    constexpr int N = memory<D>::N;
    auto &shared = *static_cast<memory<D> *>(dynamic_shared_memory());
    part<OWNS_QUERIES> own(args);
    begin_load<false>(shared.queries, own.queries(args.query), own.first);
    float scale = float(args.scale) * LOG2_E;
    running_softmax softmax;
    strip<D> out;
    stream(own, shared.others, own.keys(args.key), own.keys(args.value),
           [&](const auto &special, int, const tile<N, D> &keys, const tile<N, D> &values) {
               strip<N> scores = dot_products(shared.queries, keys);
               FOR_EACH_HELD(n, e, N)
               scores.at[n][e] = special.if_seen(n, e, scores.at[n][e] * scale, -INFINITY);
               softmax.absorb(scores, out);
               FOR_EACH_HELD(n, e, N)
               scores.at[n][e] = special.dropped(n, e, scores.at[n][e]);
               add_weighted(out, scores, values);
           });

    float factors[2];
    UNROLLED(i, 2) {
        float total = across_lanes<4>(softmax.sums[i], add());
        factors[i] = total == 0 ? 0 : 1 / total;
        int query = own.first + row_of(2 * i);
        if (query >= args.queries || lane() % 4 != 0)
            continue;
        int64_t at = own.head_number() * args.queries + query;
        static_cast<float *>(args.maxima)[at] = total == 0 ? 0 : softmax.largest[i] * LN_2;
        static_cast<float *>(args.log_sums)[at] = total == 0 ? 0 : logf(total);
    }
    flash::store(own.queries(args.out), own.first, out, factors[0], factors[1]);
}

template <int D> void attend(gpu *gpu, const attention_args &args) {
    launch(gpu, &flash_forward_kernel<D>,
           grid_for<memory<D>>(args.batch * args.heads, args.queries), args);
}

} // namespace

void flash_forward(gpu *gpu, const attention_args &args) {
    note_provider(gpu, OWN_KERNELS " on tensor cores", nullptr);
    FOR_WIDTH(attend, args)(gpu, args);
}

} // namespace neap_cuda
