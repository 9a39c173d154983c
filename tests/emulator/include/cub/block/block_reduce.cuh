/* Stands in for CUB's BlockReduce, and promises no more than it does: only thread 0 gets the
 * result, and the storage needs a barrier before it is used again. */
#ifndef NEAP_TESTS_EMULATOR_CUB_BLOCK_REDUCE_CUH
#define NEAP_TESTS_EMULATOR_CUB_BLOCK_REDUCE_CUH

#include "emulated_cuda.h"

namespace cub {

template <typename T, int THREADS> class BlockReduce {
    static_assert((THREADS & (THREADS - 1)) == 0, "only powers of two are emulated");

  public:
    struct TempStorage {
        T values[THREADS];
        unsigned begun_by_first, ended_by_last; /* the emulator's shared memory starts as zeros */
    };

    explicit BlockReduce(TempStorage &storage) : storage(storage) {
    }

    template <typename Combine> T Reduce(T value, Combine combine) {
        T *values = storage.values;
        /* The real one has other threads read the storage too, so it matters who is ahead. */
        if (threadIdx.x == 0 && storage.begun_by_first++ != storage.ended_by_last)
            memset(&value, 0xFF, sizeof value);
        values[threadIdx.x] = value;
        __syncthreads();
        storage.ended_by_last += threadIdx.x == THREADS - 1;
        if (threadIdx.x != 0) {
            memset(&value, 0xFF, sizeof value);
            return value;
        }
        for (int distance = 1; distance < THREADS; distance *= 2)
            for (int i = 0; i < THREADS; i += 2 * distance)
                values[i] = combine(values[i], values[i + distance]);
        return values[0];
    }

  private:
    TempStorage &storage;
};

} // namespace cub

#endif
