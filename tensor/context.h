/* This folder's part of a context. */
#ifndef NEAP_TENSOR_CONTEXT_H
#define NEAP_TENSOR_CONTEXT_H

#include "runtime/context.h"
#include "tensor/handle.h"

struct tensor_context {
    neap_ctx base;
    struct handles handles;
    struct weight_cache *step_weights, *block_weights; /* each may be NULL */
    struct digest *digest; /* that the running function adds to, or NULL */
};

static inline struct tensor_context *tensor_context_of(const neap_ctx *ctx) {
    return (struct tensor_context *)ctx;
}

static inline struct handles *handles_of(const neap_ctx *ctx) {
    return &tensor_context_of(ctx)->handles;
}

static inline void note_read(const struct tensor *x) {
    if (!x)
        return;
    const neap_ctx *ctx = x->ctx;
    uint64_t first = x->buffer->first_read;
    if (first > ctx->clock || (first >= ctx->undone_from && first < ctx->undone_until))
        x->buffer->first_read = ctx->clock;
}

#endif
