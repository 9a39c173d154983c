/* Streams, and the witnesses that check their reversal. */
#include "reversible/stream.h"

#include "tensor/compute.h"
#include "tensor/view.h"

enum { SAMPLE_SIZE = 8 };

/* Far above the rounding of a deep f64 stack, and far below any real mistake. */
#define SAMPLE_TOLERANCE 1e-7

static bool is_fixed_point(const struct stream_format *format) {
    return format->dtype == NEAP_F32;
}

static neap_dtype storage_dtype(const struct stream_format *format) {
    return is_fixed_point(format) ? NEAP_I32 : NEAP_F64;
}

static void *element_at(const struct tensor *stream, int64_t index) {
    return (char *)tensor_data(stream) + (size_t)index * neap_dtype_size(stream->dtype);
}

/* The forward half of the witness, or the backward half. */
static struct tensor *trace_of(const struct addition *addition, bool is_reversal) {
    return tensor_slice(addition->witness, 1, is_reversal, 1);
}

static struct fault_target target_for(const struct addition *addition, const char *subject) {
    struct fault_target target = fault_target(addition->stream->ctx);
    target.site = (struct fault_site){addition->path, subject};
    return target;
}

static void add(const struct addition *addition, int64_t first, const struct tensor *delta,
                const char *subject) {
    const struct stream_format *format = addition->format;
    if (!addition->stream || !delta || delta->count == 0)
        return;
    struct stream_add_args args = {.dtype = format->dtype,
                                   .subtract = addition->is_reversal,
                                   .fraction_bits = format->fraction_bits,
                                   .count = delta->count,
                                   .first = first,
                                   .delta = tensor_data(tensor_dense(delta)),
                                   .stream = element_at(addition->stream, first),
                                   .peak = format->peak,
                                   .fault = target_for(addition, subject)};
    if (is_fixed_point(format))
        args.checksum = tensor_data(trace_of(addition, addition->is_reversal));
    launch_stream_add(delta->ctx, &args);
}

struct tensor *stream_from(const struct stream_format *format, const struct tensor *x) {
    struct addition addition = {
        .format = format,
        .stream = tensor_full(x->ctx, storage_dtype(format), NEAP_SHAPE(x->count), 0),
        .path = x->ctx->frame->path};
    add(&addition, 0, x, "the stack's input");
    return addition.stream;
}

static struct tensor *read_sum(const struct stream_format *format, const struct tensor *stream,
                               const struct tensor *other, int64_t first, neap_shape shape) {
    struct tensor *out = stream ? tensor_new(stream->ctx, format->dtype, shape) : NULL;
    if (out && out->count > 0)
        launch_stream_read(out->ctx,
                           &(struct stream_read_args){
                               .dtype = format->dtype,
                               .count = out->count,
                               .scale = ldexp(other ? 0.5 : 1,
                                              is_fixed_point(format) ? -format->fraction_bits : 0),
                               .stream = element_at(stream, first),
                               .other = tensor_data(other),
                               .out = tensor_data(out)});
    return out;
}

struct tensor *stream_read(const struct stream_format *format, const struct tensor *stream,
                           int64_t first, neap_shape shape) {
    return read_sum(format, stream, NULL, first, shape);
}

struct tensor *stream_mean(const struct stream_format *format, const struct tensor *a,
                           const struct tensor *b, neap_shape shape) {
    return b ? read_sum(format, a, b, 0, shape) : NULL;
}

struct tensor *witnesses_new(neap_ctx *ctx, const struct stream_format *format, int64_t count,
                             int64_t stream_length) {
    int64_t size = is_fixed_point(format) ? 1 : SAMPLE_SIZE;
    size = size < stream_length ? size : stream_length;
    return tensor_full(ctx, storage_dtype(format), NEAP_SHAPE(count, 2, size), 0);
}

static bool has_witness(const struct addition *addition) {
    return addition->stream && addition->witness && addition->witness->count > 0;
}

/* Fixed point needs none, because the adding kernel takes the checksum as it goes. */
static void take_sample(const struct addition *addition) {
    if (!has_witness(addition) || is_fixed_point(addition->format))
        return;
    int64_t size = shape_last(addition->witness->shape);
    /* Evenly spread, but off the grid of rows, so that they come from different columns. */
    int64_t step = size > 1 ? (addition->stream->count - 1) / (size - 1) : 1;
    struct tensor *sample = tensor_slice_step(addition->stream, 0, 0, size, step);
    tensor_copy_into(trace_of(addition, addition->is_reversal), sample);
    tensor_release(sample);
}

void addition_begin(const struct addition *addition) {
    if (!addition->is_reversal)
        take_sample(addition);
}

void addition_apply(const struct addition *addition, int64_t first, const struct tensor *delta) {
    add(addition, first, delta, "the branch's output");
}

void addition_end(const struct addition *addition) {
    if (!addition->is_reversal || !has_witness(addition))
        return;
    take_sample(addition);
    struct verify_args args = {.dtype = addition->witness->dtype,
                               .count = shape_last(addition->witness->shape),
                               .tolerance = is_fixed_point(addition->format) ? 0 : SAMPLE_TOLERANCE,
                               .fault = target_for(addition, "the replay")};
    args.expected = tensor_data(trace_of(addition, false));
    args.actual = tensor_data(trace_of(addition, true));
    launch_verify(addition->stream->ctx, &args);
}
