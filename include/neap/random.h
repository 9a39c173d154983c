/* Random numbers. Each is a pure function of a key and the element's index, never of the order of
 * draws, so that it is the same on replay, in chunks, and with any compiler or device. Two draws
 * with one key are equal: fold a number into the key to tell them apart. */
#ifndef NEAP_RANDOM_H
#define NEAP_RANDOM_H

#include "tensor.h"

NEAP_BEGIN_DECLARATIONS

typedef struct neap_key {
    uint64_t stream, step;
} neap_key;

NEAP_API neap_key neap_make_key(uint64_t seed);

/* An independent key for each `number`. */
NEAP_API neap_key neap_fold_key(neap_key key, uint64_t number);

/* The key of the running call: a function of the context's seed, the step, the layer's path, and
 * which call of that layer this is within the step. */
NEAP_API neap_key neap_call_key(const neap_ctx *ctx);

/* Floats, uniform in [0, 1) or standard normal, and integers in [low, high). In a chunk or a
 * micro-batch, the result is that part of the draw for the whole batch, which is the first axis. */
NEAP_API neap_tensor neap_random_uniform(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                                         neap_key key);
NEAP_API neap_tensor neap_random_normal(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                                        neap_key key);
NEAP_API neap_tensor neap_random_integers(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                                          int32_t low, int32_t high, neap_key key);

/* Draws from softmax(logits) over the last axis: [.., classes] gives int64 [..]. */
NEAP_API neap_tensor neap_random_categorical(neap_tensor logits, neap_key key);

NEAP_END_DECLARATIONS
#endif
