/* What neap_choose and neap_decode both ask of the options for a draw. */
#ifndef NEAP_MODELS_DECODE_CHOOSE_H
#define NEAP_MODELS_DECODE_CHOOSE_H

#include "neap/decode.h"

/* Fails in the name of the running op. */
bool check_choice(neap_ctx *ctx, const neap_choose_options *options);

#endif
