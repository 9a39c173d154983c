/* Opens Hugging Face GPT-2 folders. */
#include "lm/gpt2.h"
#include "output/output.h"
#include "training/sizes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Older files hold each block's causal mask. */
#define MASKS "attn.bias,attn.masked_bias"

#define HEAD_NAME "lm_head.weight"

static int settle_sizes(struct gpt2_config *config, const char *path, struct settings *settings) {
    if (adopt_size(settings, &settings->width, config->width, path, "width", "n_embd") ||
        adopt_size(settings, &settings->heads, config->heads, path, "heads", "n_head") ||
        adopt_size(settings, &settings->vocabulary, config->vocabulary, path, "vocabulary",
                   "vocab_size") ||
        adopt_depth(settings, config->depth, path, "n_layer"))
        return STATUS_FAILURE;
    config->depth = settings->depth;
    if (!is_given(settings, &settings->context))
        settings->context = config->positions;
    if (settings->context > config->positions)
        return misuse("--context %" PRId64 " is more than the %" PRId64 " n_positions of %s",
                      settings->context, config->positions, path);
    return 0;
}

static int check_weights_format(const char *folder) {
    const char *other = folder_holds(folder, GPT2_WEIGHTS ".index.json") ? "several files"
                        : folder_holds(folder, "pytorch_model.bin")      ? "pytorch_model.bin"
                                                                         : NULL;
    if (!other || folder_holds(folder, GPT2_WEIGHTS))
        return 0;
    return failure("%s: has its weights in %s, not in " GPT2_WEIGHTS
                   ": load it in transformers, and "
                   "call save_pretrained with a max_shard_size above its size",
                   folder, other);
}

static const char *table_name(const neap_file *file) {
    static const char *const names[] = {"transformer.wte.weight", "wte.weight"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (neap_file_find(file, names[i], NULL))
            return names[i];
    return NULL;
}

/* A file that cannot be read is refused when it is loaded. */
static bool has_own_head(const char *path, const char *table) {
    neap_ctx *ctx = neap_open(.device = "reference");
    bool differs =
        !neap_file_equal(neap_file_open(ctx, path), table, HEAD_NAME) && !neap_error(ctx);
    neap_close(ctx);
    return differs;
}

/* As in transformers, the weights prevail over a config that says they are tied. */
static void settle_tying(struct gpt2 *gpt2, const struct settings *settings) {
    const char *path = settings->resume ? settings->resume : gpt2->weights_path;
    neap_ctx *ctx = neap_open(.device = "reference", .dry = true); /* to read only the header */
    const neap_file *file = neap_file_open(ctx, path);
    const char *table = table_name(file);
    bool has_head = neap_file_find(file, HEAD_NAME, NULL);
    neap_close(ctx);
    gpt2->has_only_head = has_head && !table;
    if (has_head && table && (settings->resume || has_own_head(path, table))) {
        gpt2->config.is_tied = false;
        gpt2->config.was_untied = true;
    }
}

/* Of the config as neap saves it, which is the same for a folder and for one saved from it. */
static bool take_fingerprint(struct gpt2 *gpt2) {
    char *text = gpt2_config_text(&gpt2->config);
    if (!text)
        return false;
    (void)snprintf(gpt2->config_fingerprint, sizeof gpt2->config_fingerprint, "%016" PRIx64,
                   neap_fingerprint(0, text, strlen(text)));
    free(text);
    return true;
}

int gpt2_open(struct gpt2 *gpt2, const char *folder, struct settings *settings) {
    *gpt2 = (struct gpt2){.folder = folder};
    struct gpt2_config *config = &gpt2->config;
    struct path path = path_in(folder, GPT2_CONFIG);
    int status = gpt2_read_config(path.text, config);
    if (status == 0)
        status = settle_sizes(config, path.text, settings);
    if (status == 0 && !settings->only_plans && !settings->resume)
        status = check_weights_format(folder);
    if (status != 0)
        return status;
    memcpy(gpt2->weights_path, path_in(folder, GPT2_WEIGHTS).text, PATH_MAX);
    if (config->is_tied)
        settle_tying(gpt2, settings);
    gpt2->heads = calloc((size_t)config->depth, sizeof *gpt2->heads);
    if (!gpt2->heads || !take_fingerprint(gpt2))
        return failure("%s: the host has no memory to open it", folder);
    double scale =
        config->scales_by_width ? sqrt((double)config->heads / (double)config->width) : 1;
    for (int64_t i = 0; i < config->depth; i++)
        gpt2->heads[i] = (struct gpt2_heads){
            config->heads, config->scales_by_depth ? scale / (double)(i + 1) : scale};
    return 0;
}

void gpt2_close(struct gpt2 *gpt2) {
    gpt2_free_config(&gpt2->config);
    free(gpt2->heads);
    *gpt2 = (struct gpt2){0};
}

struct weights_file gpt2_weights(const struct gpt2 *gpt2, const struct lm *lm) {
    struct weights_file file = {.path = gpt2->weights_path,
                                .ignore = gpt2->config.is_tied ? MASKS ",lm_head" : MASKS,
                                .optional_prefix = "transformer."};
    if (gpt2->has_only_head) {
        file.ignore = MASKS ",lm_head,wte";
        file.renamed = lm->tokens;
        file.renamed_prefix = "lm_head.";
    }
    return file;
}
