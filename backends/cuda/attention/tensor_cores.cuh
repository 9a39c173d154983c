/* tile.cuh's two products on tensor cores, with operands in bf16 or tf32 and sums in f32.
 *
 * Both take and give tile.cuh's fragments, so the kernels around them are the same code. Each warp
 * multiplies the own steps that its threads hold by the whole of the other tile. Operands and
 * results pass through shared memory, so nothing rests on how a GPU deals a matrix to its lanes. */
#ifndef NEAP_BACKENDS_CUDA_ATTENTION_TENSOR_CORES_CUH
#define NEAP_BACKENDS_CUDA_ATTENTION_TENSOR_CORES_CUH

#include "backends/cuda/attention/tile.cuh"

#include <mma.h>

namespace neap_cuda {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800

/* Code for an older GPU has neither format, even where a newer one runs it. */
struct core_memory : tile_memory<float> {};

#else

namespace wmma = nvcuda::wmma;

constexpr int SIDE = 16; /* of the squares that tensor cores give */
static_assert(SIDE == WARP / LANES * ROWS<float>, "a warp's own steps are one square high");

struct bf16_format {
    using operand = __nv_bfloat16;
    using stored = __nv_bfloat16;
    static constexpr int DEPTH = 16; /* of one multiplication */

    static DEVICE_INLINE stored round(float value) {
        return __float2bfloat16_rn(value);
    }
};

struct tf32_format {
    using operand = wmma::precision::tf32;
    using stored = float;
    static constexpr int DEPTH = 8;

