/* The inside of a language model. GPT-2 fills it with layers of its own. */
#ifndef NEAP_MODELS_LM_LM_H
#define NEAP_MODELS_LM_LM_H

#include "models/model.h"

enum { BYTE_VALUES = 256, LM_METADATA_COUNT = 2 };

struct neap_lm {
    neap_layer *module, *tokens, *blocks, *norm;
    neap_tensor positions;
    neap_tensor head_weight, head_bias; /* no layer, since training fuses them with the loss */
    int64_t depth, context, vocabulary;
    neap_metadata metadata[LM_METADATA_COUNT]; /* what the weights' shapes do not tell */
    const struct gpt2_folder *folder;          /* NULL unless it is GPT-2 */
    neap_cache *cache;                         /* from its first sample on */
    struct model_text sample;
};

static inline neap_status lm_status(const neap_lm *lm) {
    return lm ? neap_error(lm->module->ctx) : NEAP_ERROR_ARGUMENT;
}

/* Adds tokens [batch, steps] to the model's cache, and gives the logits of the one after them,
 * [batch, 1, vocabulary]. */
neap_tensor lm_next_logits(const neap_lm *lm, neap_tensor tokens);

#endif
