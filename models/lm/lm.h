/* The inside of a language model. models/decoder/ fills it with layers of its own. */
#ifndef NEAP_MODELS_LM_LM_H
#define NEAP_MODELS_LM_LM_H

#include "models/model.h"

enum { BYTE_VALUES = 256 };

struct neap_lm {
    neap_layer *module, *tokens, *blocks, *norm;
    neap_tensor positions;              /* a learned table, or NEAP_NONE */
    neap_tensor head_weight, head_bias; /* no layer, since training fuses them with the loss */
    int64_t depth, context, vocabulary;
    double embedding_gain;
    int64_t padding_id;        /* whose embedding gets no gradient, as in PyTorch; or -1 */
    neap_metadata metadata[3]; /* what the weights' shapes do not tell */
    int metadata_count;

    const struct pretrained *base; /* or NULL */
    const char *base_path;         /* for checkpoints, or NULL */
    bool has_loaded_base;

    struct generator *generator; /* from its first sample on */
};

static inline neap_status lm_status(const neap_lm *lm) {
    return lm ? neap_error(lm->module->ctx) : NEAP_ERROR_ARGUMENT;
}

/* The loss of sequences that lie end to end in tokens [1, count], each token at its position. The
 * tokens at `places` predict the targets. */
neap_tensor lm_packed_loss(const neap_lm *lm, neap_tensor tokens, neap_tensor positions,
                           neap_tensor places, neap_tensor targets, neap_tensor *guesses);

/* A task with all that follows from the model. */
neap_task lm_task_for(const neap_lm *lm, void *user);

/* Adds tokens [batch, steps] to a cache of the blocks, and gives the logits of the one after them,
 * [batch, 1, vocabulary]. */
neap_tensor lm_next_logits(const neap_lm *lm, neap_cache *cache, neap_tensor tokens);

#endif
