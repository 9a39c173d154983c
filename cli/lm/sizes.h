/* Settles a language model's sizes. Those not given come from its file, and those given must agree
 * with it. Each function that returns an int returns the exit status. */
#ifndef NEAP_CLI_LM_SIZES_H
#define NEAP_CLI_LM_SIZES_H

#include "options/options.h"

#include <neap.h>

/* `path` is a file of an lm's weights, or NULL. */
int lm_settle_sizes(neap_ctx *ctx, const char *path, struct settings *settings);

/* For the folder of --init. */
int pretrained_settle_sizes(const neap_pretrained *folder, struct settings *settings);

neap_lm_options lm_options(const struct settings *settings);

#endif
