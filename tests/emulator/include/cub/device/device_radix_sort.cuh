/* Stands in for CUB's DeviceRadixSort, for the types that the back end sorts. */
#ifndef NEAP_TESTS_EMULATOR_CUB_DEVICE_RADIX_SORT_CUH
#define NEAP_TESTS_EMULATOR_CUB_DEVICE_RADIX_SORT_CUH

#include "emulated_cuda.h"

namespace cub {

template <typename T> struct DoubleBuffer {
    T *d_buffers[2];
    int selector = 0;

    DoubleBuffer(T *current, T *alternate) : d_buffers{current, alternate} {
    }
    T *Current() {
        return d_buffers[selector];
    }
    T *Alternate() {
        return d_buffers[selector ^ 1];
    }
};

struct DeviceRadixSort {
    static cudaError_t SortPairs(void *workspace, size_t &workspace_bytes,
                                 DoubleBuffer<uint64_t> &keys, DoubleBuffer<uint32_t> &values,
                                 uint32_t count, int begin_bit, int end_bit, cudaStream_t stream);
};

} // namespace cub

#endif
