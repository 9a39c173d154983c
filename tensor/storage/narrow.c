/* Makes narrow tensors, and keeps copies of weights. */
#include "tensor/storage/narrow.h"

#include "runtime/launch.h"
#include "tensor/compute.h"
#include "tensor/context.h"
#include "tensor/storage/formats.h"
#include "tensor/view.h"

#include <stdlib.h>

bool multiplies_narrow(const neap_ctx *ctx, neap_dtype dtype) {
    return ctx->device->keeps_bf16 && dtype == NEAP_F32 &&
           ctx->frame->precision == NEAP_PRECISION_BF16;
}

bool gives_narrow(const neap_ctx *ctx, neap_dtype dtype) {
    return ctx->frame->is_in_block && multiplies_narrow(ctx, dtype);
}

static struct tensor *new_narrow(neap_ctx *ctx, neap_shape shape, neap_memory_kind kind) {
    struct tensor *x = tensor_new_encoded(ctx, shape, NEAP_FORMAT_BF16, kind);
    if (x)
        x->buffer->is_narrow = true;
    return x;
}

struct tensor *tensor_new_stored(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                                 bool is_narrow) {
    return is_narrow ? new_narrow(ctx, shape, NEAP_MEMORY_ACTIVATIONS)
                     : tensor_new(ctx, dtype, shape);
}

static struct tensor *narrow_like(const struct tensor *x) {
    return tensor_new_stored(x->ctx, NEAP_F32, x->shape, true);
}

struct tensor *tensor_packed(const struct tensor *x) {
    if (!is_narrow(x))
        return tensor_dense(x);
    return tensor_is_dense(x) ? tensor_view(x) : tensor_copy_into(narrow_like(x), x);
}

const struct tensor *read_if_narrow(const struct tensor *x) {
    return is_narrow(x) ? tensor_share_origin(tensor_copy(x), x) : x;
}

/* Anything but a whole parameter may be another tensor in each chunk. */
static struct weight_cache *cache_for(const struct tensor *weight) {
    if (!weight || buffer_kind(weight->buffer) != NEAP_MEMORY_WEIGHTS || weight->offset != 0 ||
        !tensor_is_dense(weight))
        return NULL;
    const struct tensor_context *context = tensor_context_of(weight->ctx);
    return context->step_weights && !is_encoded(weight) ? context->step_weights
                                                        : context->block_weights;
}

/* What a step's cache will keep counts with the weights, since it grows as they do. */
static struct tensor *new_copy(const struct tensor *x) {
    const struct weight_cache *cache = cache_for(x);
    return new_narrow(x->ctx, x->shape,
                      cache && cache == tensor_context_of(x->ctx)->step_weights
                          ? NEAP_MEMORY_WEIGHTS
                          : NEAP_MEMORY_ACTIVATIONS);
}

void tensors_narrow(const struct tensor **tensors, int count) {
    struct round_args args = {0};
    neap_ctx *ctx = NULL;
    for (int i = 0; i < count; i++) {
        const struct tensor *x = tensors[i];
        if (!x || is_narrow(x)) {
            tensors[i] = tensor_packed(x);
        } else if (is_encoded(x) || !tensor_is_dense(x) || x->count == 0) {
            tensors[i] = tensor_copy_into(narrow_like(x), x);
        } else {
            ctx = x->ctx;
            tensors[i] = new_copy(x);
            args.arrays[i] =
                (struct rounded_array){x->count, tensor_data(x), tensor_data(tensors[i])};
        }
    }
    if (ctx)
        launch_round(ctx, &args);
}

const struct tensor *tensor_narrow(const struct tensor *x) {
    tensors_narrow(&x, 1);
    return x;
}

struct prepared_weight {
    struct tensor *weight, *copy;
    uint64_t version;
};

void weight_cache_open_for_step(neap_ctx *ctx, struct weight_cache *cache) {
    if (ctx->device->keeps_bf16 && !pager_is_streaming(ctx) && !ctx->pager.paging.is_frugal &&
        !tensor_context_of(ctx)->step_weights)
        tensor_context_of(ctx)->step_weights = cache;
}

/* A CPU decodes and rounds as it packs, in its caches. */
void weight_cache_open_for_block(neap_ctx *ctx, struct weight_cache *cache) {
    if (ctx->device->queued && !tensor_context_of(ctx)->block_weights)
        tensor_context_of(ctx)->block_weights = cache;
}

void weight_cache_close(neap_ctx *ctx, struct weight_cache *cache) {
    struct tensor_context *context = tensor_context_of(ctx);
    context->step_weights = context->step_weights == cache ? NULL : context->step_weights;
    context->block_weights = context->block_weights == cache ? NULL : context->block_weights;
    for (size_t i = 0; i < cache->count; i++) {
        tensor_release(cache->list[i].weight);
        tensor_release(cache->list[i].copy);
    }
    free(cache->list);
}

void weight_remember(const struct tensor *weight, const struct tensor *copy) {
    struct weight_cache *cache = cache_for(weight);
    if (!cache || !copy || copy->buffer == weight->buffer || !is_healthy(weight->ctx))
        return;
    struct prepared_weight *list = host_grow(weight->ctx, cache->list, cache->count, sizeof *list);
    if (!list)
        return;
    cache->list = list;
    weight->buffer->copy_number = (uint32_t)cache->count;
    list[cache->count++] =
        (struct prepared_weight){tensor_hold(weight), tensor_hold(copy), weight->buffer->version};
}

const struct tensor *weight_recall(const struct tensor *weight) {
    const struct weight_cache *cache = cache_for(weight);
    if (!cache || !is_healthy(weight->ctx))
        return weight;
    bool in_bf16 = multiplies_narrow(weight->ctx, weight->dtype);
    const struct prepared_weight *known = weight->buffer->copy_number < cache->count
                                              ? &cache->list[weight->buffer->copy_number]
                                              : NULL;
    if (known && known->weight->buffer == weight->buffer &&
        known->version == weight->buffer->version &&
        shape_equal(known->weight->shape, weight->shape) && is_narrow(known->copy) == in_bf16)
        return known->copy;
    if (!is_in_whole_blocks(weight) || (in_bf16 && weight->buffer->format == NEAP_FORMAT_BF16))
        return weight;
    struct tensor *copy = tensor_new_stored(weight->ctx, NEAP_F32, weight->shape, in_bf16);
    tensor_decode_into(copy, weight);
    weight_remember(weight, copy);
    return copy;
}
