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
    bool is_narrow; /* only in a product in bf16 */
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
    bool out_is_narrow; /* and so is the bias. n is then a multiple of GPU_ROUNDED_LINE. */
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
    double b_bytes = args->b_format ? (double)format_bytes(args->b_format, b)
                                    : stored_bytes(args->dtype, args->b.is_narrow, b);
    return cost_of(
        2 * (double)out * (double)args->k,
        b_bytes + stored_bytes(args->dtype, args->a.is_narrow, a) +
            stored_bytes(args->dtype, args->out_is_narrow, (1 + args->accumulate) * out));
}

enum {
    GPU_SLAB_ELEMENTS = 1 << 24,
    GPU_BF16_SLAB_ELEMENTS = 1 << 26, /* more, since a narrow sum is rounded after each */
    GPU_SLAB_UNIT = 64,               /* lines, so that every slab is aligned as the first is */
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

/* Whether tensor cores can take it as it is. */
HOST_INLINE bool is_ready_in_bf16(struct matrix matrix) {
    return matrix.is_narrow && (uintptr_t)matrix.data % GPU_MATMUL_ALIGNMENT == 0 &&
           matrix.leading % GPU_ROUNDED_LINE == 0 && matrix.batch_stride % GPU_ROUNDED_LINE == 0;
}

/* Whether the library gets a weight that has a format in bf16, as it is or decoded. */
HOST_INLINE bool gpu_takes_bf16_weight(const struct matmul_args *args, struct gpu_traits gpu) {
    return args->b_format && args->precision == NEAP_PRECISION_BF16 && gpu.multiplies_bf16;
}

/* One row times a weight needs no library, and reads the weight as it is stored. */
HOST_INLINE bool gpu_multiplies_vector(const struct matmul_args *args) {
    return args->b_is_weight && args->b.transposed && args->m == 1;
}

/* A copy that is rounded to bf16, or a stand-in for a misaligned view. */
HOST_INLINE size_t operand_gpu_scratch(const struct matmul_args *args, struct gpu_traits gpu,
                                       struct matrix matrix, int64_t rows, int64_t columns) {
    int64_t lines = matrix.transposed ? columns : rows, length = matrix.transposed ? rows : columns;
    if (is_ready_in_bf16(matrix))
        return 0;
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
    int64_t elements =
        args->precision == NEAP_PRECISION_BF16 ? GPU_BF16_SLAB_ELEMENTS : GPU_SLAB_ELEMENTS;
    int64_t most = elements / args->b.leading / GPU_SLAB_UNIT * GPU_SLAB_UNIT;
    most = most > 0 ? most : (int64_t)GPU_SLAB_UNIT;
    return args->b_is_weight && most < lines ? most : lines;
}

HOST_INLINE size_t gpu_decoded_bytes(const struct matmul_args *args, struct gpu_traits gpu) {
    bool in_bf16 = gpu_takes_bf16_weight(args, gpu);
    if (!args->b_format || (in_bf16 && args->b_format == NEAP_FORMAT_BF16))
        return 0;
    return gpu_array_bytes(in_bf16 ? sizeof(uint16_t) : sizeof(float),
                           gpu_slab_lines(args) * args->b.leading);
}

HOST_INLINE size_t matmul_gpu_scratch(const struct matmul_args *args, struct gpu_traits gpu) {
    if (gpu_multiplies_vector(args))
        return 0;
    size_t row = (size_t)stored_bytes(args->dtype, args->out_is_narrow, args->n);
    struct matmul_args slab = *args;
    *(args->b.transposed ? &slab.n : &slab.k) = gpu_slab_lines(args);
    slab.b.data = gpu_decoded_bytes(args, gpu) ? NULL : args->b.data; /* a copy is aligned */
    slab.b.is_narrow |= gpu_takes_bf16_weight(args, gpu);
    return gpu_decoded_bytes(args, gpu) + gpu_array_bytes(matmul_gpu_workspace(&slab), 1) +
           operand_gpu_scratch(args, gpu, args->a, args->m, slab.k) +
           operand_gpu_scratch(args, gpu, slab.b, slab.k, slab.n) +
           stand_in_bytes(args->bias, GPU_MATMUL_ALIGNMENT, row) +
           stand_in_bytes(args->out, GPU_MATMUL_ALIGNMENT, (size_t)(args->batches * args->m) * row);
}

#define FOR_EACH_MATMUL_KERNEL(KERNEL) \
    KERNEL(matmul, matmul_args, matmul_cost, SCRATCH, SCRATCH, PLAIN)

#endif
