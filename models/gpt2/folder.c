/* Opens Hugging Face folders of GPT-2, and loads their weights. */
#include "models/gpt2/gpt2.h"

#include "runtime/options.h"

#include <jansson.h>
#include <string.h>
#include <unistd.h>

/* Older files hold each block's causal mask. */
#define MASKS "attn.bias,attn.masked_bias"

#define HEAD_NAME "lm_head.weight"

/* What a saved folder takes from the first one, so that it can be used on text. */
static const char *const companions[MOST_COMPANIONS] = {"tokenizer.json",
                                                        "tokenizer_config.json",
                                                        "vocab.json",
                                                        "merges.txt",
                                                        "added_tokens.json",
                                                        "special_tokens_map.json",
                                                        "generation_config.json",
                                                        "chat_template.jinja",
                                                        "chat_template.json"};

const char *gpt2_path_in(neap_ctx *ctx, const char *folder, const char *name) {
    size_t length = strlen(folder);
    return model_format(ctx, "%s%s%s", folder, length && folder[length - 1] == '/' ? "" : "/",
                        name);
}

static bool holds(neap_ctx *ctx, const struct gpt2_folder *folder, const char *name) {
    const char *path = gpt2_path_in(ctx, folder->path, name);
    return path && access(path, F_OK) == 0;
}

static const char *table_name(const neap_file *file) {
    static const char *const names[] = {"transformer.wte.weight", "wte.weight"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (neap_file_find(file, names[i], NULL))
            return names[i];
    return NULL;
}

/* A file that cannot be read is refused only if it is loaded, since a plan does not need it. So it
 * is looked at in a context of its own, which passes on no error but a lack of memory. */
static void close_aside(neap_ctx *ctx, neap_ctx *aside) {
    if (neap_error(aside) != NEAP_OK && neap_error(aside) != NEAP_ERROR_FILE)
        fail(ctx, neap_error(aside), "%s", neap_message(aside));
    neap_close(aside);
}

static bool has_own_head(neap_ctx *ctx, const char *path, const char *table) {
    neap_ctx *aside = neap_open(.device = "reference");
    bool differs =
        !neap_file_equal(neap_file_open(aside, path), table, HEAD_NAME) && !neap_error(aside);
    close_aside(ctx, aside);
    return differs;
}

/* As in transformers, the weights prevail over a config that says they are tied. */
static void settle_tying(neap_ctx *ctx, struct gpt2_folder *folder) {
    neap_ctx *aside = neap_open(.device = "reference", .dry = true); /* to read only the header */
    const neap_file *file = neap_file_open(aside, folder->weights_path);
    const char *table = table_name(file);
    bool has_head = neap_file_find(file, HEAD_NAME, NULL),
         is_checkpoint = neap_checkpoint_step(file) >= 0;
    close_aside(ctx, aside);
    folder->has_only_head = has_head && !table;
    if (has_head && table && (is_checkpoint || has_own_head(ctx, folder->weights_path, table))) {
        folder->is_tied = false;
        folder->was_untied = true;
    }
}

static void destroy_folder(struct resource *resource) {
    json_decref(CONTAINER_OF(resource, struct gpt2_folder, resource)->config);
}

const neap_gpt2_folder *neap_open_gpt2(neap_ctx *ctx, const char *path, const char *weights) {
    if (!path || !*path)
        fail(ctx, NEAP_ERROR_ARGUMENT, "a folder's path cannot be %s", path ? "empty" : "NULL");
    struct gpt2_folder *folder = model_allocate(ctx, sizeof *folder);
    if (!folder || !path)
        return NULL;
    context_own(ctx, &folder->resource, destroy_folder);
    folder->path = model_format(ctx, "%s", path);
    folder->weights_path =
        weights ? model_format(ctx, "%s", weights) : gpt2_path_in(ctx, path, NEAP_GPT2_WEIGHTS);
    folder->has_own_weights = !weights;
    const char *config_path = gpt2_path_in(ctx, path, NEAP_GPT2_CONFIG);
    if (!config_path || !gpt2_read_config(ctx, config_path, folder))
        return NULL;
    folder->shown.companions = folder->companions;
    for (int i = 0, count = 0; i < MOST_COMPANIONS; i++)
        if (holds(ctx, folder, companions[i]))
            folder->companions[count++] = companions[i];
    if (folder->is_tied)
        settle_tying(ctx, folder);
    return is_healthy(ctx) ? &folder->shown : NULL;
}

static bool check_weights_format(neap_ctx *ctx, const struct gpt2_folder *folder) {
    if (!folder->has_own_weights || holds(ctx, folder, NEAP_GPT2_WEIGHTS))
        return true;
    const char *other = holds(ctx, folder, NEAP_GPT2_WEIGHTS ".index.json") ? "several files"
                        : holds(ctx, folder, "pytorch_model.bin")           ? "pytorch_model.bin"
                                                                            : NULL;
    return !other || fail_at(ctx, folder->path, NEAP_ERROR_FILE,
                             "has its weights in %s, not in " NEAP_GPT2_WEIGHTS
                             ": load it in transformers, and call save_pretrained with a "
                             "max_shard_size above its size",
                             other);
}

neap_status neap_load_gpt2_with(neap_lm *lm, const neap_load_options *given) {
    neap_ctx *ctx = gpt2_context(lm);
    neap_load_options options = *NEAP_LOAD_OPTIONS();
    if (!ctx || !options_overlay(ctx, "neap_load_options", &options, given) ||
        !check_weights_format(ctx, lm->folder))
        return lm_status(lm);
    const struct gpt2_folder *folder = lm->folder;
    const char *tied = folder->has_only_head ? ",lm_head,wte" : folder->is_tied ? ",lm_head" : "";
    options.ignore = model_format(ctx, MASKS "%s,%s", tied, options.ignore ? options.ignore : "");
    if (!options.optional_prefix)
        options.optional_prefix = "transformer.";
    neap_load_with(lm->module, folder->weights_path, &options);
    if (folder->has_only_head)
        neap_load(lm->tokens, folder->weights_path, .optional_prefix = "lm_head.",
                  .allow_extra = true);
    return neap_error(ctx);
}
