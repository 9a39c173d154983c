/* Reduces [outer, length, inner] along its middle axis, in passes. A pass cuts the length into
 * segments and leaves a partial result for each, which the next pass reduces in turn, so the order
 * of the arithmetic depends on the shape alone. What is reduced is a Rule:
 *
 *     partial                         a plain type
 *     identity()                      the partial of no elements
 *     read(offset, position, column)  the partial of one element
 *     operator()(a, b)                combines two partials
 *     write(column, partial)          stores a result; columns count through [outer,
 * inner] */
#ifndef NEAP_BACKENDS_CUDA_COMMON_REDUCTION_CUH
#define NEAP_BACKENDS_CUDA_COMMON_REDUCTION_CUH

#include "backends/cuda/common/kernel.cuh"

namespace neap_cuda {

struct reduction_shape {
    int64_t outer, length, inner;
};

/* How a kernel shares out a pass: a block takes one segment of so many columns at a time. */
struct reduction_tiling {
    int64_t segment_length, columns;
};

template <typename Rule> struct reduction_pass {
    using partial = typename Rule::partial;

    Rule rule;
    reduction_shape shape;
    int64_t segments, tiles;
    const partial *from; /* NULL in the first pass */
    partial *to;         /* [outer, segments, inner], or NULL in the last pass */

    /* Combines every step-th element of a column, from `first` up to `end`. */
    DEVICE_INLINE partial gather(int64_t column, int64_t first, int64_t end, int step) const {
        int64_t start = column / shape.inner * shape.length * shape.inner + column % shape.inner;
        partial result = rule.identity();
        end = smaller(end, shape.length);
        if (from) {
            for (int64_t at = first; at < end; at += step)
                result = rule(result, from[start + at * shape.inner]);
            return result;
        }
#pragma unroll 4
        for (int64_t at = first; at < end; at += step)
            result = rule(result, rule.read(start + at * shape.inner, at, column));
        return result;
    }

    DEVICE_INLINE void finish(int64_t column, int64_t segment, const partial &result) const {
        if (to)
            to[(column / shape.inner * segments + segment) * shape.inner + column % shape.inner] =
                result;
        else
            rule.write(column, result);
    }
};

/* Each lane takes a column, so that a warp's loads are neighbours, and the warps take turns along
 * the segment. */
constexpr int COLUMN_SEGMENT = GPU_COLUMN_SEGMENT;
constexpr reduction_tiling COLUMN_TILING = {COLUMN_SEGMENT, WARP};

template <typename Rule> ROOMY_KERNEL reduce_columns(IN_PLACE reduction_pass<Rule> pass) {
    __shared__ typename Rule::partial of_warp[BLOCK_WARPS][WARP];
    int warp = int(threadIdx.x) / WARP, lane = int(threadIdx.x) % WARP;
    int64_t tiles_across = pass.tiles / pass.segments;
    for (int64_t tile = blockIdx.x; tile < pass.tiles; tile += gridDim.x) {
        int64_t segment = tile / tiles_across, column = tile % tiles_across * WARP + lane;
        int64_t first = segment * COLUMN_SEGMENT;
        bool exists = column < pass.shape.outer * pass.shape.inner;
        if (exists)
            of_warp[warp][lane] =
                pass.gather(column, first + warp, first + COLUMN_SEGMENT, BLOCK_WARPS);
        __syncthreads();
        if (exists && warp == 0) {
            typename Rule::partial result = of_warp[0][lane];
            for (int other = 1; other < BLOCK_WARPS; other++)
                result = pass.rule(result, of_warp[other][lane]);
            pass.finish(column, segment, result);
        }
        __syncthreads();
    }
}

/* Calls visit(pass) for each pass in turn, with its partials placed in `scratch`. */
template <typename Rule, typename Visit>
void for_each_pass(const Rule &rule, reduction_shape shape, reduction_tiling tiling,
                   scratch_layout &scratch, Visit visit) {
    reduction_pass<Rule> pass = {rule, shape, 0, 0, nullptr, nullptr};
    int64_t columns = shape.outer * shape.inner;
    do {
        pass.segments = divide_up(pass.shape.length, tiling.segment_length);
        pass.tiles = pass.segments * divide_up(columns, tiling.columns);
        pass.from = pass.to;
        pass.to = pass.segments > 1 ? scratch.take<typename Rule::partial>(pass.segments * columns)
                                    : nullptr;
        visit(pass);
        pass.shape.length = pass.segments;
    } while (pass.segments > 1);
}

template <typename Rule>
void run_reduction(gpu *gpu, void (*kernel)(reduction_pass<Rule>), const Rule &rule,
                   reduction_shape shape, reduction_tiling tiling, void *scratch) {
    scratch_layout layout = {scratch};
    for_each_pass(rule, shape, tiling, layout, [&](const reduction_pass<Rule> &pass) {
        launch(gpu, kernel, grid_of_blocks(gpu, pass.tiles), pass);
    });
}

} // namespace neap_cuda

#endif
