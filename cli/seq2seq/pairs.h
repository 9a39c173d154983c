/* Reads files of sentence pairs, as the options lay them out. */
#ifndef NEAP_CLI_SEQ2SEQ_PAIRS_H
#define NEAP_CLI_SEQ2SEQ_PAIRS_H

#include "command.h"

/* At most `most` of them, which it adds to the fingerprint. Returns the exit status. */
int read_pairs(neap_ctx *ctx, const char *path, int64_t most, struct settings *settings,
               const neap_pairs **pairs);

/* For pairs that a model is only scored on, and that may have characters which it lacks. */
void warn_of_unknown(neap_ctx *ctx, const char *path, const neap_pairs *pairs,
                     const neap_seq2seq_options *sizes);

#endif
