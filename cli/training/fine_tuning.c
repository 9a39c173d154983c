/* The options of fine-tuning, for every model. */
#include "training/fine_tuning.h"

#include "output/output.h"
#include "training/sizes.h"

#include <stdlib.h>
#include <unistd.h>

int check_fine_tuning(const struct settings *settings) {
    if (!settings->init && (loads_in_part(settings) || settings->allow_extra))
        return misuse("--allow-missing, --allow-extra and --ignore-weights are for --init");
    if (!settings->lora && (settings->lora_targets || is_given(settings, &settings->lora_alpha) ||
                            settings->lora_dropout > 0))
        return misuse("--lora-targets, --lora-alpha and --lora-dropout need --lora RANK");
    if (is_given(settings, &settings->lora_alpha) && settings->lora_alpha == 0)
        return misuse("--lora-alpha 0 would switch the adapters off");
    return 0;
}

bool loads_in_part(const struct settings *settings) {
    return settings->allow_missing || settings->ignore_weights;
}

int adopt_depth(struct settings *settings, int64_t depth, const char *path, const char *evidence) {
    bool may_differ = settings->depth > depth ? settings->allow_missing : settings->allow_extra;
    if ((may_differ || settings->resume) && is_given(settings, &settings->depth))
        return 0;
    return adopt_size(settings, &settings->depth, depth, path, "depth", evidence);
}

/* Says what the context's error is, between `before` and `after`. A lack of memory is left for the
 * caller, who may be trying sizes in a dry run. */
static int explain(const neap_ctx *ctx, const char *before, const char *after) {
    if (neap_error(ctx) == NEAP_OK || neap_error(ctx) == NEAP_ERROR_MEMORY)
        return 0;
    failure("%s%s%s", before, neap_message(ctx), after);
    return neap_error(ctx) == NEAP_ERROR_ARGUMENT ? STATUS_MISUSE : STATUS_FAILURE;
}

struct mismatches {
    const char *path;
    const struct settings *settings;
    bool is_quiet;
    const char *remedy; /* for the first one that is not allowed */
};

static void note_mismatch(const char *name, neap_mismatch mismatch, void *user) {
    struct mismatches *found = user;
    bool is_missing = mismatch == NEAP_MISSING;
    bool is_allowed = is_missing ? found->settings->allow_missing : found->settings->allow_extra;
    if (is_allowed && !found->is_quiet)
        warning("%s: %s %s, which %s", found->path, is_missing ? "lacks" : "holds", name,
                is_missing ? "starts afresh" : "is left over");
    if (!is_allowed && !found->remedy)
        found->remedy = is_missing ? "; --allow-missing names each one, and starts it afresh"
                                   : "; --allow-extra names each one, and goes on without it";
}

int load_weights(neap_layer *root, struct weights_file file, const struct settings *settings) {
    neap_ctx *ctx = neap_layer_context(root);
    file.path = settings->resume ? settings->resume : file.path;
    /* A folder can be planned from its config, before its weights are downloaded. */
    bool is_needless = settings->only_plans && file.path && access(file.path, F_OK) != 0;
    if (!settings->init || is_needless || settings->resumed.step > 0 || neap_error(ctx))
        return 0;
    char *ignore = NULL;
    if (asprintf(&ignore, "%s,%s", file.ignore ? file.ignore : "",
                 settings->ignore_weights ? settings->ignore_weights : "") < 0)
        return failure("the host has no memory");
    struct mismatches found = {file.path ? file.path : settings->init, settings, neap_is_dry(ctx),
                               NULL};
    neap_status status =
        neap_load(root, found.path, .ignore = ignore, .optional_prefix = file.optional_prefix,
                  .allow_missing = settings->allow_missing, .allow_extra = settings->allow_extra,
                  .report = note_mismatch, .user = &found);
    free(ignore);
    if (file.renamed)
        neap_load(file.renamed, found.path, .optional_prefix = file.renamed_prefix,
                  .allow_extra = true);
    return explain(ctx, "", status == NEAP_ERROR_FILE && found.remedy ? found.remedy : "");
}

int choose_trainable(neap_layer *root, const struct settings *settings) {
    neap_ctx *ctx = neap_layer_context(root);
    if (neap_error(ctx))
        return 0;
    if (settings->lora &&
        !neap_add_lora(root, settings->lora, .targets = settings->lora_targets,
                       .alpha = settings->lora_alpha, .dropout = settings->lora_dropout))
        return explain(ctx, settings->lora_targets ? "--lora-targets: " : "--lora: ", "");
    if (settings->freeze && !neap_freeze_matching(root, settings->freeze))
        return explain(ctx, "--freeze: ", "");
    if (settings->unfreeze && !neap_unfreeze_matching(root, settings->unfreeze))
        return explain(ctx, "--unfreeze: ", "");
    if (settings->freeze && neap_trainable_count(root) == 0)
        return misuse("--freeze '%s' leaves nothing to train", settings->freeze);
    return 0;
}
