/* The lm model: a reversible transformer over tokens. gpt2.h fills its struct with other layers. */
#ifndef NEAP_CLI_LM_LM_H
#define NEAP_CLI_LM_LM_H

#include "options/options.h"

#include <neap.h>

enum { LM_METADATA_COUNT = 2 };

struct lm {
    neap_layer *tokens, *blocks, *norm;
    neap_tensor positions;
    neap_tensor head_weight, head_bias; /* no layer, since training fuses them with the loss */
    char heads[24];
    neap_metadata metadata[LM_METADATA_COUNT]; /* what the weights' shapes do not tell */
};

/* Settles the sizes in `settings`. Those not given come from the file, unless `path` is NULL, and
 * those given must agree with it. Returns the exit status. */
int lm_settle_sizes(neap_ctx *ctx, const char *path, struct settings *settings);

int64_t lm_vocabulary(const struct settings *settings);
double lm_parameter_count(const struct settings *settings);

/* Builds the model at the context's root. */
void lm_build(struct lm *lm, neap_ctx *ctx, const struct settings *settings);

/* The mean cross-entropy of predicting `targets` from `tokens`, both [batch, steps], without all
 * the logits in memory. `guesses`, unless NULL, gets the likeliest tokens. */
neap_tensor lm_loss(const struct lm *lm, neap_tensor tokens, neap_tensor targets,
                    neap_tensor *guesses);

/* Adds bytes [batch, steps] to a cache of lm->blocks, and gives the logits of the byte after them,
 * [batch, 1, 256]. */
neap_tensor lm_next_logits(const struct lm *lm, neap_cache *cache, neap_tensor bytes);

#endif
