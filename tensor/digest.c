/* Digests of the data that a function hands to ops. */
#include "tensor/digest.h"

#include "tensor/context.h"
#include "tensor/random.h"

/* Of a large array it takes an even sample, so that a step does not read its batch twice. */
enum { SAMPLED_WORDS = 1024 };

static struct digest *open_digest(const neap_ctx *ctx) {
    return tensor_context_of(ctx)->digest && tensor_context_of(ctx)->digest->frame == ctx->frame->id
               ? tensor_context_of(ctx)->digest
               : NULL;
}

void digest_bytes(const neap_ctx *ctx, const void *bytes, size_t count) {
    struct digest *digest = open_digest(ctx);
    uint64_t word;
    size_t stride = (count / sizeof word / SAMPLED_WORDS | 1) * sizeof word;
    for (size_t at = 0; digest && at < count; at += stride) {
        word = 0;
        memcpy(&word, (const char *)bytes + at,
               count - at < sizeof word ? count - at : sizeof word);
        digest->hash = hash_number(digest->hash, word);
    }
}

void digest_number(const neap_ctx *ctx, double number) {
    digest_bytes(ctx, &number, sizeof number);
}

void digest_operand(const struct tensor *x) {
    struct digest *digest = x ? open_digest(x->ctx) : NULL;
    if (digest && x->buffer->made_in < digest->frame)
        digest->hash =
            hash_number(hash_number(digest->hash, (uintptr_t)x->buffer), (uint64_t)x->offset);
}

void digest_excuse(const neap_ctx *ctx) {
    if (open_digest(ctx))
        tensor_context_of(ctx)->digest->may_differ = true;
}
