/* Checks that saving a pretrained model will work, and will replace nothing that it should not. */
#include "lm/folder.h"

#include "output/output.h"
#include "training/checks.h"
#include "training/outputs.h"
#include "training/team.h"

#include <string.h>
#include <unistd.h>

/* Without the weights' suffix, since some loaders take every such file in a folder for weights. */
#define CHECKPOINT_NAME "checkpoint.neap"

struct path checkpoint_in(const char *folder) {
    return path_in(folder, CHECKPOINT_NAME);
}

bool saves_as_folder(const struct settings *settings) {
    const char *path = settings->save, *suffix = strrchr(path, '.');
    bool is_stream = access(path, F_OK) == 0 && !is_regular_file(path);
    if (is_stream || is_same_file(path, settings->resume))
        return is_folder(path);
    return !suffix || strcmp(suffix, ".safetensors") != 0;
}

bool saves_over_init(const struct settings *settings) {
    return is_same_place(settings->init, settings->save);
}

static int check_member(neap_ctx *ctx, const struct settings *settings, const char *name) {
    struct path path = path_in(settings->save, name);
    if (!is_link(path.text) && neap_check_save_path(ctx, path.text) != NEAP_OK)
        return failure("--save %s", neap_message(ctx));
    bool is_resumed = is_same_file(checkpoint_in(settings->save).text, settings->resume);
    return is_resumed ? 0 : check_replaceable(settings, "save", path.text);
}

static int check_save(neap_ctx *ctx, const neap_pretrained *folder,
                      const struct settings *settings) {
    static const char *const own[] = {CHECKPOINT_NAME, NEAP_WEIGHTS_NAME, NEAP_CONFIG_NAME};
    if (!saves_as_folder(settings))
        return check_save_file(ctx, settings);
    struct path bare = without_last_slashes(settings->save);
    if (!is_folder(bare.text) && access(bare.text, F_OK) == 0)
        return failure("--save %s: is a file, and a pretrained model is saved as a folder",
                       settings->save);
    if (!is_folder(bare.text) && neap_check_save_path(ctx, bare.text) != NEAP_OK)
        return failure("--save %s", neap_message(ctx));
    int status = claim_output(settings, "save", settings->save);
    for (int i = 0; status == 0 && is_folder(bare.text) && i < COUNT_OF(own); i++)
        status = check_member(ctx, settings, own[i]);
    if (status == 0 && (settings->lora || settings->adapter) &&
        is_folder(path_in(bare.text, NEAP_ADAPTER_NAME).text))
        status = check_member(ctx, settings, NEAP_ADAPTER_NAME "/" NEAP_ADAPTER_WEIGHTS_NAME);
    for (const char *const *name = folder->companions; status == 0 && is_folder(bare.text) && *name;
         name++)
        if (!is_same_file(path_in(settings->init, *name).text, path_in(bare.text, *name).text))
            status = check_member(ctx, settings, *name);
    return status;
}

static bool is_part_of_init(const neap_pretrained *folder, const char *init, const char *path) {
    for (const char *const *name = folder->companions; *name; name++)
        if (is_same_file(path, path_in(init, *name).text))
            return true;
    return is_same_file(path, folder->weights) ||
           is_same_file(path, path_in(init, NEAP_CONFIG_NAME).text);
}

int check_pretrained_training(neap_ctx *ctx, const neap_pretrained *folder,
                              const struct settings *settings) {
    if (check_options(settings) != 0)
        return STATUS_MISUSE;
    if (is_part_of_init(folder, settings->init, settings->trace))
        return misuse("--trace would overwrite %s, which is part of the --init", settings->trace);
    return settings->save && is_first_rank(settings) ? check_save(ctx, folder, settings) : 0;
}
