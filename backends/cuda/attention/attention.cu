/* Attention's forward pass, which streams tiles of keys past a block's own queries. */
#include "backends/cuda/attention/attention.cuh"
#include "backends/cuda/attention/flash.h"

namespace neap_cuda {
namespace {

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

    /* Normalises the weighted sum, and returns the log of the sum. */
    DEVICE_INLINE T finish(pack<T> &weighted_sum) const {
        T total = across_lanes<LANES>(sum, add());
        FOR_EACH_IN_PACK (j)
            weighted_sum.at[j] = total == 0 ? 0 : weighted_sum.at[j] / total;
        return total == 0 ? 0 : log(total);
    }
};

template <typename T>
TILE_KERNEL(sizeof(T) == sizeof(float) ? 3 : 2)
attention_kernel(IN_PLACE attention_args args) {
    __shared__ tile_memory<T> shared;
    part<T> part(args, args.heads);
    meeting<T, OWNS_QUERIES> tiles = {{args, part.batch, part.head}, part.first_query(args), 0};
    span keys = keys_seen<T>(args, tiles.first_query);
    running_softmax<T> softmax[ROWS<T>];
    fragment<T> out;
    for (tiles.first_key = keys.first; tiles.first_key < keys.end; tiles.first_key += TILE) {
        unsigned kept = tiles.draw_kept();
        fragment<T> scores = tiles.scores(shared);
        FOR_EACH_ROW (i)
            softmax[i].absorb(scores.row[i], out.row[i]);
        tiles.drop(scores, kept);
        add_weighted(shared, out, scores, tiles.keys(args.value), part.first_column);
    }
    steps<T> rows = tiles.queries(args.out);
    T *maxima = static_cast<T *>(args.maxima) + tiles.query_offset();
    T *log_sums = static_cast<T *>(args.log_sums) + tiles.query_offset();
    FOR_EACH_ROW (i) {
        T log_sum = softmax[i].finish(out.row[i]);
        if (part.first_column == 0 && tile_lane() == 0 && rows.has(own_step(i))) {
            maxima[own_step(i)] = softmax[i].largest == -INFINITY ? 0 : softmax[i].largest;
            log_sums[own_step(i)] = log_sum;
        }
    }
    store_slice(rows, part.first_column, out);
}

template <typename T> void attend(gpu *gpu, const attention_args &args) {
    grid shape = grid_of_parts<T>(args, args.heads, args.queries);
    launch(gpu, &attention_kernel<T>, shape, args);
}

} // namespace

void run_attention(gpu *gpu, const attention_args &args, void *scratch) {
    if (args.is_narrow) {
        flash_forward(gpu, args);
        return;
    }
    note_attention(gpu, args);
    FOR_FLOAT(attend, args.dtype)(gpu, args);
}

} // namespace neap_cuda
