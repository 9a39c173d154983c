/* GPT-2 as an lm: its layers, and the Hugging Face folders that it is read from and saved to. Each
 * function that returns an int returns the exit status. */
#ifndef NEAP_CLI_GPT2_H
#define NEAP_CLI_GPT2_H

#include "fine_tuning.h"
#include "gpt2_config.h"
#include "lm.h"

#include <limits.h>

/* One block's attention. */
struct gpt2_heads {
    int64_t count;
    double scale;
};

struct gpt2 {
    const char *folder; /* NULL unless it is open */
    struct gpt2_config config;
    struct gpt2_heads *heads; /* for each block */
    char weights_path[PATH_MAX];
};

/* False for NULL. */
bool is_folder(const char *path);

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
struct weights_file gpt2_weights(const struct gpt2 *gpt2);

/* A path that ends in .safetensors gets the weights alone, and any other a folder. */
int gpt2_check_save(neap_ctx *ctx, const char *path);
int gpt2_save(const struct gpt2 *gpt2, neap_layer *root, const char *path);

#endif
