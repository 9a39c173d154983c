/* Draws a token from logits on the host. */
#ifndef NEAP_MODELS_LM_DRAW_H
#define NEAP_MODELS_LM_DRAW_H

#include "io/text/bytes.h"
#include "models/model.h"

/* The `number`-th of a sample. It overwrites the logits, and works in `spare`. 0 on failure. */
int32_t draw_token(neap_ctx *ctx, float *logits, int64_t count, const neap_sample_options *options,
                   int64_t number, struct bytes *spare);

#endif