    static DEVICE_INLINE stored round(float value) {
        return wmma::__float_to_tf32(value);
    }
};

/* A matrix must start at a multiple of 32 bytes, and its rows at multiples of 16, or of 32 for
 * results. That much is spare in each row, so that rows start in different banks. */
template <typename Format> struct alignas(32) core_tiles {
    using stored = typename Format::stored;
    static constexpr int STRIDE = TILE + 16 / sizeof(stored), RESULT_STRIDE = TILE + 8;

    union {
        stored own[SIDE * STRIDE];
        float results[SIDE * RESULT_STRIDE];
    } of_warp[TILE_THREADS / WARP];
    stored other[TILE * STRIDE];
};

union core_memory {
    using number = float;
    core_tiles<bf16_format> bf16;
    core_tiles<tf32_format> tf32;
};

/* Where own_step(i) lies in its warp's matrices. The warp's two groups are two rows apart, which
 * puts them in different banks. */
template <typename T> DEVICE_INLINE T *own_row(T *matrix, int stride, int i) {
    return matrix + threadIdx.x / LANES % 2 * 2 * stride + (i / 2 * 4 + i % 2) * stride;
}

/* A sum of products of a warp's own matrix and the other tile. */
template <typename Format> struct warp_product {
    using T = float;
    using tiles = core_tiles<Format>;
    using stored = typename Format::stored;
    static constexpr int DEPTH = Format::DEPTH, STRIDE = tiles::STRIDE, SQUARES = TILE / SIDE;

    tiles &shared;
    wmma::fragment<wmma::accumulator, SIDE, SIDE, DEPTH, float> sums[SQUARES];

    DEVICE_INLINE explicit warp_product(tiles &memory) : shared(memory) {
#pragma unroll
        for (auto &square : sums)
            wmma::fill_fragment(square, 0.0F);
    }

    DEVICE_INLINE stored *own() const {
        return shared.of_warp[threadIdx.x / WARP].own;
    }

    static DEVICE_INLINE void put(stored *row, const pack<float> &values) {
        pack<stored> rounded;
        FOR_EACH_IN_PACK (k)
            rounded.at[k] = Format::round(values.at[k]);
        reinterpret_cast<pack<stored> *>(row)[tile_lane()] = rounded;
    }

    DEVICE_INLINE void load_own(const steps<float> &from, int64_t first_column) const {
        read_slice<OWN_STEPS<float>>(from, first_column, [&](int i, const pack<float> &values) {
            put(own_row(own(), STRIDE, i), values);
        });
    }

    DEVICE_INLINE void set_own(const fragment<float> &weights) const {
        FOR_EACH_ROW (i)
            FOR_EACH_IN_PACK (j)
                own_row(own() + tile_lane(), STRIDE, i)[j * LANES] =
                    Format::round(weights.row[i].at[j]);
    }

    DEVICE_INLINE void load_other(const steps<float> &from, int64_t first_column) const {
        read_slice<TILE>(from, first_column, [&](int i, const pack<float> &values) {
            put(&shared.other[own_step(0) * STRIDE] + i * GROUPS * STRIDE, values);
        });
    }

    /* The other tile's steps are the rows of the right-hand matrix, or for col_major its columns.
     * Past `depth`, up to a multiple of DEPTH, both matrices hold zeros. */
    template <typename Layout> DEVICE_INLINE void add(int depth) {
        constexpr bool by_rows = std::is_same_v<Layout, wmma::row_major>;
        using operand = typename Format::operand;
#pragma unroll 1
        for (int at = 0; at < depth; at += DEPTH) {
            wmma::fragment<wmma::matrix_a, SIDE, SIDE, DEPTH, operand, wmma::row_major> left;
            wmma::load_matrix_sync(left, &own()[at], STRIDE);
#pragma unroll
            for (int n = 0; n < SQUARES; n++) {
                wmma::fragment<wmma::matrix_b, SIDE, SIDE, DEPTH, operand, Layout> right;
                int corner = by_rows ? at * STRIDE + n * SIDE : n * SIDE * STRIDE + at;
                wmma::load_matrix_sync(right, &shared.other[corner], STRIDE);
                wmma::mma_sync(sums[n], left, right, sums[n]);
            }
        }
    }

    /* Puts the sums in the own matrix's place, for result_row. */
    DEVICE_INLINE void finish() const {
        float *results = shared.of_warp[threadIdx.x / WARP].results;
        __syncwarp();
#pragma unroll
        for (int n = 0; n < SQUARES; n++, results += SIDE)
            wmma::store_matrix_sync(results, sums[n], tiles::RESULT_STRIDE, wmma::mem_row_major);
        __syncwarp();
    }

    DEVICE_INLINE const float *result_row(int i) const {
        return own_row(shared.of_warp[threadIdx.x / WARP].results, tiles::RESULT_STRIDE, i);
    }
};

template <typename Format, typename T = float>
DEVICE_INLINE fragment<T> dot_products(core_tiles<Format> &shared, const steps<T> &own,
                                       const steps<T> &other) {
    warp_product<Format> product(shared);
    for (int64_t first_column = 0; first_column < own.width; first_column += TILE) {
        __syncthreads();
        product.load_own(own, first_column);
        product.load_other(other, first_column);
        __syncthreads();
        product.template add<wmma::col_major>(slice_width(own, first_column));
    }
    product.finish();
    fragment<T> dots;
    FOR_EACH_ROW (i)
        FOR_EACH_IN_PACK (j)
            dots.row[i].at[j] = product.result_row(i)[other_step(j)];
    return dots;
}

template <typename Format, typename T = float>
DEVICE_INLINE void add_weighted(core_tiles<Format> &shared, fragment<T> &sums,
                                const fragment<T> &weights, const steps<T> &other,
                                int64_t first_column) {
    warp_product<Format> product(shared);
    __syncthreads();
    product.set_own(weights);
    product.load_other(other, first_column);
    __syncthreads();
    product.template add<wmma::row_major>(other.count);
    product.finish();
    FOR_EACH_ROW (i) {
        pack<T> terms = reinterpret_cast<const pack<T> *>(product.result_row(i))[tile_lane()];
        FOR_EACH_IN_PACK (j)
            sums.row[i].at[j] += terms.at[j];
    }
}

/* One kernel serves both formats, since most of its code is what lies between the products. */
DEVICE_INLINE fragment<float> dot_products(core_memory &shared, const steps<float> &own,
                                           const steps<float> &other) {
    return other.precision == NEAP_PRECISION_BF16 ? dot_products(shared.bf16, own, other)
                                                  : dot_products(shared.tf32, own, other);
}

DEVICE_INLINE void add_weighted(core_memory &shared, fragment<float> &sums,
                                const fragment<float> &weights, const steps<float> &other,
                                int64_t first_column) {
    if (other.precision == NEAP_PRECISION_BF16)
        add_weighted(shared.bf16, sums, weights, other, first_column);
    else
        add_weighted(shared.tf32, sums, weights, other, first_column);
}

DEVICE_INLINE float as_operand(const core_memory &, const steps<float> &of, float value) {
    return of.precision == NEAP_PRECISION_BF16 ? __bfloat162float(bf16_format::round(value))
                                               : tf32_format::round(value);
}

#endif

} // namespace neap_cuda

#endif
