/* The training loop that every model shares. A model's file checks the settings with
 * check_training, reads its data, and hands train a function that builds its workload. */
#ifndef NEAP_CLI_TRAIN_H
#define NEAP_CLI_TRAIN_H

#include "workload.h"

/* Whether both name one regular file. */
bool is_same_file(const char *path, const char *other_path);

/* Refuses options that do not go together. Returns the exit status. */
int check_options(const struct settings *settings);

/* The same, and also a --save that cannot be written as a file. */
int check_training(neap_ctx *ctx, const struct settings *settings);

/* Refuses a --save or --trace that would overwrite this file of the data. Returns the exit status.
 */
int check_save_spares(const struct settings *settings, const char *path);

/* Refuses a model that needs more bytes than the device has, and names the options that would help.
 * Returns the exit status. */
int check_fit(neap_ctx *ctx, double bytes, const char *advice);

/* Sets up, trains, evaluates, saves and reports; or under neap plan prints what that would need.
 * Returns the exit status. */
int train(neap_ctx *ctx, const struct settings *settings, workload_builder *build, void *data);

#endif
