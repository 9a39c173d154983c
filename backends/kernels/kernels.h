/* Every kernel's arguments and contract. backends/reference/ is the same contract as code.
 *
 * Arguments are checked before they get here, and no extent is zero. Pointers are the device's,
 * aligned only to their element. Arrays are dense and row-major unless they come with strides,
 * which count elements and are never negative. `dtype` is f32 or f64 unless the contract says more.
 * `precision` is NEAP_PRECISION_F32 with f64. Any other lets a kernel round its products' operands
 * that far. Outputs start uninitialised and overlap no input, unless the contract says otherwise.
 *
 * A kernel's bits must depend on its sizes, strides and values and on the thread count alone: not
 * on addresses, timing, or which optional outputs are wanted. Exact reversal rests on this. */
#ifndef NEAP_BACKENDS_KERNELS_KERNELS_H
#define NEAP_BACKENDS_KERNELS_KERNELS_H

#include "backends/kernels/attention.h"
#include "backends/kernels/axis.h"
#include "backends/kernels/fault.h"
#include "backends/kernels/math/pointwise.h"
#include "backends/kernels/recurrent.h"
#include "backends/kernels/update.h"
#include "backends/kernels/vision.h"
#include "neap/random.h"
#include "neap/tensor.h"

/* The index space of a strided kernel, of rank 1 or more, with axes merged wherever every operand
 * allows. A dense or scalar operand thus has rank 1 and a stride of 1 or 0. */
struct walk {
    int rank;
    int64_t count;
    int64_t dims[NEAP_MAX_RANK];
};

struct strided {
    void *data;
    int64_t strides[NEAP_MAX_RANK];
};

/* out = value, converted as by store_real. Any dtype. */
struct fill_args {
    neap_dtype dtype;
    int64_t count;
    double value;
    void *out;
};

/* out = x, converted as by convert_element. Any two dtypes. Needs no scratch. */
struct copy_args {
    neap_dtype out_dtype, x_dtype;
    struct walk walk;
    struct strided out, x;
};

enum map_part { MAP_VALUE, MAP_DX, MAP_DY };

/* out = one expression of a row in pointwise.h. An operand that the expression does not read is a
 * duplicate of one that it does. `out` may be the very same elements as an input. The values of the
 * arithmetic rows also take int32, int64 and uint8, computed in int64 and wrapped. */
struct map_args {
    neap_dtype dtype;
    enum pointwise_op op;
    enum map_part part;
    double p, q;
    struct walk walk;
    struct strided out, x, y, z, g;
};

enum relation { RELATION_EQUAL, RELATION_NOT_EQUAL, RELATION_LESS, RELATION_LESS_EQUAL };

/* bool out = x `relation` y. Any dtype. */
struct compare_args {
    neap_dtype dtype;
    enum relation relation;
    struct walk walk;
    struct strided out, x, y;
};

/* out = condition ? x : y, with a bool condition. Any dtype. */
struct where_args {
    neap_dtype dtype;
    struct walk walk;
    struct strided out, condition, x, y;
};

/* Raises FAULT_NAN, with `in_derivative` as its value, if x has a NaN. */
struct find_nan_args {
    neap_dtype dtype;
    bool in_derivative;
    struct walk walk;
    struct strided x;
    struct fault_target fault;
};

enum reduce_op { REDUCE_SUM, REDUCE_MAX, REDUCE_MIN, REDUCE_ARGMAX, REDUCE_ARGMIN };

/* Reduces x [outer, length, inner] to out [outer, inner]. Sums take floats and int64, and the
 * others any dtype. NaN is more extreme than any number, the first extreme wins, and positions are
 * int64. */
struct reduce_args {
    neap_dtype dtype;
    enum reduce_op op;
    bool accumulate; /* float sums only: out += the sum */
    int64_t outer, length, inner;
    const void *x;
    void *out;
};

/* Element (i, j) is at i * leading + j, or at j * leading + i if transposed. `leading` is at least
 * the length of the dense axis. A batch stride may be 0. */
struct matrix {
    const void *data;
    int64_t leading, batch_stride;
    bool transposed;
};

/* out [batches, m, n] = a [m, k] times b [k, n], plus bias [n] or plus out; never both. In
 * bf16, each element of a and b is first rounded by nearest_bf16, and nothing else is. */
struct matmul_args {
    neap_dtype dtype;
    neap_precision precision;
    bool accumulate;
    int64_t batches, m, n, k;
    struct matrix a, b;
    const void *bias; /* or NULL */
    void *out;
};

/* Between table [outer, size, inner] and picked [outer, picks, inner]. The indices (int32, int64 or
 * uint8) are [outer, picks, inner], or [outer, picks] if they pick whole rows, as embeddings do.
 *   gather:      picked[o, p, i] = table[o, index, i], for any dtype.
 *   scatter_add: table[o, index, i] += picked[o, p, i], in an order fixed by the indices.
 * An index outside [0, size) makes gather write 0 and raise FAULT_INDEX; scatter_add skips it. */
struct gather_args {
    neap_dtype dtype, index_dtype;
    bool whole_rows;
    int64_t outer, size, picks, inner;
    const void *indices;
    void *table, *picked;
    struct fault_target fault;
};

