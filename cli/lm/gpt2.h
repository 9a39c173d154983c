/* GPT-2 as an lm: its layers, and the Hugging Face folders that it is read from and saved to. Each
 * function that returns an int returns the exit status. */
#ifndef NEAP_CLI_LM_GPT2_H
#define NEAP_CLI_LM_GPT2_H

#include "lm/gpt2_config.h"
#include "lm/lm.h"
#include "paths.h"
#include "training/fine_tuning.h"

#define GPT2_MODEL "gpt2" /* in a checkpoint's metadata */

#define GPT2_CONFIG "config.json"
#define GPT2_WEIGHTS "model.safetensors"

/* One block's attention. */
struct gpt2_heads {
    int64_t count;
    double scale;
};

struct gpt2 {
    const char *folder; /* NULL unless it is open */
    struct gpt2_config config;
    struct gpt2_heads *heads; /* for each block */
    bool has_only_head;       /* of the two tied weights, in its file */
    char weights_path[PATH_MAX];
    char config_fingerprint[24];
};

/* Reads the config, and settles the sizes in `settings` as lm_settle_sizes does. Close it also
 * after a failure. */
int gpt2_open(struct gpt2 *gpt2, const char *folder, struct settings *settings);
void gpt2_close(struct gpt2 *gpt2);

/* Whether that is its config, its weights or a file of its tokenizer. */
bool gpt2_reads_file(const struct gpt2 *gpt2, const char *path);

/* Builds the model at the context's root, with transformers' names and layouts. */
void gpt2_build(struct lm *lm, neap_ctx *ctx, const struct gpt2 *gpt2,
                const struct settings *settings);

/* How to load it. */
struct weights_file gpt2_weights(const struct gpt2 *gpt2, const struct lm *lm);

/* A --save that ends in .safetensors, or is the file being resumed, gets a checkpoint alone. */
bool gpt2_saves_folder(const struct settings *settings);
int gpt2_check_save(const struct gpt2 *gpt2, neap_ctx *ctx, const struct settings *settings);
struct path gpt2_checkpoint_in(const char *folder);

/* Makes the folder, with all that --resume needs beside the checkpoint. */
int gpt2_make_folder(const struct gpt2 *gpt2, neap_ctx *ctx, const char *folder);

/* Merges the model's adapters, and writes what transformers reads. */
int gpt2_export(const struct gpt2 *gpt2, neap_layer *root, const char *folder);

#endif
