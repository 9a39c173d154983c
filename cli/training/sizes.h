/* Takes a model's sizes from a file of its weights. */
#ifndef NEAP_CLI_TRAINING_SIZES_H
#define NEAP_CLI_TRAINING_SIZES_H

#include "options/options.h"

/* Sets a field of `settings` to the file's size, unless the user gave the option another value.
 * `evidence` is where in the file the size shows. Returns the exit status. */
int adopt_size(struct settings *settings, int64_t *field, int64_t size, const char *path,
               const char *option, const char *evidence);

#endif
