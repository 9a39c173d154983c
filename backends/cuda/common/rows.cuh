/* Gives each row of a matrix to a team of threads: a warp, or a whole block if rows are long. A
 * kernel may pass over its row several times, since the later passes find it in cache. */
#ifndef NEAP_BACKENDS_CUDA_COMMON_ROWS_CUH
#define NEAP_BACKENDS_CUDA_COMMON_ROWS_CUH

#include "backends/cuda/common/kernel.cuh"

namespace neap_cuda {

KERNEL_INLINE int team_size(int64_t width) {
    constexpr int64_t longest_for_a_warp = 1024;
    return width <= longest_for_a_warp ? WARP : BLOCK_THREADS;
}

inline grid grid_of_rows(const gpu *gpu, int64_t rows, int64_t width) {
    return grid_of_blocks(gpu, divide_up(rows, BLOCK_THREADS / team_size(width)));
}

/* One thread's view of a row. All of the team must make the same calls to `sum` and `largest`. */
struct row {
    int64_t index, width;
    int team, member;

    /* The offset of a column in the matrix. */
    DEVICE_INLINE int64_t at(int64_t column) const {
        return index * width + column;
    }

    /* Calls body(column, size) for this thread's share of the packs. */
    template <typename Body> DEVICE_INLINE void for_each_pack(Body body) const {
        for (int64_t column = int64_t(member) * PACK; column < width;
             column += int64_t(team) * PACK)
            body(column, pack_size(column, width));
    }

    template <typename T> DEVICE_INLINE T sum(T part) const {
        return team == WARP ? across_lanes(part, add()) : across_block(part, add());
    }

    template <typename T> DEVICE_INLINE T largest(T part) const {
        return team == WARP ? across_lanes(part, keep_larger()) : across_block(part, keep_larger());
    }
};

template <typename Body> DEVICE_INLINE void for_each_row(int64_t rows, int64_t width, Body body) {
    int team = team_size(width), teams = BLOCK_THREADS / team, thread = int(threadIdx.x);
    for (int64_t index = int64_t(blockIdx.x) * teams + thread / team; index < rows;
         index += int64_t(gridDim.x) * teams)
        body(row{index, width, team, thread % team});
}

} // namespace neap_cuda

#endif
