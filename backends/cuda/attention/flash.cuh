/* What the two passes of attention in bf16 share.
 *
 * A block owns 64 steps of one head, queries or keys, and each of its warps 16 of those. The steps
 * of the other kind stream past in tiles, each copied to shared memory while the one before is
 * multiplied. Scores and sums never leave the registers. D is the head's width, padded with zeros,
 * and N the steps in a tile. */
#ifndef NEAP_BACKENDS_CUDA_ATTENTION_FLASH_CUH
#define NEAP_BACKENDS_CUDA_ATTENTION_FLASH_CUH

#include "backends/cuda/common/ptx.cuh"
#include "backends/kernels/math/philox.h"

#define FLASH_KERNEL __global__ __launch_bounds__(flash::THREADS, 1) void
#define FOR_WIDTH(function, args) \
    ((args).width <= 64 ? &function<64> : (args).width <= 128 ? &function<128> : &function<256>)
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

namespace neap_cuda::flash {

constexpr int OWN = GPU_FLASH_STEPS, WARP_ROWS = 16, THREADS = OWN / WARP_ROWS * WARP;
constexpr int PIECE = 8; /* the elements in 16 bytes */
constexpr float LOG2_E = 1.44269504F, LN_2 = 0.693147181F;

enum owner { OWNS_QUERIES, OWNS_KEYS };

/* A row has a spare piece, so that the rows of a square lie in different banks. */
template <int ROWS, int D> struct alignas(16) tile { uint16_t at[ROWS][D + PIECE]; };

/* A lane's share of a warp's [16, COLUMNS] matrix. */
template <int COLUMNS> struct strip {
    float at[COLUMNS / 8][4] = {};
};

#define FOR_EACH_HELD(n, e, COLUMNS) UNROLLED(n, (COLUMNS) / 8) UNROLLED(e, 4)

DEVICE_INLINE int lane() {
    return int(threadIdx.x) % WARP;
}

DEVICE_INLINE int first_row() {
    return int(threadIdx.x) / WARP * WARP_ROWS;
}

/* Where element (n, e) of a strip lies among the block's own steps, and among the columns. */
DEVICE_INLINE int row_of(int e) {
    return first_row() + lane() / 4 + e / 2 * 8;
}

DEVICE_INLINE int column_of(int n, int e) {
    return n * 8 + lane() % 4 * 2 + e % 2;
}

/* All the steps of one head. */
struct rows {
    uint16_t *data;
    int64_t stride;
    int count, width;
    const uint8_t *mask; /* or NULL */
};

/* Steps that do not exist or are masked become zeros. */
template <bool MAY_BE_MASKED, int ROWS, int D>
DEVICE_INLINE void begin_load(tile<ROWS, D> &to, const rows &from, int first) {
    constexpr int ACROSS = D / PIECE, DOWN = THREADS / ACROSS;
    int row = int(threadIdx.x) / ACROSS, column = int(threadIdx.x) % ACROSS * PIECE;
    int left = column < from.width ? from.count - first - row : 0;
    const uint16_t *source = from.data + (first + row) * from.stride + column;
    UNROLLED(i, ROWS / DOWN) {
        bool exists =
            i * DOWN < left && (!MAY_BE_MASKED || !from.mask || from.mask[first + row + i * DOWN]);
        begin_copy(&to.at[row + i * DOWN][column], source, exists);
        source += DOWN * from.stride;
    }
}

template <int D>
DEVICE_INLINE void store(const rows &to, int first, const strip<D> &sums, float upper,
                         float lower) {
    UNROLLED(half, 2) {
        int step = first + row_of(2 * half);
        float factor = half ? lower : upper;
        uint16_t *row = to.data + step * to.stride + column_of(0, 0);
        UNROLLED(n, D / 8)
        if (step < to.count && n * 8 < to.width)
            *reinterpret_cast<uint32_t *>(row + n * 8L) =
                round_pair(sums.at[n][2 * half] * factor, sums.at[n][2 * half + 1] * factor);
    }
}

/* Of the warp's own steps with each of the other tile's. */
template <int N, int D>
DEVICE_INLINE strip<N> dot_products(const tile<OWN, D> &own, const tile<N, D> &other) {
    strip<N> dots;
    const uint16_t *own_row = &own.at[first_row() + lane() % 16][lane() / 16 * PIECE];
    const uint16_t *other_row = &other.at[lane() / 16 * 8 + lane() % 8][lane() / 8 % 2 * PIECE];
    UNROLLED(k, D / 16) {
        uint32_t left[4], right[4];
        load_squares<false>(left, own_row + k * 16L);
        UNROLLED(n, N / 16) {
            load_squares<false>(right, other_row + n * 16L * (D + PIECE) + k * 16L);
            multiply_add(dots.at[2 * n], left, right[0], right[1]);
            multiply_add(dots.at[2 * n + 1], left, right[2], right[3]);
        }
    }
    return dots;
}

/* The results of one product lie in the lanes just as the next wants its left operand. */
template <int N, int D>
DEVICE_INLINE void add_weighted(strip<D> &sums, const strip<N> &weights, const tile<N, D> &other) {
    const uint16_t *other_row = &other.at[lane() % 16][lane() / 16 * PIECE];
    UNROLLED(k, N / 16) {
        uint32_t left[4], right[4];
        UNROLLED(i, 4) {
            const float *pair = &weights.at[2 * k + i / 2][i % 2 * 2];
            left[i] = round_pair(pair[0], pair[1]);
        }
        UNROLLED(n, D / 16) {
            load_squares<true>(right, other_row + k * 16L * (D + PIECE) + n * 16L);
            multiply_add(sums.at[2 * n], left, right[0], right[1]);
            multiply_add(sums.at[2 * n + 1], left, right[2], right[3]);
        }
    }
}

/* A bit for each of `count` weights, at most 32, whose random words follow each other. */
DEVICE_INLINE uint32_t draw_kept(const weight_dropout &dropout, uint64_t first, int count) {
    int skipped = int(first % PHILOX_WORDS);
    uint64_t kept = 0;
#pragma unroll 1
    for (int at = 0; at < skipped + count; at += PHILOX_WORDS) {
        philox_block block = philox(dropout.key, (first + uint64_t(at)) / PHILOX_WORDS);
        unsigned bits = 0;
        UNROLLED(i, PHILOX_WORDS)
        bits |= unsigned(block.words[i] >= dropout.threshold) << i;
        kept |= uint64_t(bits) << at;
    }
    return uint32_t(kept >> skipped);
}

/* The other steps that a block meets. All its own steps see each from clear_first to clear_end. */
struct sight {
    int first, clear_first, clear_end, end;
};

/* A block's part of the work. Heads vary fastest, so that a causal mask's longest blocks can start
 * first. */
template <owner OWNER> struct part {
    const attention_args &args;
    int batch, head, group; /* of the queries, and of the keys that serve them */
    int first;

    DEVICE_INLINE explicit part(const attention_args &given) : args(given) {
        auto heads = unsigned(OWNER == OWNS_QUERIES ? args.heads : args.key_heads);
        auto all = unsigned(args.batch) * heads;
        int own_head = int(blockIdx.x % heads), index = int(blockIdx.x / all);
        batch = int(blockIdx.x % all / heads);
        head = OWNER == OWNS_QUERIES ? own_head : own_head * members();
        group = OWNER == OWNS_QUERIES ? own_head / members() : own_head;
        first = OWN * (OWNER == OWNS_QUERIES ? int(gridDim.x / all) - 1 - index : index);
    }

    DEVICE_INLINE int members() const {
        return int(args.heads) / int(args.key_heads);
    }

    DEVICE_INLINE rows queries(const heads &of) const {
        return {static_cast<uint16_t *>(of.data) + batch * of.batch_stride + head * of.head_stride,
                of.step_stride, int(args.queries), int(args.width), nullptr};
    }

    DEVICE_INLINE rows keys(const heads &of) const {
        const auto *mask = static_cast<const uint8_t *>(args.key_mask);
        return {static_cast<uint16_t *>(of.data) + batch * of.batch_stride + group * of.head_stride,
                of.step_stride, int(args.keys), int(args.width),
                mask ? mask + batch * args.keys : nullptr};
    }

    /* Among [batch, heads]. */
    DEVICE_INLINE int64_t head_number() const {
        return batch * args.heads + head;
    }

    /* Bounds on the other step less the own. */
    DEVICE_INLINE int least_lead() const {
        return int(OWNER == OWNS_QUERIES ? args.lowest : -args.highest);
    }

    DEVICE_INLINE int most_lead() const {
        return int(OWNER == OWNS_QUERIES ? args.highest : -args.lowest);
    }

    DEVICE_INLINE int others() const {
        return int(OWNER == OWNS_QUERIES ? args.keys : args.queries);
    }

    DEVICE_INLINE int sequence_start(int query) const {
        return int(larger<int64_t>(smaller(first_key_in_sight(&args, batch, query), args.keys), 0));
    }

    /* Each warp finds the same, which spares a barrier. */
    DEVICE_INLINE void keep_to_sequences(sight &seen) const {
        bool owns_queries = OWNER == OWNS_QUERIES;
        int end = owns_queries ? smaller(first + OWN, int(args.queries)) : seen.end;
        int low = INT32_MAX, high = 0;
        for (int query = (owns_queries ? first : seen.first) + lane(); query < end; query += WARP) {
            int start = sequence_start(query);
            low = smaller(low, owns_queries ? start : start > first ? query : INT32_MAX);
            high = larger(high, owns_queries ? start : start < first + OWN ? query + 1 : 0);
        }
        low = -across_lanes(-low, keep_larger());
        high = across_lanes(high, keep_larger());
        if (owns_queries)
            seen = {larger(seen.first, low), larger(seen.clear_first, high), seen.clear_end,
                    seen.end};
        else
            seen = {seen.first, seen.clear_first, smaller(seen.clear_end, low), high};
    }

    DEVICE_INLINE sight look() const {
        int last = first + OWN - 1;
        sight seen = {larger(first + least_lead(), 0), last + least_lead(),
                      smaller(first + most_lead() + 1, others()),
                      smaller(last + most_lead() + 1, others())};
        if (args.positions)
            keep_to_sequences(seen);
        if (args.key_mask || args.dropout.threshold != 0)
            seen.clear_end = 0;
        return seen;
    }

    /* A bit for each element of a strip that a mask or a sequence's start hides. */
    template <int N> DEVICE_INLINE uint32_t find_hidden(int tile_first) const {
        const uint8_t *mask = keys(args.key).mask;
        uint32_t hidden = 0;
#pragma unroll 1
        for (int bit = 0; (mask || args.positions) && bit < N / 2; bit++) {
            int own = first + row_of(bit % 4), other = tile_first + column_of(bit / 4, bit % 4);
            int query = smaller(OWNER == OWNS_QUERIES ? own : other, int(args.queries) - 1);
            int key = smaller(OWNER == OWNS_QUERIES ? other : own, int(args.keys) - 1);
            hidden |=
                uint32_t((mask && !mask[key]) || (args.positions && key < sequence_start(query)))
                << bit;
        }
        return hidden;
    }

    /* The same for all that the own step does not meet. */
    template <int N> DEVICE_INLINE uint32_t find_unseen(int tile_first) const {
        uint32_t unseen = find_hidden<N>(tile_first);
        FOR_EACH_HELD(n, e, N) {
            int own = first + row_of(e), other = tile_first + column_of(n, e);
            bool sees =
                other >= own + least_lead() && other <= smaller(own + most_lead(), others() - 1);
            unseen |= uint32_t(!sees) << (n * 4 + e);
        }
        return unseen;
    }

    /* The same for what dropout keeps. A key's words run along the queries, so each lane draws for
     * one key at a time, and the warp shares the bits out. */
    template <int N> DEVICE_INLINE uint32_t find_kept(int tile_first) const {
        if (args.dropout.threshold == 0)
            return UINT32_MAX;
        auto draw = [&](int query, int key, int count) {
            return draw_kept(args.dropout, dropout_word(&args, batch, head, query, key), count);
        };
        int own = first + first_row();
        uint32_t drawn = 0, kept = 0;
#pragma unroll 1
        for (int i = 0; OWNER == OWNS_QUERIES && i * WARP < N; i++)
            drawn |= (draw(own, tile_first + i * WARP + lane(), WARP_ROWS) & 0xFFFFU)
                     << i * WARP_ROWS;
        if (OWNER == OWNS_KEYS)
            drawn =
                draw(tile_first + lane() / WARP_ROWS * (N / 2), own + lane() % WARP_ROWS, N / 2);
#pragma unroll 1
        for (int bit = 0; bit < N / 2; bit++) {
            int row = row_of(bit % 4) % WARP_ROWS, column = column_of(bit / 4, bit % 4);
            int holder = OWNER == OWNS_QUERIES ? column % WARP : column / (N / 2) * WARP_ROWS + row;
            int place = OWNER == OWNS_QUERIES ? column / WARP * WARP_ROWS + row : column % (N / 2);
            kept |= (__shfl_sync(0xFFFFFFFFU, drawn, holder) >> place & 1) << bit;
        }
        return kept;
    }
};

/* What masks and dropout do to one tile. One that is not at an edge has neither. */
template <bool IS_EDGE> struct exceptions {
    uint32_t unseen = 0, kept = 0;
    float kept_scale = 1;

    template <int N, owner OWNER> DEVICE_INLINE void find(const part<OWNER> &own, int tile_first) {
        if constexpr (IS_EDGE) {
            unseen = own.template find_unseen<N>(tile_first);
            kept = own.template find_kept<N>(tile_first);
            kept_scale = own.args.dropout.threshold != 0 ? float(own.args.dropout.scale) : 1;
        }
    }

    DEVICE_INLINE float if_seen(int n, int e, float value, float otherwise) const {
        return IS_EDGE && (unseen >> (n * 4 + e) & 1) ? otherwise : value;
    }

    DEVICE_INLINE float dropped(int n, int e, float value) const {
        return !IS_EDGE ? value : kept >> (n * 4 + e) & 1 ? value * kept_scale : 0;
    }
};

/* Two operands of the other steps, for two tiles in turn. */
template <int N, int D> struct stages { tile<N, D> at[2][2]; };

/* Calls meet(exceptions, the tile's first step, its two operands) for each tile in sight. Those
 * that are clear have a loop of their own, which is most of the time. */
template <owner OWNER, int N, int D, typename Meet>
DEVICE_INLINE void stream(const part<OWNER> &own, stages<N, D> &shared, const rows &a,
                          const rows &b, Meet meet) {
    sight seen = own.look();
    int at = seen.first / N * N, stage = 0;
    auto load = [&](auto is_edge, int to, int first) {
        if (first < seen.end) {
            begin_load<decltype(is_edge)::value>(shared.at[to][0], a, first);
            begin_load<decltype(is_edge)::value>(shared.at[to][1], b, first);
        }
    };
    auto advance = [&](auto is_edge) {
        wait_for_copies();
        __syncthreads();
        load(is_edge, stage ^ 1, at + N);
        exceptions<decltype(is_edge)::value> special;
        special.template find<N>(own, at);
        meet(special, at, shared.at[stage][0], shared.at[stage][1]);
        at += N;
        stage ^= 1;
    };
    load(std::true_type(), stage, at);
    while (at < seen.end) {
#pragma unroll 1
        while (at >= seen.clear_first && at + N <= seen.clear_end)
            advance(std::false_type());
        if (at < seen.end)
            advance(std::true_type());
    }
    wait_for_copies();
    __syncthreads(); /* before the memory is used again, or given up */
}

template <typename Memory> grid grid_for(int64_t heads, int64_t own_steps) {
    return {heads * divide_up(own_steps, OWN), THREADS, sizeof(Memory)};
}

} // namespace neap_cuda::flash

#endif
