/* The matrix product. */
#ifndef NEAP_BACKENDS_KERNELS_MATMUL_H
#define NEAP_BACKENDS_KERNELS_MATMUL_H

#include "backends/kernels/gpu_scratch.h"
#include "backends/kernels/math/formats.h"

/* Element (i, j) is at i * leading + j, or at j * leading + i if transposed. `leading` is at least
 * the length of the dense axis. A batch stride may be 0. */
struct matrix {
    const void *data;
    int64_t leading, batch_stride;
    bool transposed;
};

/* out [batches, m, n] = a [m, k] times b [k, n], plus bias [n] or plus out; never both. In
 * bf16, each element of a and b is first rounded by nearest_bf16, and nothing else is.
 *
 * A b that is a weight is one f32 matrix. It may be stored in any format, with lines that are whole
 * blocks, and the bits may not depend on that format. */
struct matmul_args {
    neap_dtype dtype;
    neap_precision precision;
    bool accumulate, b_is_weight;
    neap_format b_format;
    int64_t batches, m, n, k;
    struct matrix a, b;
    const void *bias; /* or NULL */
    void *out;
};

HOST_INLINE struct cost matmul_cost(const struct matmul_args *args) {
    int64_t a = (args->a.batch_stride ? args->batches : 1) * args->m * args->k;
    int64_t b = (args->b.batch_stride ? args->batches : 1) * args->k * args->n;
    int64_t out = args->batches * args->m * args->n;
    double b_bytes =
        args->b_format ? (double)format_bytes(args->b_format, b) : array_bytes(args->dtype, b);
    return cost_of(2 * (double)out * (double)args->k,
                   b_bytes + array_bytes(args->dtype, a + (1 + args->accumulate) * out));
}

enum {
    GPU_SLAB_ELEMENTS = 1 << 24,
    GPU_SLAB_UNIT = 64, /* lines, so that every slab is aligned as the first is */
    GPU_MATMUL_ALIGNMENT = 16,
    GPU_ROUNDED_LINE = 8,                /* a rounded copy's lines are a multiple of this long */
    GPU_MOST_MATMUL_WORKSPACE = 32 << 20 /* NVIDIA's advice for Hopper */
};

/* The library's workspace is mostly for splitting k, with one copy of the output for each part. */
HOST_INLINE size_t matmul_gpu_workspace(const struct matmul_args *args) {
    enum { LEAST = 64 << 10, SHORTEST_SPLIT = 128 };
    int64_t parts = args->k / SHORTEST_SPLIT;
    double output = array_bytes(args->dtype, args->batches * args->m * args->n);
    return (size_t)fmin((double)LEAST + output * (double)parts, GPU_MOST_MATMUL_WORKSPACE);
}

/* A copy that is rounded to bf16, or a stand-in for a misaligned view. */
HOST_INLINE size_t operand_gpu_scratch(const struct matmul_args *args, struct gpu_traits gpu,
                                       struct matrix matrix, int64_t rows, int64_t columns) {
    int64_t lines = matrix.transposed ? columns : rows, length = matrix.transposed ? rows : columns;
    if (args->precision == NEAP_PRECISION_BF16) {
        int64_t leading = (length + GPU_ROUNDED_LINE - 1) / GPU_ROUNDED_LINE * GPU_ROUNDED_LINE;
        return gpu_array_bytes(gpu.multiplies_bf16 ? sizeof(uint16_t) : sizeof(float),
                               (matrix.batch_stride ? args->batches : 1) * lines * leading);
    }
    int64_t span =
        (args->batches - 1) * matrix.batch_stride + (lines - 1) * matrix.leading + length;
    return stand_in_bytes(matrix.data, GPU_MATMUL_ALIGNMENT,
                          (size_t)span * element_bytes(args->dtype));
}

/* A GPU multiplies by a large weight in slabs of this many of its lines, and widens one at a time.
 */
HOST_INLINE int64_t gpu_slab_lines(const struct matmul_args *args) {
    int64_t lines = args->b.transposed ? args->n : args->k;
    int64_t most = GPU_SLAB_ELEMENTS / args->b.leading / GPU_SLAB_UNIT * GPU_SLAB_UNIT;
    most = most > 0 ? most : (int64_t)GPU_SLAB_UNIT;
    return args->b_is_weight && most < lines ? most : lines;
}

HOST_INLINE size_t matmul_gpu_scratch(const struct matmul_args *args, struct gpu_traits gpu) {
    size_t row = (size_t)args->n * element_bytes(args->dtype);
    struct matmul_args slab = *args;
    *(args->b.transposed ? &slab.n : &slab.k) = gpu_slab_lines(args);
    slab.b.data = args->b_format ? NULL : args->b.data; /* a widened copy is aligned */
    return gpu_array_bytes(sizeof(float),
                           args->b_format ? gpu_slab_lines(args) * args->b.leading : 0) +
           gpu_array_bytes(matmul_gpu_workspace(&slab), 1) +
           operand_gpu_scratch(args, gpu, args->a, args->m, slab.k) +
           operand_gpu_scratch(args, gpu, slab.b, slab.k, slab.n) +
           stand_in_bytes(args->bias, GPU_MATMUL_ALIGNMENT, row) +
           stand_in_bytes(args->out, GPU_MATMUL_ALIGNMENT, (size_t)(args->batches * args->m) * row);
}

#define FOR_EACH_MATMUL_KERNEL(KERNEL) \
    KERNEL(matmul, matmul_args, matmul_cost, SCRATCH, SCRATCH, PLAIN)

#endif
