/* Loops over a strided index space, in packs along its last axis. */
#ifndef NEAP_BACKENDS_CUDA_COMMON_WALK_CUH
#define NEAP_BACKENDS_CUDA_COMMON_WALK_CUH

#include "backends/cuda/common/kernel.cuh"

namespace neap_cuda {

/* Where one pack lies in one operand. */
struct place {
    void *data;
    int64_t offset, stride;
    int size;
    bool is_narrow;
};

template <typename T> DEVICE_INLINE pack<T> load(const place &from) {
    return load_floats<T>(from.data, from.is_narrow, from.offset, from.size, 0, from.stride);
}

template <typename T> DEVICE_INLINE void store(const place &to, const pack<T> &values) {
    store_floats(to.data, to.is_narrow, to.offset, to.size, values, to.stride);
}

KERNEL_INLINE int64_t count_packs(const walk &walk) {
    int64_t packs = divide_up(walk.dims[walk.rank - 1], PACK);
    for (int axis = 0; axis < walk.rank - 1; axis++)
        packs *= walk.dims[axis];
    return packs;
}

inline grid grid_of_walk(const gpu *gpu, const walk &walk) {
    return grid_of_threads(gpu, count_packs(walk));
}

/* Calls body(places) for each pack, with a place for each operand. A dense walk never divides. */
template <int OPERANDS, typename Body>
DEVICE_INLINE void for_each_place(const walk &walk, const strided *const (&operands)[OPERANDS],
                                  Body body) {
    int last = walk.rank - 1;
    int64_t packs_in_line = divide_up(walk.dims[last], PACK);
    for_each_index(count_packs(walk), [&](int64_t index) {
        int64_t line = last > 0 ? index / packs_in_line : 0;
        int64_t column = (index - line * packs_in_line) * PACK;
        place places[OPERANDS];
#pragma unroll
        for (int i = 0; i < OPERANDS; i++) {
            int64_t stride = operands[i]->strides[last];
            places[i] = {operands[i]->data, column * stride, stride,
                         pack_size(column, walk.dims[last]), operands[i]->is_narrow};
        }
#pragma unroll 1
        for (int axis = last - 1; axis >= 0; axis--) {
            int64_t rest = axis > 0 ? line / walk.dims[axis] : 0;
#pragma unroll
            for (int i = 0; i < OPERANDS; i++)
                places[i].offset += (line - rest * walk.dims[axis]) * operands[i]->strides[axis];
            line = rest;
        }
        body(places);
    });
}

} // namespace neap_cuda

#endif
