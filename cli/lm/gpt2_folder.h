/* What --save does with GPT-2, whose weights go in a Hugging Face folder beside a checkpoint. */
#ifndef NEAP_CLI_LM_GPT2_FOLDER_H
#define NEAP_CLI_LM_GPT2_FOLDER_H

#include "options/options.h"
#include "paths.h"

#include <neap.h>

#define GPT2_MODEL "gpt2" /* in a checkpoint's metadata */

/* A --save that ends in .safetensors, or is the file being resumed, gets a checkpoint alone. */
bool gpt2_saves_folder(const struct settings *settings);

struct path gpt2_checkpoint_in(const char *folder);

/* check_training for the folder of --init. Returns the exit status. */
int gpt2_check_training(neap_ctx *ctx, const neap_gpt2_folder *folder,
                        const struct settings *settings);

#endif
