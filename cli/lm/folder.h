/* What --save does with a pretrained model, whose weights go in a Hugging Face folder beside a
 * checkpoint. */
#ifndef NEAP_CLI_LM_FOLDER_H
#define NEAP_CLI_LM_FOLDER_H

#include "options/options.h"
#include "paths.h"

#include <neap.h>

/* A --save that ends in .safetensors, or is the file being resumed, gets a checkpoint alone. */
bool saves_as_folder(const struct settings *settings);

struct path checkpoint_in(const char *folder);

/* Whether saving would replace the weights of --init, which a checkpoint then cannot rely on. */
bool saves_over_init(const struct settings *settings);

/* check_training for the model of --init. Returns the exit status. */
int check_pretrained_training(neap_ctx *ctx, const neap_pretrained *folder,
                              const struct settings *settings);

#endif
