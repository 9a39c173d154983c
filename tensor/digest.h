/* A digest of the data that one function hands to ops: the host's numbers, and the tensors that it
 * picks from those made before it. Two calls with unlike digests did not compute the same thing. */
#ifndef NEAP_TENSOR_DIGEST_H
#define NEAP_TENSOR_DIGEST_H

#include "tensor/tensor.h"

struct digest {
    uint64_t frame; /* the function's own; the layers that it calls are left out */
    uint64_t hash;
    bool may_differ; /* the function could tell its calls apart */
};

/* Each does nothing unless the context has a digest, and is in its frame. */
void digest_number(const neap_ctx *ctx, double number);
void digest_bytes(const neap_ctx *ctx, const void *bytes, size_t count);
void digest_operand(const struct tensor *x);

/* For a function that asks which of its calls this is. */
void digest_excuse(const neap_ctx *ctx);

#endif
