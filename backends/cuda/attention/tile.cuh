/* The two small matrix products that attention is made of.
 *
 * A block owns some steps of one head, queries or keys, and passes over the steps of the other kind
 * a tile at a time. Operands go through shared memory in slices of TILE columns, so heads may have
 * any width. Results stay in registers: the block's threads are GROUPS groups of LANES, a group has
 * ROWS<T> of the own steps, and each of its lanes has PACK results for each of those. */
#ifndef NEAP_BACKENDS_CUDA_ATTENTION_TILE_CUH
#define NEAP_BACKENDS_CUDA_ATTENTION_TILE_CUH

#include "backends/cuda/common/kernel.cuh"

#define FOR_EACH_ROW(i) _Pragma("unroll") for (int i = 0; i < ROWS<T>; i++)

namespace neap_cuda {

constexpr int GROUPS = 8, LANES = 16, TILE_THREADS = GROUPS * LANES, TILE = LANES * PACK;

/* As many as fit in a thread's registers, and in the 48 KiB of shared memory that every GPU has. */
template <typename T> constexpr int ROWS = sizeof(T) == 4 ? 8 : 2;
template <typename T> constexpr int OWN_STEPS = GROUPS *ROWS<T>;

/* Some consecutive steps of one head. Those that do not exist or are masked read as zeros. */
template <typename T> struct steps {
    T *data;
    int64_t stride, width;
    int count;
    const uint8_t *mask; /* or NULL */

    DEVICE_INLINE bool has(int step) const {
        return step < count && (!mask || mask[step]);
    }
};

/* A row has a spare pack, so that lanes which read different rows meet different banks. */
template <typename T> struct tile_memory {
    pack<T> own[OWN_STEPS<T>][LANES + 1], other[TILE][LANES + 1];
};

DEVICE_INLINE int tile_lane() {
    return int(threadIdx.x) % LANES;
}

/* The own step in a thread's i-th row. The two groups of a warp have neighbouring ones. */
DEVICE_INLINE int own_step(int i) {
    return i * GROUPS + int(threadIdx.x) / LANES;
}

/* The other step in a thread's j-th column of scores. */
DEVICE_INLINE int other_step(int j) {
    return j * LANES + tile_lane();
}

template <typename T> struct fragment {
    pack<T> row[ROWS<T>] = {};
};

template <typename T> DEVICE_INLINE int slice_width(const steps<T> &of, int64_t first_column) {
    return int(smaller<int64_t>(of.width - first_column, TILE));
}

/* Calls take(i, values) with this lane's pack of each own_step(i) below STEPS. Where all packs are
 * whole and aligned, their loads need no branches, and so wait for memory together. */
template <int STEPS, typename T, typename Take>
DEVICE_INLINE void read_slice(const steps<T> &from, int64_t first_column, Take take) {
    constexpr int COUNT = STEPS / GROUPS;
    int64_t column = first_column + int64_t(tile_lane()) * PACK;
    auto exists = [&](int i) { return column < from.width && from.has(own_step(i)); };
    /* One running pointer, as the compiler would keep a register for each row's own. */
    const T *row = from.data + own_step(0) * from.stride + column;
    if (from.width % PACK != 0 || from.stride % PACK != 0 || !is_one_access(from.data, PACK, 1)) {
#pragma unroll 1
        for (int i = 0; i < COUNT; i++, row += GROUPS * from.stride)
            take(i, load<T>(row, 0, exists(i) ? pack_size(column, from.width) : 0));
        return;
    }
    pack<T> values[COUNT] = {};
#pragma unroll
    for (int i = 0; i < COUNT; i++, row += GROUPS * from.stride)
        if (exists(i))
            values[i] = *reinterpret_cast<const pack<T> *>(row);
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        take(i, values[i]);
}

template <typename T, int STEPS>
DEVICE_INLINE void load_slice(pack<T> (&to)[STEPS][LANES + 1], const steps<T> &from,
                              int64_t first_column) {
    read_slice<STEPS>(from, first_column,
                      [&](int i, const pack<T> &values) { to[own_step(i)][tile_lane()] = values; });
}

template <typename T>
DEVICE_INLINE void store_slice(const steps<T> &to, int64_t first_column,
                               const fragment<T> &values) {
    int64_t column = first_column + int64_t(tile_lane()) * PACK;
    FOR_EACH_ROW (i)
        if (column < to.width && own_step(i) < to.count)
            store(to.data, own_step(i) * to.stride + column, pack_size(column, to.width),
                  values.row[i]);
}

/* Element (i, j) is the dot product of own_step(i) and other_step(j). */
template <typename T>
DEVICE_INLINE fragment<T> dot_products(tile_memory<T> &shared, const steps<T> &own,
                                       const steps<T> &other) {
    fragment<T> sums;
    for (int64_t first_column = 0; first_column < own.width; first_column += TILE) {
        __syncthreads();
        load_slice(shared.own, own, first_column);
        load_slice(shared.other, other, first_column);
        __syncthreads();
        int packs = int(divide_up(slice_width(own, first_column), PACK));
#pragma unroll 1
        for (int at = 0; at < packs; at++) {
            pack<T> right[PACK];
            FOR_EACH_IN_PACK (j)
                right[j] = shared.other[other_step(j)][at];
            FOR_EACH_ROW (i) {
                pack<T> left = shared.own[own_step(i)][at];
                FOR_EACH_IN_PACK (k)
                    FOR_EACH_IN_PACK (j)
                        sums.row[i].at[j] = fma(left.at[k], right[j].at[k], sums.row[i].at[j]);
            }
        }
    }
    return sums;
}

/* Adds weights, laid out as dot_products returns them, times one slice of the other steps. A lane
 * has PACK neighbouring columns of the slice. */
template <typename T>
DEVICE_INLINE void add_weighted(tile_memory<T> &shared, fragment<T> &sums,
                                const fragment<T> &weights, const steps<T> &other,
                                int64_t first_column) {
    __syncthreads();
    FOR_EACH_ROW (i)
        FOR_EACH_IN_PACK (j)
            shared.own[own_step(i)][other_step(j) / PACK].at[other_step(j) % PACK] =
                weights.row[i].at[j];
    load_slice(shared.other, other, first_column);
    __syncthreads();
    int packs = int(divide_up(other.count, PACK));
#pragma unroll 1
    for (int at = 0; at < packs; at++) {
        pack<T> right[PACK];
        FOR_EACH_IN_PACK (k)
            right[k] = shared.other[at * PACK + k][tile_lane()];
        FOR_EACH_ROW (i) {
            pack<T> left = shared.own[own_step(i)][at];
            FOR_EACH_IN_PACK (k)
                FOR_EACH_IN_PACK (j)
                    sums.row[i].at[j] = fma(left.at[k], right[k].at[j], sums.row[i].at[j]);
        }
    }
}

} // namespace neap_cuda

#endif
