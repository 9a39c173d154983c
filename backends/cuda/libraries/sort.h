/* CUB's stable radix sort, behind two functions, because it is slow to compile. */
#ifndef NEAP_BACKENDS_CUDA_LIBRARIES_SORT_H
#define NEAP_BACKENDS_CUDA_LIBRARIES_SORT_H

#include "backends/cuda/device/gpu.h"

namespace neap_cuda {

struct pairs {
    uint64_t *keys;
    uint32_t *values;
};

struct sort_job {
    pairs given, spare;
    uint32_t count;
    int key_bits;
    void *workspace;
    size_t workspace_bytes;
};

/* From the job's count and key_bits. */
size_t sort_workspace_bytes(const gpu *gpu, const sort_job &job);

/* Overwrites both of the job's arrays of pairs, and returns the one that is then sorted. */
pairs sort_pairs(gpu *gpu, const sort_job &job);

} // namespace neap_cuda

#endif
