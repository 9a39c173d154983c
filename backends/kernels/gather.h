/* Picking elements by index, and adding them back. */
#ifndef NEAP_BACKENDS_KERNELS_GATHER_H
#define NEAP_BACKENDS_KERNELS_GATHER_H

#include "backends/kernels/fault.h"
#include "backends/kernels/gpu_scratch.h"
#include "backends/kernels/math/formats.h"

/* Between table [outer, size, inner] and picked [outer, picks, inner]. The indices (int32, int64 or
 * uint8) are [outer, picks, inner], or [outer, picks] if they pick whole rows, as embeddings do.
 *   gather:      picked[o, p, i] = table[o, index, i], for any dtype.
 *   scatter_add: table[o, index, i] += picked[o, p, i], in an order fixed by the indices.
 *                With `keeps_larger` it takes their maximum instead, in which NaN wins.
 * An index outside [0, size) raises FAULT_INDEX. Then gather writes 0, and scatter_add skips it. */
struct gather_args {
    neap_dtype dtype, index_dtype;
    bool whole_rows, keeps_larger;
    int64_t outer, size, picks, inner;
    const void *indices;
    void *table, *picked;
    struct fault_target fault;
};

/* Only the part of the table that is picked. */
HOST_INLINE struct cost gather_cost(const struct gather_args *args) {
    int64_t rows = args->outer * args->picks;
    return cost_of(
        0, 2 * array_bytes(args->dtype, rows * args->inner) +
               array_bytes(args->index_dtype, args->whole_rows ? rows : rows * args->inner));
}

HOST_INLINE struct cost scatter_add_cost(const struct gather_args *args) {
    return cost_of(0, gather_cost(args).bytes +
                          array_bytes(args->dtype, args->outer * args->picks * args->inner));
}

/* A GPU sorts the picks, and keeps one row of sums for each stretch of them. */
enum { GPU_PICK_STRETCH = 64, GPU_MOST_SORT_BYTES = 1 << 20, GPU_MOST_SORT_BYTES_PER_PICK = 8 };

HOST_INLINE size_t scatter_add_gpu_scratch(const struct gather_args *args, struct gpu_traits gpu) {
    int64_t width = args->whole_rows ? args->inner : 1;
    int64_t picks = args->outer * args->picks * (args->inner / width);
    size_t sort = gpu.library_bytes < SIZE_MAX
                      ? gpu.library_bytes
                      : GPU_MOST_SORT_BYTES + (size_t)picks * GPU_MOST_SORT_BYTES_PER_PICK;
    return 2 * (gpu_array_bytes(sizeof(uint64_t), picks) +
                gpu_array_bytes(sizeof(uint32_t), picks)) +
           gpu_array_bytes(sort, 1) +
           gpu_array_bytes(element_bytes(args->dtype),
                           (picks + GPU_PICK_STRETCH - 1) / GPU_PICK_STRETCH * width);
}

/* out [picks, width] = rows of a table [size, width] that is stored in a format, as f32. The width
 * is a whole number of blocks. Without indices it takes the rows in order, and otherwise as gather
 * does. */
struct widen_args {
    neap_format format;
    neap_dtype index_dtype;
    int64_t size, picks, width;
    const void *indices, *table;
    void *out;
    struct fault_target fault;
    bool out_is_narrow;
};

HOST_INLINE struct cost widen_cost(const struct widen_args *args) {
    int64_t count = args->picks * args->width;
    return cost_of(0, (double)format_bytes(args->format, count) +
                          stored_bytes(NEAP_F32, args->out_is_narrow, count));
}

#define FOR_EACH_GATHER_KERNEL(KERNEL)                                      \
    KERNEL(widen, widen_args, widen_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)    \
    KERNEL(gather, gather_args, gather_cost, NO_SCRATCH, NO_SCRATCH, PLAIN) \
    KERNEL(scatter_add, gather_args, scatter_add_cost, NO_SCRATCH, LIBRARY_SCRATCH, PLAIN)

#endif
