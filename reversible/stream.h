/* Streams: flat tensors that deltas can be added to and taken out of again. For f32 they are int32
 * fixed point, and that is exact. For f64 they are plain doubles, so that finite differences see a
 * smooth function. NULL gives NULL, as for tensors. */
#ifndef NEAP_REVERSIBLE_STREAM_H
#define NEAP_REVERSIBLE_STREAM_H

#include "tensor/context.h"

struct stream_format {
    neap_dtype dtype; /* of the values that go in and come out */
    int fraction_bits;
    uint32_t *peak;
};

/* Faults name the running layer. */
struct tensor *stream_from(const struct stream_format *format, const struct tensor *x);

/* As floats of that shape, from element `first`. */
struct tensor *stream_read(const struct stream_format *format, const struct tensor *stream,
                           int64_t first, neap_shape shape);
struct tensor *stream_mean(const struct stream_format *format, const struct tensor *a,
                           const struct tensor *b, neap_shape shape);

/* A witness is a trace of a stream from before an addition, and another from after its reversal:
 * checksums in fixed point, and a few elements in f64. This makes [count, 2, ..] of them. */
struct tensor *witnesses_new(neap_ctx *ctx, const struct stream_format *format, int64_t count,
                             int64_t stream_length);

/* One branch's addition to a stream, or its reversal, which comes in chunks. */
struct addition {
    const struct stream_format *format;
    struct tensor *stream;
    const struct tensor *witness; /* [1, 2, ..], or NULL if nothing will be reversed */
    const char *path;
    bool is_reversal;
};

void addition_begin(const struct addition *addition);
void addition_apply(const struct addition *addition, int64_t first, const struct tensor *delta);

/* After a reversal, raises a fault unless the stream is again what it was. */
void addition_end(const struct addition *addition);

#endif
