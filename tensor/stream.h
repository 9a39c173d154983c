/* Streams: float tensors that values can be added to and taken out of again. An f32 stream's
 * elements are int64 fixed point, so that this is exact. An f64 stream's are plain doubles, so that
 * finite differences see a smooth function. Views and copies of a stream are streams. */
#ifndef NEAP_TENSOR_STREAM_H
#define NEAP_TENSOR_STREAM_H

#include "backends/kernels/kernels.h"
#include "tensor/tensor.h"

static inline bool is_stream(const struct tensor *x) {
    return x && x->format.watch;
}

/* Rounds a float tensor. A fault names `site`. */
struct tensor *stream_from(struct stream_format format, const struct tensor *x,
                           struct fault_site site);

/* Dense floats: of one stream, or the mean of two of one shape. */
struct tensor *stream_values(const struct tensor *stream);
struct tensor *stream_mean(const struct tensor *a, const struct tensor *b);

/* A view of the stored numbers, which is no stream. Other tensors are viewed as they are. */
struct tensor *stream_storage(const struct tensor *x);

struct addition {
    bool is_reversal;   /* subtracts, and does not watch the range */
    uint32_t *checksum; /* of the stream without the delta; may be NULL */
    int64_t first;      /* the index at which the checksum counts the first element */
    struct fault_site site;
    struct tensor *values; /* where kernels do fused work: gets the stream's values, unless NULL */
    const struct norm_args *norm; /* of those, or NULL */
};

/* In place, on a dense stream and floats of its shape. */
void stream_add(const struct tensor *stream, const struct tensor *delta, struct addition addition);

/* Whether the op, given a stream, gives a stream. */
bool keeps_streams(enum pointwise_op op);

/* The value of such an op, where x or y is a stream. `y` is NULL for a unary op. */
struct tensor *stream_evaluate(neap_shape shape, enum pointwise_op op, const struct tensor *x,
                               const struct tensor *y, double p);

#endif
