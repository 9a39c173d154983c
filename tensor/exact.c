/* Launches the kernels of exact_scale.h, and packs their digits. */
#include "tensor/exact.h"

#include "runtime/launch.h"
#include "tensor/context.h"
#include "tensor/shape.h"
#include "tensor/view.h"

#include <math.h>
#include <stdlib.h>

enum { WORD_BITS = 32 };

bool is_least_factor(double least) {
    return least >= LEAST_FACTOR && least < LARGEST_FACTOR;
}

/* The length of chain that puts the most elements in a word. A step is the mantissa over the radix,
 * rounded down, which costs the next radix a little. */
static struct digit_packing choose_packing(double least) {
    struct digit_packing best = {0}, packing = {.radices = {1}};
    double radix = 1;
    least = (float)least;
    for (packing.length = 1; packing.length <= LONGEST_CHAIN; packing.length++) {
        packing.radices[packing.length - 1] = (uint32_t)radix;
        radix = ceil(radix / least / (1 - (radix - 1) * 0x1p-23));
        packing.bits = (int)ceil(log2(radix));
        packing.chains = packing.bits > 0 ? WORD_BITS / packing.bits : 1;
        if (packing.length * packing.chains > best.length * best.chains)
            best = packing;
        if (radix == 1 || radix > 0x1p16)
            break;
    }
    return best;
}

/* A recomputation has the range with which its first pass succeeded. */
static struct stream_watch *watch_of(const struct tensor *stream, bool undoes) {
    return undoes || stream->ctx->horizon != 0 ? NULL : stream->format.watch;
}

static struct stream_scale_args describe(const struct tensor *stream, double least, bool divides) {
    struct digit_packing packing = choose_packing(least);
    int64_t rows =
        packing.length > 0 && packing.chains > 0 ? (int64_t)packing.length * packing.chains : 1;
    return (struct stream_scale_args){
        .dtype = stream->dtype,
        .divide = divides,
        .fraction_bits = stream->format.fraction_bits,
        .count = stream->count,
        .columns = (stream->count + rows - 1) / rows,
        .least = least,
        .packing = packing,
        .watch = watch_of(stream, divides),
        .fault = {fault_target(stream->ctx).record, {stream->ctx->frame->path, "a scaled stream"}}};
}

static void launch_scale(struct stream_scale_args args, const struct tensor *stream,
                         const struct tensor *factor, const struct tensor *lost) {
    struct tensor *stretched = tensor_broadcast(factor, stream->shape);
    struct tensor *dense = tensor_dense(stretched);
    args.factor = tensor_data(dense);
    args.stream = tensor_data(stream);
    args.lost = tensor_data(lost);
    if (args.count > 0 && args.factor)
        launch_stream_scale(stream->ctx, &args);
    tensor_release(dense);
    tensor_release(stretched);
}

struct tensor *stream_multiply(const struct tensor *stream, const struct tensor *factor,
                               double least, bool keeps_lost) {
    if (!stream)
        return NULL;
    struct stream_scale_args args = describe(stream, least, false);
    struct tensor *lost = keeps_lost && stream->dtype == NEAP_F32 && args.packing.bits > 0
                              ? tensor_new(stream->ctx, NEAP_I32, NEAP_SHAPE(args.columns))
                              : NULL;
    launch_scale(args, stream, factor, lost);
    return lost;
}

void stream_divide(const struct tensor *stream, const struct tensor *factor, double least,
                   const struct tensor *lost) {
    if (!stream)
        return;
    struct stream_scale_args args = describe(stream, least, true);
    if (lost && lost->count != args.columns)
        fail(stream->ctx, NEAP_ERROR_REPLAY,
             "the inverse must undo each exact product with the same shape and least factor, from "
             "the last to the first");
    else
        launch_scale(args, stream, factor, lost);
}

void stream_shear(const struct tensor *stream, int axis, const struct tensor *matrix, bool lower,
                  bool undoes) {
    if (!stream || !matrix || stream->count == 0)
        return;
    neap_ctx *ctx = stream->ctx;
    struct tensor *dense = tensor_dense(matrix);
    launch_stream_shear(
        ctx, &(struct stream_shear_args){
                 .dtype = stream->dtype,
                 .lower = lower,
                 .subtract = undoes,
                 .fraction_bits = stream->format.fraction_bits,
                 .outer = shape_span(stream->shape, 0, axis),
                 .size = stream->shape.dims[axis],
                 .inner = shape_span(stream->shape, axis + 1, stream->shape.rank),
                 .matrix = tensor_data(dense),
                 .stream = tensor_data(stream),
                 .watch = watch_of(stream, undoes),
                 .fault = {fault_target(ctx).record, {ctx->frame->path, "a sheared stream"}}});
    tensor_release(dense);
}

void lost_bits_add(neap_ctx *ctx, struct lost_bits *lost, struct tensor *bits) {
    struct tensor **grown = host_grow(ctx, lost->at, lost->count, sizeof(struct tensor *));
    if (!grown)
        return;
    lost->at = grown;
    lost->at[lost->count++] = tensor_adopt(bits);
}

void lost_bits_clear(struct lost_bits *lost) {
    while (lost->count > 0)
        tensor_release(lost->at[--lost->count]);
    free(lost->at);
    *lost = (struct lost_bits){0};
}

void stream_multiply_in_frame(const struct tensor *stream, const struct tensor *factor,
                              double least) {
    struct lost_bits *lost = stream ? stream->ctx->frame->lost_bits : NULL;
    bool keeps = lost && lost->is_filling;
    struct tensor *bits = stream_multiply(stream, factor, least, keeps);
    if (keeps)
        lost_bits_add(stream->ctx, lost, bits);
}

void stream_divide_in_frame(const struct tensor *stream, const struct tensor *factor,
                            double least) {
    struct lost_bits *lost = stream ? stream->ctx->frame->lost_bits : NULL;
    struct tensor *bits =
        lost && !lost->is_filling && lost->count > 0 ? lost->at[--lost->count] : NULL;
    stream_divide(stream, factor, least, bits);
    tensor_release(bits);
}
