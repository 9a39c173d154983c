/* What --save and --trace may replace. Each function that returns an int returns the exit
 * status. */
#ifndef NEAP_CLI_TRAINING_OUTPUTS_H
#define NEAP_CLI_TRAINING_OUTPUTS_H

#include "options/options.h"

#include <neap.h>

/* Refuses a file that holds anything, unless it is the run being resumed or --overwrite is
 * given. */
int check_replaceable(const struct settings *settings, const char *option, const char *path);

/* Refuses an output that another run is going to write, and otherwise marks it as this one's. */
int claim_output(const struct settings *settings, const char *option, const char *path);

/* Then the link is replaced, since it may lead into a cache of downloads. */
bool saves_over_link_to_init(const struct settings *settings);

/* All that, for a --save that is one file. */
int check_save_file(neap_ctx *ctx, const struct settings *settings);

#endif
