/* Checks that saving GPT-2 will work, and will replace nothing that it should not. */
#include "lm/gpt2_folder.h"

#include "output/output.h"
#include "training/checks.h"
#include "training/outputs.h"
#include "training/team.h"

#include <string.h>
#include <unistd.h>

/* Without the weights' suffix, since some loaders take every such file in a folder for weights. */
#define CHECKPOINT_NAME "checkpoint.neap"

struct path gpt2_checkpoint_in(const char *folder) {
    return path_in(folder, CHECKPOINT_NAME);
}

bool gpt2_saves_folder(const struct settings *settings) {
    const char *path = settings->save, *suffix = strrchr(path, '.');
    bool is_stream = access(path, F_OK) == 0 && !is_regular_file(path);
    if (is_stream || is_same_file(path, settings->resume))
        return is_folder(path);
    return !suffix || strcmp(suffix, ".safetensors") != 0;
}

static int check_member(neap_ctx *ctx, const struct settings *settings, const char *name) {
    struct path path = path_in(settings->save, name);
    if (!is_link(path.text) && neap_check_save_path(ctx, path.text) != NEAP_OK)
        return failure("--save %s", neap_message(ctx));
    bool is_resumed = is_same_file(gpt2_checkpoint_in(settings->save).text, settings->resume);
    return is_resumed ? 0 : check_replaceable(settings, "save", path.text);
}

static int check_save(neap_ctx *ctx, const neap_gpt2_folder *folder,
                      const struct settings *settings) {
    static const char *const own[] = {CHECKPOINT_NAME, NEAP_GPT2_WEIGHTS, NEAP_GPT2_CONFIG};
    if (!gpt2_saves_folder(settings))
        return check_save_file(ctx, settings);
    struct path bare = without_last_slashes(settings->save);
    if (!is_folder(bare.text) && access(bare.text, F_OK) == 0)
        return failure("--save %s: is a file, and GPT-2 is saved as a folder", settings->save);
    if (!is_folder(bare.text) && neap_check_save_path(ctx, bare.text) != NEAP_OK)
        return failure("--save %s", neap_message(ctx));
    int status = claim_save(settings);
    for (int i = 0; status == 0 && is_folder(bare.text) && i < COUNT_OF(own); i++)
        status = check_member(ctx, settings, own[i]);
    for (const char *const *name = folder->companions; status == 0 && is_folder(bare.text) && *name;
         name++)
        if (!is_same_file(path_in(settings->init, *name).text, path_in(bare.text, *name).text))
            status = check_member(ctx, settings, *name);
    return status;
}

static bool is_part_of_init(const neap_gpt2_folder *folder, const char *init, const char *path) {
    for (const char *const *name = folder->companions; *name; name++)
        if (is_same_file(path, path_in(init, *name).text))
            return true;
    return is_same_file(path, path_in(init, NEAP_GPT2_WEIGHTS).text) ||
           is_same_file(path, path_in(init, NEAP_GPT2_CONFIG).text);
}

int gpt2_check_training(neap_ctx *ctx, const neap_gpt2_folder *folder,
                        const struct settings *settings) {
    if (check_options(settings) != 0)
        return STATUS_MISUSE;
    if (is_part_of_init(folder, settings->init, settings->trace))
        return misuse("--trace would overwrite %s, which is part of the --init", settings->trace);
    return settings->save && is_first_rank(settings) ? check_save(ctx, folder, settings) : 0;
}
