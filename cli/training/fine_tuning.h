/* Starting from trained weights: loading them, and choosing which ones train. Each function that
 * returns an int returns the exit status. */
#ifndef NEAP_CLI_TRAINING_FINE_TUNING_H
#define NEAP_CLI_TRAINING_FINE_TUNING_H

#include "training/workload.h"

#include <neap.h>

/* Refuses options that need another one. */
int check_fine_tuning(const struct settings *settings);

/* Whether some weights may keep the values that they were built with. */
bool loads_in_part(const struct settings *settings);

/* adopt_size for --depth, which may differ from the file's if blocks may be missing or extra. */
int adopt_depth(struct settings *settings, int64_t depth, const char *path, const char *evidence);

/* Loads --init and --adapter, if they are given, and warns of each weight that is missing or left
 * over. Under --resume it loads only what the checkpoint will not: its base, or the weights alone
 * that it has at step 0. */
int load_weights(const struct workload *workload, const struct settings *settings);

/* Applies --lora, --freeze and --unfreeze, in that order. */
int choose_trainable(neap_layer *root, const struct settings *settings);

#endif
