/* Saves GPT-2 as a Hugging Face folder. A file of one may be a link into a cache of downloads, so a
 * link is replaced and never written through. */
#include "lm/gpt2.h"
#include "output/output.h"
#include "training/outputs.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Without the weights' suffix, since some loaders take every such file in a folder for weights. */
#define CHECKPOINT_NAME "checkpoint.neap"

/* What a saved folder takes from the first one, so that it can be used on text. */
static const char *const companions[] = {"tokenizer.json",
                                         "tokenizer_config.json",
                                         "vocab.json",
                                         "merges.txt",
                                         "added_tokens.json",
                                         "special_tokens_map.json",
                                         "generation_config.json",
                                         "chat_template.jinja",
                                         "chat_template.json"};

bool gpt2_reads_file(const struct gpt2 *gpt2, const char *path) {
    for (int i = 0; i < COUNT_OF(companions); i++)
        if (is_same_file(path, path_in(gpt2->folder, companions[i]).text))
            return true;
    return is_same_file(path, gpt2->weights_path) ||
           is_same_file(path, path_in(gpt2->folder, GPT2_CONFIG).text);
}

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

static bool must_copy(const struct gpt2 *gpt2, const char *folder, const char *name) {
    return folder_holds(gpt2->folder, name) &&
           !is_same_file(path_in(gpt2->folder, name).text, path_in(folder, name).text);
}

static int check_member(neap_ctx *ctx, const struct settings *settings, const char *name) {
    struct path path = path_in(settings->save, name);
    if (!is_link(path.text) && neap_check_save_path(ctx, path.text) != NEAP_OK)
        return failure("--save %s", neap_message(ctx));
    bool is_resumed = is_same_file(gpt2_checkpoint_in(settings->save).text, settings->resume);
    return is_resumed ? 0 : check_replaceable(settings, "save", path.text);
}

int gpt2_check_save(const struct gpt2 *gpt2, neap_ctx *ctx, const struct settings *settings) {
    static const char *const own[] = {CHECKPOINT_NAME, GPT2_WEIGHTS, GPT2_CONFIG};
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
    for (int i = 0; status == 0 && is_folder(bare.text) && i < COUNT_OF(companions); i++)
        if (must_copy(gpt2, bare.text, companions[i]))
            status = check_member(ctx, settings, companions[i]);
    return status;
}

static int copy_file(neap_ctx *ctx, const char *to, const char *from) {
    FILE *file = fopen(from, "rbe");
    struct stat status;
    char *bytes =
        file && fstat(fileno(file), &status) == 0 ? malloc((size_t)status.st_size + 1) : NULL;
    size_t count = bytes ? fread(bytes, 1, (size_t)status.st_size, file) : 0;
    int outcome =
        bytes && !ferror(file) ? 0 : failure("%s: cannot read: %s", from, strerror(errno));
    if (outcome == 0 && neap_save_bytes(ctx, to, bytes, count) != NEAP_OK)
        outcome = failure("%s", neap_message(ctx));
    free(bytes);
    if (file)
        (void)fclose(file);
    return outcome;
}

static int write_descriptions(const struct gpt2 *gpt2, neap_ctx *ctx, const char *folder) {
    for (int i = 0; i < COUNT_OF(companions); i++)
        if (must_copy(gpt2, folder, companions[i]) &&
            copy_file(ctx, path_in(folder, companions[i]).text,
                      path_in(gpt2->folder, companions[i]).text) != 0)
            return STATUS_FAILURE;
    char *text = gpt2_config_text(&gpt2->config); /* last, so that it vouches for the others */
    if (!text)
        return failure("the host has no memory");
    neap_save_bytes(ctx, path_in(folder, GPT2_CONFIG).text, text, strlen(text));
    free(text);
    return neap_error(ctx) ? failure("%s", neap_message(ctx)) : 0;
}

/* A config that is there describes the weights that are there, until gpt2_export replaces both. */
int gpt2_make_folder(const struct gpt2 *gpt2, neap_ctx *ctx, const char *folder) {
    enum { FOLDER_PERMISSIONS = 0777 };
    if (mkdir(folder, FOLDER_PERMISSIONS) != 0 && errno != EEXIST)
        return failure("%s: cannot make the folder: %s", folder, strerror(errno));
    return folder_holds(folder, GPT2_CONFIG) ? 0 : write_descriptions(gpt2, ctx, folder);
}

int gpt2_export(const struct gpt2 *gpt2, neap_layer *root, const char *folder) {
    neap_ctx *ctx = neap_layer_context(root);
    neap_merge_lora(root);
    if (neap_save(root, path_in(folder, GPT2_WEIGHTS).text, .replace_link = true) != NEAP_OK)
        return failure("%s", neap_message(ctx));
    return write_descriptions(gpt2, ctx, folder);
}
