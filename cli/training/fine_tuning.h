/* Starting from trained weights: loading them, and choosing which ones train. Each function that
 * returns an int returns the exit status. */
#ifndef NEAP_CLI_TRAINING_FINE_TUNING_H
#define NEAP_CLI_TRAINING_FINE_TUNING_H

#include "options/options.h"

#include <neap.h>

/* Refuses options that need another one. */
int check_fine_tuning(const struct settings *settings);

/* Whether some weights may keep the values that they were built with. */
bool loads_in_part(const struct settings *settings);

/* adopt_size for --depth, which may differ from the file's if blocks may be missing or extra. */
int adopt_depth(struct settings *settings, int64_t depth, const char *path, const char *evidence);

/* Loads --init, if it is given, and warns of each weight that is missing or left over. Under
 * --resume it loads only a checkpoint of step 0, which holds nothing but weights. `gpt2` is
 * the model if it is GPT-2, and otherwise NULL. */
int load_weights(neap_layer *root, neap_lm *gpt2, const struct settings *settings);

/* Applies --lora, --freeze and --unfreeze, in that order. */
int choose_trainable(neap_layer *root, const struct settings *settings);

#endif
