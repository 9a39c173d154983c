/* Between the command's options and a translator's. */
#ifndef NEAP_CLI_SEQ2SEQ_SIZES_H
#define NEAP_CLI_SEQ2SEQ_SIZES_H

#include "options/options.h"

#include <neap.h>

/* Fills in `options` from the settings, and from a file of weights unless `path` is NULL. Sizes
 * that were not given come from the file, and those given must agree. Returns the exit status. */
int seq2seq_settle_sizes(neap_ctx *ctx, const char *path, struct settings *settings,
                         neap_seq2seq_options *options);

/* Builds and loads --model, which must record its symbols. Returns the exit status. */
int load_translator(neap_ctx *ctx, struct settings *settings, neap_seq2seq_options *sizes,
                    neap_seq2seq **model);

#endif
