/* Training part of a model: freezing by name, and low-rank adapters (LoRA). Do both before making
 * the optimizer, which then keeps neither gradients nor state for what is frozen.
 *
 * Patterns. A pattern matches a name, as neap_visit gives it, if it matches some run of its dotted
 * parts, with the shell's wildcards * ? and [..]. So "bias", "blocks.1", "blocks.[0-5].mlp" and
 * "*_proj" all match "blocks.1.mlp.c_proj.bias", and "blocks.1" does not match "blocks.10.weight".
 * Commas join alternatives. */
#ifndef NEAP_FINE_TUNING_H
#define NEAP_FINE_TUNING_H

#include "layer.h"

NEAP_BEGIN_DECLARATIONS

/* neap_freeze and neap_unfreeze for the parameters that match. Each returns how many do. An
 * alternative that matches none is an error, and nothing changes. */
NEAP_API int neap_freeze_matching(neap_layer *layer, const char *pattern);
NEAP_API int neap_unfreeze_matching(neap_layer *layer, const char *pattern);

/* The elements of the parameters at or below the layer that are not frozen. */
NEAP_API int64_t neap_trainable_count(const neap_layer *layer);

typedef struct neap_lora_options {
    size_t size;
    const char *targets; /* a pattern for the weights of the linear layers to adapt; NULL for all */
    double alpha;        /* scales the adapter by alpha / rank; 0 for the rank, or a file's */
    double dropout;      /* of the adapter's input */
    bool freeze;         /* every parameter at or below the layer that is no adapter's */
} neap_lora_options;
#define NEAP_LORA_OPTIONS(...) NEAP_OPTIONS_(neap_lora_options, .freeze = true, __VA_ARGS__)
NEAP_API void neap_lora_defaults(neap_lora_options *options, size_t size);

/* neap_add_lora(layer, rank, options...) has the linear layers at or below the layer add
 * alpha / rank * B A x to their results, and returns how many there are. Each gains the parameters
 * "lora_A.weight" [rank, in] and "lora_B.weight" [out, rank], and B starts at zero. It is an error
 * if there is none, or if one has an adapter already. On failure nothing changes. */
#define neap_add_lora(...) NEAP_CALL2_(neap_add_lora_with, NEAP_LORA_OPTIONS, __VA_ARGS__, )
NEAP_API int neap_add_lora_with(neap_layer *layer, int64_t rank, const neap_lora_options *options);

/* Adds each adapter at or below the layer to its weight, in place, and takes it out of the tree.
 * Returns how many there were. What is frozen stays so. It is an error if one of those weights is
 * also used elsewhere, as by a tied embedding. */
NEAP_API int neap_merge_lora(neap_layer *layer);

NEAP_END_DECLARATIONS
#endif
