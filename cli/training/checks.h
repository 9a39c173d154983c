/* What is refused before any data is read or any model is built. Each function returns the exit
 * status. */
#ifndef NEAP_CLI_TRAINING_CHECKS_H
#define NEAP_CLI_TRAINING_CHECKS_H

#include "options/options.h"

#include <neap.h>

/* Refuses options that do not go together. */
int check_options(const struct settings *settings);

/* The same, and also a --save that cannot be written as a file. */
int check_training(neap_ctx *ctx, const struct settings *settings);

/* Refuses a --save or --trace that would overwrite this file of the data. */
int check_data_is_spared(const struct settings *settings, const char *path);

/* Refuses a model that needs more bytes than the device has. `advice` names what would help. */
int check_fit(neap_ctx *ctx, double bytes, const char *advice);

bool is_on_gpu(const neap_ctx *ctx);

#endif
