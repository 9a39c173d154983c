/* Random tensors. */
#include "tensor/random.h"

#include "backends/kernels/math/element.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

neap_key neap_call_key(const neap_ctx *ctx) {
    return ctx ? ctx->frame->key : neap_make_key(0);
}

struct tensor *tensor_draw(struct tensor *out, struct random_args draw) {
    if (!out || out->count == 0)
        return out;
    draw.dtype = out->dtype;
    draw.count = out->count;
    draw.out = tensor_data(out);
    launch_random(out->ctx, &draw);
    return out;
}

static struct tensor *draw_for_batch(struct tensor *out, struct random_args draw) {
    if (!out || (draw.distribution != DISTRIBUTION_INTEGERS && !require_float(out)))
        return NULL;
    /* What a program draws outside any layer or loss, such as its data, is alike on every rank. */
    const struct frame *frame = out->ctx->frame;
    draw.first = frame == &out->ctx->top_frame ? 0 : window_offset(frame->window, out->count);
    return tensor_draw(out, draw);
}

static neap_tensor floats(const char *op, neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                          enum distribution distribution, neap_key key) {
    struct call call = {.op = op, .ctx = ctx};
    struct random_args draw = {.distribution = distribution, .key = key, .scale = 1};
    return call_end(&call,
                    call_begin(&call) ? draw_for_batch(tensor_new(ctx, dtype, shape), draw) : NULL);
}

neap_tensor neap_random_uniform(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, neap_key key) {
    return floats("random_uniform", ctx, dtype, shape, DISTRIBUTION_UNIFORM, key);
}

neap_tensor neap_random_normal(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, neap_key key) {
    return floats("random_normal", ctx, dtype, shape, DISTRIBUTION_NORMAL, key);
}

static bool holds_range(neap_dtype dtype, int32_t low, int32_t high) {
    switch (dtype) {
    case NEAP_BOOL: return low >= 0 && high <= 2;
    case NEAP_U8: return low >= 0 && high <= UINT8_MAX + 1;
    case NEAP_F32: return low >= -(1 << 24) && high <= 1 << 24;
    default: return true;
    }
}

static struct tensor *integers(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, int32_t low,
                               int32_t high, neap_key key) {
    if (low >= high || !holds_range(dtype, low, high)) {
        fail_op(ctx, NEAP_ERROR_ARGUMENT,
                "got the range [%d, %d), which is empty or does not fit %s", low, high,
                neap_dtype_name(dtype));
        return NULL;
    }
    struct random_args draw = {.distribution = DISTRIBUTION_INTEGERS,
                               .key = key,
                               .offset = low,
                               .scale = (double)high - low};
    return draw_for_batch(tensor_new(ctx, dtype, shape), draw);
}

neap_tensor neap_random_integers(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, int32_t low,
                                 int32_t high, neap_key key) {
    struct call call = {.op = "random_integers", .ctx = ctx};
    return call_end(&call, call_begin(&call) ? integers(ctx, dtype, shape, low, high, key) : NULL);
}

/* The largest of logit - log(-log(u)) is a draw from the softmax (Gumbel). In f64 the uniforms can
 * sit in the middle of their steps, away from 0 and 1, so that the noise is always finite. */
static struct tensor *categorical(const struct tensor *logits, neap_key key) {
    if (!require_float(logits))
        return NULL;
    if (shape_last(logits->shape) < 1) {
        fail_op(logits->ctx, NEAP_ERROR_SHAPE,
                "wants [.., classes] with at least one class, got %s", SHAPE_TEXT(logits->shape));
        return NULL;
    }
    struct random_args draw = {
        .distribution = DISTRIBUTION_UNIFORM, .key = key, .offset = 0x1p-25, .scale = 1};
    struct tensor *noise = draw_for_batch(tensor_new(logits->ctx, NEAP_F64, logits->shape), draw);
    for (int round = 0; round < 2; round++) {
        tensor_evaluate(noise, (struct expression){.op = POINTWISE_log, .x = noise});
        tensor_evaluate(noise, (struct expression){.op = POINTWISE_neg, .x = noise});
    }
    tensor_add_into(noise, tensor_cast(logits, NEAP_F64));
    int last = logits->shape.rank - 1;
    return tensor_reshape(tensor_reduce(REDUCE_ARGMAX, noise, 1U << last),
                          shape_leading(logits->shape, last));
}

neap_tensor neap_random_categorical(neap_tensor logits, neap_key key) {
    struct call call = {.op = "random_categorical"};
    const struct tensor *x = call_operand(&call, logits);
    return call_end(&call, call_begin(&call) ? categorical(x, key) : NULL);
}

uint32_t dropout_threshold(double rate) {
    return (uint32_t)saturate(rate * 0x1p32, 0, UINT32_MAX);
}

double dropout_scale(double rate) {
    return rate < 1 ? 1 / (1 - rate) : 0;
}
