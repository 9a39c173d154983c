/* A Hugging Face folder of GPT-2, and its config. */
#ifndef NEAP_MODELS_GPT2_GPT2_H
#define NEAP_MODELS_GPT2_GPT2_H

#include "models/lm/lm.h"

enum { MOST_COMPANIONS = 9 };

struct gpt2_folder {
    struct resource resource;
    neap_gpt2_folder shown; /* the part that users see */
    const char *path, *weights_path;
    const char *companions[MOST_COMPANIONS + 1];
    bool has_own_weights; /* the path is the folder's own file */

    struct json_t *config; /* all of the file, for saving */
    int64_t hidden;
    double norm_eps;
    neap_activation_function *activation;
    bool scales_by_width, scales_by_depth; /* attention's scores */
    bool is_tied;                          /* the output layer's weight is the table of tokens */
    bool was_untied;                       /* though the config says otherwise */
    bool has_only_head;                    /* of the two tied weights, in its file */
};

bool gpt2_read_config(neap_ctx *ctx, const char *path, struct gpt2_folder *folder);

/* The config of the model as neap saves it, with that depth. The context owns it. */
const char *gpt2_config_text(neap_ctx *ctx, const struct gpt2_folder *folder, int64_t depth);

/* The context owns the path. NULL on failure. */
const char *gpt2_path_in(neap_ctx *ctx, const char *folder, const char *name);

/* The context of a model that is GPT-2, or NULL with the error set. */
neap_ctx *gpt2_context(const neap_lm *lm);

#endif