/* Over the rows of [rows, width]. softmax writes y from x; softmax_backward writes dx from y and
 * dy. */
struct softmax_args {
    neap_dtype dtype;
    bool logarithm;
    int64_t rows, width;
    const void *x, *dy;
    void *y, *dx;
};

/* y = (x - mean) * rstd * scale + shift over the rows of [rows, width], where rstd is
 * 1 / sqrt(mean((x - mean)^2) + eps), and the mean counts as 0 unless `centered`.
 *   norm:          writes y, and each row's mean and rstd to statistics [rows, 2].
 *   norm_backward: reads x, scale, statistics and dy; writes dx, dscale and dshift.
 * scale, shift, dx, dscale and dshift may each be NULL. */
struct norm_args {
    neap_dtype dtype;
    bool centered;
    bool accumulate; /* adds to dscale and dshift */
    int64_t rows, width;
    double eps;
    const void *x, *scale, *shift, *dy;
    void *y, *statistics, *dx, *dscale, *dshift;
};

/* out[i] = 0 if random_word(key, first + i) < threshold, and x[i] * scale otherwise. */
struct dropout_args {
    neap_dtype dtype;
    int64_t count;
    neap_key key;
    uint64_t first;
    uint32_t threshold;
    double scale;
    const void *x;
    void *out;
};

enum distribution { DISTRIBUTION_UNIFORM, DISTRIBUTION_NORMAL, DISTRIBUTION_INTEGERS };

/* out[i] = offset + scale * the (first + i)-th value of the distribution, as random_values in
 * philox.h defines it. Integers come in any dtype. */
struct random_args {
    neap_dtype dtype;
    enum distribution distribution;
    int64_t count;
    neap_key key;
    uint64_t first;
    double offset, scale;
    void *out;
};

/* A row's log-sum-exp is its largest logit plus a rest, which a sum would round away. */
enum { ROW_LARGEST, ROW_REST, ROW_MASS, ROW_STATISTICS };

/* For logits [rows, classes] and targets [rows] (int32, int64 or uint8). A row with target t loses
 * -sum(q[j] log softmax[j]), where q[j] = w[j] ((1 - smoothing) (j == t) + smoothing / classes),
 * and w is class_weights [classes], or ones for NULL. The row's mass is sum(q).
 *   cross_entropy:          writes losses [rows], each w[t] to row_weights [rows], and statistics
 *                           [rows, ROW_STATISTICS].
 *   cross_entropy_backward: writes dlogits, which may be `logits`, from statistics and dlosses
 *                           [rows].
 * An ignored row has loss, weight and gradient 0, whatever its logits. So has a row whose target is
 * out of range, for which the forward kernel raises FAULT_INDEX. */
struct cross_entropy_args {
    neap_dtype dtype, target_dtype;
    int64_t rows, classes, ignore_index;
    double smoothing;
    const void *logits, *targets, *class_weights, *dlosses;
    void *losses, *row_weights, *statistics, *dlogits;
    struct fault_target fault;
};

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
    bool subtract;
    int fraction_bits, finest_bits;
    int64_t count, first;
    const void *delta;
    void *stream;
    uint32_t *checksum;
    struct stream_watch *watch;
    struct fault_target fault;
};

/* out = scale * (stream + other), each converted to `dtype` first, perhaps by way of f64. `other`
 * may be NULL. Streams are int64 for f32, and f64 for f64. */
struct stream_read_args {
    neap_dtype dtype;
    int64_t count;
    double scale;
    const void *stream, *other;
    void *out;
};

/* *sum gains checksum_term(first + i, words[i]) for every i. */
struct checksum_args {
    int64_t count, first;
    const uint32_t *words;
    uint32_t *sum;
};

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

#define FOR_EACH_KERNEL(KERNEL)                        \
    KERNEL(fill, fill_args)                            \
    KERNEL(copy, copy_args)                            \
    KERNEL(map, map_args)                              \
    KERNEL(compare, compare_args)                      \
    KERNEL(where, where_args)                          \
    KERNEL(find_nan, find_nan_args)                    \
    KERNEL(reduce, reduce_args)                        \
    KERNEL(matmul, matmul_args)                        \
    KERNEL(gather, gather_args)                        \
    KERNEL(scatter_add, gather_args)                   \
    KERNEL(softmax, softmax_args)                      \
    KERNEL(softmax_backward, softmax_args)             \
    KERNEL(norm, norm_args)                            \
    KERNEL(norm_backward, norm_args)                   \
    KERNEL(dropout, dropout_args)                      \
    KERNEL(random, random_args)                        \
    KERNEL(cross_entropy, cross_entropy_args)          \
    KERNEL(cross_entropy_backward, cross_entropy_args) \
    FOR_EACH_ATTENTION_KERNEL(KERNEL)                  \
    KERNEL(stream_add, stream_add_args)                \
    KERNEL(stream_read, stream_read_args)              \
    KERNEL(checksum, checksum_args)                    \
    KERNEL(verify, verify_args)                        \
    FOR_EACH_UPDATE_KERNEL(KERNEL)                     \
    FOR_EACH_RECURRENT_KERNEL(KERNEL)                  \
    FOR_EACH_AXIS_KERNEL(KERNEL)                       \
    FOR_EACH_VISION_KERNEL(KERNEL)

#endif
