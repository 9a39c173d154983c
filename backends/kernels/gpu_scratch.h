/* What the kernels' functions for a GPU's scratch share. */
#ifndef NEAP_BACKENDS_KERNELS_GPU_SCRATCH_H
#define NEAP_BACKENDS_KERNELS_GPU_SCRATCH_H

#include "backends/kernels/row.h"

enum {
    GPU_CHUNK_ROWS = 16384, /* enough for a transformer's products to fill the largest GPUs */
    GPU_ALIGNMENT = 256,    /* of the arena, and of each array in a kernel's scratch */
    GPU_MOST_BLOCKS = 1 << 16,
    GPU_COLUMN_SEGMENT = 512 /* the elements that a pass of a reduction takes from a column */
};

/* What scratch depends on besides the arguments. */
struct gpu_traits {
    int64_t most_blocks;
    bool multiplies_bf16;
    size_t library_bytes; /* the workspace that a library wants, or SIZE_MAX for its limit */
};

HOST_INLINE size_t gpu_array_bytes(size_t element, int64_t count) {
    return (element * (size_t)count + GPU_ALIGNMENT - 1) / GPU_ALIGNMENT * GPU_ALIGNMENT;
}

/* A library gets a copy of a view that is not aligned for it. */
HOST_INLINE size_t stand_in_bytes(const void *data, size_t alignment, size_t bytes) {
    return (uintptr_t)data % alignment == 0 ? 0 : gpu_array_bytes(bytes, 1);
}

/* Each pass but the last leaves a partial result for each segment of each line. */
HOST_INLINE size_t reduction_bytes(size_t partial, int64_t lines, int64_t length, int64_t segment) {
    size_t bytes = 0;
    while ((length = (length + segment - 1) / segment) > 1)
        bytes += gpu_array_bytes(partial, length * lines);
    return bytes;
}

#endif
