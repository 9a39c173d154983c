/* The options of fine-tuning, for every model. */
#include "training/fine_tuning.h"

#include "output/output.h"
#include "paths.h"
#include "training/sizes.h"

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

static int load_init(const struct workload *workload, const struct settings *settings) {
    neap_ctx *ctx = workload->ctx;
    if (!settings->init || (settings->resumed.step > 0 && !settings->resumed.lacks_base) ||
        neap_error(ctx))
        return 0;
    const char *path = workload->pretrained ? workload->init_weights
                       : settings->resume   ? settings->resume
                                            : settings->init;
    /* A folder can be planned from its config, before its weights are downloaded. */
    if (settings->only_plans && access(path, F_OK) != 0)
        return 0;
    struct mismatches found = {path, settings, neap_is_dry(ctx), NULL};
    neap_load_options options;
    neap_load_defaults(&options, sizeof options);
    options.ignore = settings->ignore_weights;
    options.allow_missing = settings->allow_missing;
    options.allow_extra = settings->allow_extra;
    options.report = note_mismatch;
    options.user = &found;
    neap_status status = workload->pretrained
                             ? neap_load_pretrained_with(workload->pretrained, &options)
                             : neap_load_with(workload->task->model, path, &options);
    return explain(ctx, "", status == NEAP_ERROR_FILE && found.remedy ? found.remedy : "");
}

int load_weights(const struct workload *workload, const struct settings *settings) {
    int status = load_init(workload, settings);
    if (status != 0 || !settings->adapter)
        return status;
    neap_load_adapter(workload->pretrained, settings->adapter);
    return explain(workload->ctx, "--adapter ", "");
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
