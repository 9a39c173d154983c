/* The kernels of a reversible stack's streams, and those that check a reversal. */
#ifndef NEAP_BACKENDS_KERNELS_STREAM_H
#define NEAP_BACKENDS_KERNELS_STREAM_H

#include "backends/kernels/fault.h"
#include "backends/kernels/rows.h"

/* What the additions to a stack's streams have seen. */
struct stream_watch {
    uint32_t peak, is_swamped;
};

/* Adds delta to a stream in place, or takes it out again. fixed_point.h has the arithmetic.
 *
 * With f32 deltas the stream is int64. Each element goes through stream_add_element, and the launch
 * ends with stream_add_report, which raises FAULT_RANGE for values too large or too small for the
 * bits. *checksum, unless NULL, gains the terms of the values without the delta.
 *
 * With f64 deltas the stream is f64, and a sum that is not finite raises FAULT_NOT_FINITE. */
struct stream_add_args {
    neap_dtype dtype;
    bool subtract, delta_is_narrow;
    int fraction_bits, finest_bits;
    int64_t count, first;
    const void *delta;
    void *stream;
    void *values; /* fused, with f32: gets what stream_read would give afterwards, unless NULL */
    struct norm_args norm; /* fused likewise: of those values, unless its y is NULL */
    uint32_t *checksum;
    struct stream_watch *watch;
    struct fault_target fault;
};

/* What a launch, or a part of one, has found. */
struct stream_tally {
    uint32_t checksum, peak;
    int64_t small;
};

HOST_INLINE struct cost stream_add_cost(const struct stream_add_args *args) {
    return cost_of(0, stored_bytes(args->dtype, args->delta_is_narrow, args->count) +
                          present(args->values) * array_bytes(args->dtype, args->count) +
                          present(args->norm.y) *
                              stored_bytes(args->dtype, args->norm.y_is_narrow, args->count) +
                          2 * array_bytes(NEAP_I64, args->count));
}

HOST_INLINE size_t stream_add_gpu_scratch(const struct stream_add_args *args,
                                          struct gpu_traits gpu) {
    int64_t blocks = args->count < gpu.most_blocks ? args->count : gpu.most_blocks;
    return args->dtype == NEAP_F64 ? 0 : (size_t)blocks * sizeof(struct stream_tally);
}

/* out = scale * (stream + other), each converted to `dtype` first, perhaps by way of f64. `other`
 * may be NULL. Streams are int64 for f32, and f64 for f64. */
struct stream_read_args {
    neap_dtype dtype;
    int64_t count;
    double scale;
    const void *stream, *other;
    void *out;
};

HOST_INLINE struct cost stream_read_cost(const struct stream_read_args *args) {
    return cost_of(0, array_bytes(args->dtype, args->count) +
                          (1 + present(args->other)) * array_bytes(NEAP_I64, args->count));
}

/* Below the first, a digit would not fit its word. The second is the first that is refused. */
#define LEAST_FACTOR 0x1p-24F
#define LARGEST_FACTOR 0x1p24F
enum { LONGEST_CHAIN = 8 };

/* A word holds the digits of `chains` chains of `length` elements, in `bits` bits each. The radices
 * are how many digits can come before each element of a chain. */
struct digit_packing {
    int length, chains, bits;
    uint32_t radices[LONGEST_CHAIN];
};

/* Multiplies a stream by factors in place, or divides it again. exact_scale.h has the arithmetic.
 * The elements are rows of `columns`, the last perhaps shorter, and each column has one word of
 * `lost`. If that is NULL, multiplying keeps nothing and dividing takes the digits to be 0.
 *
 * A factor whose size is below `least` raises FAULT_FACTOR. Unless `watch` is NULL, a product that
 * is too large raises FAULT_RANGE. An f64 stream is plain doubles, and loses nothing. */
struct stream_scale_args {
    neap_dtype dtype;
    bool divide;
    int fraction_bits;
    int64_t count, columns;
    double least;
    struct digit_packing packing;
    const void *factor;
    void *stream;
    uint32_t *lost;
    struct stream_watch *watch;
    struct fault_target fault;
};

HOST_INLINE struct cost stream_scale_cost(const struct stream_scale_args *args) {
    return cost_of(0,
                   array_bytes(args->dtype, args->count) + 2 * array_bytes(NEAP_I64, args->count));
}

/* Along the middle axis of a stream [outer, size, inner], in place: x[i] += matrix[i, j] * x[j],
 * for the j before i if `lower` and otherwise those after it. Each sum reads the x[j] from before
 * the shear, as floats, and is rounded once, so subtracting undoes it exactly. */
struct stream_shear_args {
    neap_dtype dtype;
    bool lower, subtract;
    int fraction_bits;
    int64_t outer, size, inner;
    const void *matrix;
    void *stream;
    struct stream_watch *watch; /* as above */
    struct fault_target fault;
};

HOST_INLINE struct cost stream_shear_cost(const struct stream_shear_args *args) {
    int64_t count = args->outer * args->size * args->inner;
    return cost_of((double)count * (double)args->size, 2 * array_bytes(NEAP_I64, count));
}

/* *sum gains checksum_term(first + i, words[i]) for every i. */
struct checksum_args {
    int64_t count, first;
    const uint32_t *words;
    uint32_t *sum;
};

HOST_INLINE struct cost checksum_cost(const struct checksum_args *args) {
    return cost_of(0, array_bytes(NEAP_I32, args->count));
}

/* Raises `code` unless |actual - expected| <= tolerance * (1 + |expected|) for each of a
 * few elements, which are int32 or f64. */
struct verify_args {
    enum fault_code code;
    neap_dtype dtype;
    int64_t count;
    double tolerance;
    const void *expected, *actual;
    struct fault_target fault;
};

HOST_INLINE struct cost verify_cost(const struct verify_args *args) {
    return cost_of(0, 2 * array_bytes(args->dtype, args->count));
}

#define FOR_EACH_STREAM_KERNEL(KERNEL)                                                        \
    KERNEL(stream_add, stream_add_args, stream_add_cost, NO_SCRATCH, SCRATCH, PLAIN)          \
    KERNEL(stream_read, stream_read_args, stream_read_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)    \
    KERNEL(stream_scale, stream_scale_args, stream_scale_cost, NO_SCRATCH, NO_SCRATCH, PLAIN) \
    KERNEL(stream_shear, stream_shear_args, stream_shear_cost, SCRATCH, NO_SCRATCH, PLAIN)    \
    KERNEL(checksum, checksum_args, checksum_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)             \
    KERNEL(verify, verify_args, verify_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)

#endif
