/* Arithmetic on streams. */
#include "tensor/stream.h"

#include "tensor/compute.h"
#include "tensor/context.h"
#include "tensor/storage/narrow.h"
#include "tensor/view.h"

struct tensor *stream_storage(const struct tensor *x) {
    struct tensor *view = tensor_view(x);
    if (view) {
        view->dtype = storage_dtype(view);
        view->format = (struct stream_format){0};
    }
    return view;
}

static struct tensor *read_sum(const struct tensor *stream, const struct tensor *other) {
    struct tensor *out = tensor_like(stream);
    if (!out || out->count == 0)
        return out;
    struct tensor *first = tensor_dense(stream), *second = tensor_dense(other);
    int bits = stream->dtype == NEAP_F32 ? stream->format.fraction_bits : 0;
    launch_stream_read(out->ctx, &(struct stream_read_args){.dtype = out->dtype,
                                                            .count = out->count,
                                                            .scale = ldexp(other ? 0.5 : 1, -bits),
                                                            .stream = tensor_data(first),
                                                            .other = tensor_data(second),
                                                            .out = tensor_data(out)});
    tensor_release(first);
    tensor_release(second);
    return out;
}

struct tensor *stream_values(const struct tensor *stream) {
    return read_sum(stream, NULL);
}

struct tensor *stream_mean(const struct tensor *a, const struct tensor *b) {
    return read_sum(a, b);
}

void stream_add(const struct tensor *stream, const struct tensor *delta, struct addition addition) {
    if (!stream || !delta || delta->count == 0)
        return;
    struct tensor *dense = tensor_packed(delta);
    struct stream_add_args args = {.dtype = stream->dtype,
                                   .subtract = addition.is_reversal,
                                   .delta_is_narrow = is_narrow(dense),
                                   .fraction_bits = stream->format.fraction_bits,
                                   .finest_bits = stream->format.finest_bits,
                                   .count = stream->count,
                                   .first = addition.first,
                                   .delta = tensor_data(dense),
                                   .stream = tensor_data(stream),
                                   .values = tensor_data(addition.values),
                                   .norm = addition.norm ? *addition.norm : (struct norm_args){0},
                                   .checksum = addition.checksum,
                                   .watch = stream->format.watch,
                                   .fault = {fault_target(stream->ctx).record, addition.site}};
    launch_stream_add(stream->ctx, &args);
    tensor_release(dense);
}

/* stream += delta, or -=. A first pass must watch the range, which the kernel does when it adds. A
 * recomputation must not, since an inverse may wrap on the way and still end right, so it
 * subtracts. Rounding is symmetric, so negating the delta to suit changes nothing. */
static void add_signed(const struct tensor *stream, const struct tensor *delta, bool subtract,
                       struct fault_site site) {
    if (!stream)
        return;
    bool is_recomputing = stream->ctx->horizon != 0;
    struct tensor *negated = subtract == is_recomputing ? NULL : tensor_scale(delta, -1);
    struct tensor *stretched = tensor_broadcast(negated ? negated : delta, stream->shape);
    stream_add(stream, stretched, (struct addition){.is_reversal = is_recomputing, .site = site});
    tensor_release(stretched);
    tensor_release(negated);
}

struct tensor *stream_from(struct stream_format format, const struct tensor *x,
                           struct fault_site site) {
    struct tensor *stream =
        x ? tensor_fill(tensor_new_in_format(x->ctx, x->dtype, x->shape, format), 0) : NULL;
    add_signed(stream, x, false, site);
    return stream;
}

bool keeps_streams(enum pointwise_op op) {
    return op == POINTWISE_add || op == POINTWISE_sub || op == POINTWISE_neg ||
           op == POINTWISE_add_scalar;
}

/* Wrapping arithmetic on the stored numbers themselves, in place. */
static void evaluate_stored(struct tensor *stream, enum pointwise_op op,
                            const struct tensor *other) {
    struct tensor *stored = stream_storage(stream);
    tensor_evaluate(stored, (struct expression){.op = op, .x = stored, .y = stream_storage(other)});
}

struct tensor *stream_evaluate(neap_shape shape, enum pointwise_op op, const struct tensor *x,
                               const struct tensor *y, double p) {
    neap_ctx *ctx = x->ctx;
    const struct tensor *base = is_stream(x) ? x : y, *other = is_stream(x) ? y : x;
    struct tensor *out =
        tensor_copy_into(tensor_new_in_format(ctx, x->dtype, shape, base->format), base);
    if (op == POINTWISE_neg || (op == POINTWISE_sub && base != x))
        evaluate_stored(out, POINTWISE_neg, NULL);
    if (op == POINTWISE_add_scalar)
        other = tensor_full(ctx, x->dtype, NEAP_SCALAR, p);

    struct fault_site site = {ctx->frame->path, "a sum in the layer"};
    bool subtract = op == POINTWISE_sub && base == x;
    if (is_stream(other)) {
        /* Reading `other` as floats would round it, so that sum only watches the range. */
        add_signed(tensor_copy(out), stream_values(other), subtract, site);
        evaluate_stored(out, subtract ? POINTWISE_sub : POINTWISE_add, other);
    } else if (other) {
        add_signed(out, other, subtract, site);
    }
    return out;
}
