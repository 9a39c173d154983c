/* Prints a sample as it comes, or as one line of JSON at its end. */
#ifndef NEAP_CLI_LM_PRINTING_H
#define NEAP_CLI_LM_PRINTING_H

#include "options/options.h"

#include <neap.h>

/* Continues the prompt, or answers the turns if there are any, which for JSON the prompt ends.
 * `answer`, unless NULL, gets what the model has added. Returns the exit status, and leaves any
 * error of the context's there. */
int print_sample(neap_ctx *ctx, neap_lm *lm, const struct settings *settings, const char *prompt,
                 const neap_turn *turns, int64_t turn_count, const char **answer);

int check_sampling(const struct settings *settings);

#endif
