/* The key-value cache, with which a transformer generates at the cost of one position per token.
 *
 *     neap_cache *cache = neap_cache_open(blocks);
 *     neap_tensor y = neap_cache_call(cache, prompt);    [batch, steps, width]
 *     y = neap_cache_call(cache, next);                  [batch, 1, width]
 *
 * Each call gives what the layer would give for these positions if it were called on all so far.
 * That holds if nothing in it mixes positions but causal self-attention and layers that use
 * neap_cache_append. A recurrent layer is refused unless its state is carried, and so is a 1D
 * convolution or pool unless neap_cache_append came first. Cross-attention reads its memory and
 * mask in the first call only. A dry run leaves the cache as it was, and a capture that uses it is
 * never replayed. */
#ifndef NEAP_CACHE_H
#define NEAP_CACHE_H

#include "layer.h"

NEAP_BEGIN_DECLARATIONS

typedef struct neap_cache neap_cache;

typedef struct neap_cache_options {
    size_t size;
    int64_t capacity; /* positions to make room for at first; the room doubles when it runs out */
} neap_cache_options;
#define NEAP_CACHE_OPTIONS(...) NEAP_OPTIONS_(neap_cache_options, __VA_ARGS__)
NEAP_API void neap_cache_defaults(neap_cache_options *options, size_t size);

/* neap_cache_open(layer, options...): an empty cache for the layer and all that it calls. The
 * context owns it, and its tensors count as activations. NULL on failure, which every call
 * takes. */
#define neap_cache_open(...) NEAP_CALL1_(neap_cache_open_with, NEAP_CACHE_OPTIONS, __VA_ARGS__, )
NEAP_API neap_cache *neap_cache_open_with(neap_layer *layer, const neap_cache_options *options);

/* Empties the cache and frees its tensors, also while an error sticks. It can then start on other
 * sequences. Clear it after the weights change. */
NEAP_API void neap_cache_clear(neap_cache *cache);

/* neap_call and neap_call_many on the next positions, without recording. The first input is
 * [batch, steps, ..], with the same batch each time. A call that fails adds nothing. */
NEAP_API neap_tensor neap_cache_call(neap_cache *cache, neap_tensor x);
NEAP_API neap_status neap_cache_call_many(neap_cache *cache, const neap_tensor *inputs,
                                          int input_count, neap_tensor *outputs, int output_count);

/* The positions so far. */
NEAP_API int64_t neap_cache_length(const neap_cache *cache);

/* For beam search: sequence i becomes what sequence rows[i] was. `rows` is a vector of integers,
 * whose length is the batch from now on. If it fails, the cache is left empty. */
NEAP_API neap_status neap_cache_reorder(neap_cache *cache, neap_tensor rows);

/* For your own layers, which can so be written once for cached and ordinary calls. */

/* The positions before those of the running call. That is 0 unless it is a cached one, or a chunk
 * of a long sequence in a callback that is declared .causal. */
NEAP_API int64_t neap_cache_position(const neap_ctx *ctx);

/* Joins x [batch, ..] along `axis` to what the running layer gave for the same slot in earlier
 * calls, and returns it all. A slot is any number. A chunk of a sequence is joined to the earlier
 * chunks likewise. Otherwise the result is x. */
NEAP_API neap_tensor neap_cache_append(neap_layer *self, int slot, neap_tensor x, int axis);

NEAP_END_DECLARATIONS
#endif
