/* Opens and saves Hugging Face GPT-2 folders. */
#include "lm/gpt2.h"
#include "output/output.h"
#include "training/sizes.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CONFIG_NAME "config.json"
#define WEIGHTS_SUFFIX ".safetensors"
#define WEIGHTS_NAME "model" WEIGHTS_SUFFIX

/* Without that suffix, since some loaders take every such file in a folder for weights. */
#define CHECKPOINT_NAME "checkpoint.neap"

/* Older files hold each block's causal mask. */
#define MASKS "attn.bias,attn.masked_bias"

/* What a saved folder takes from the first one, so that it can be used on text. */
static const char *const companions[] = {"tokenizer.json",
                                         "tokenizer_config.json",
                                         "vocab.json",
                                         "merges.txt",
                                         "added_tokens.json",
                                         "special_tokens_map.json",
                                         "generation_config.json"};

static bool holds(const char *folder, const char *name) {
    return access(path_in(folder, name).text, F_OK) == 0;
}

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
    const char *other = holds(folder, WEIGHTS_NAME ".index.json") ? "several files"
                        : holds(folder, "pytorch_model.bin")      ? "pytorch_model.bin"
                                                                  : NULL;
    if (!other || holds(folder, WEIGHTS_NAME))
        return 0;
    return failure("%s: has its weights in %s, not in " WEIGHTS_NAME
                   ": load it in transformers, and "
                   "call save_pretrained with a max_shard_size above its size",
                   folder, other);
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
    struct path path = path_in(folder, CONFIG_NAME);
    int status = gpt2_read_config(path.text, config);
    if (status == 0)
        status = settle_sizes(config, path.text, settings);
    if (status == 0 && !settings->only_plans && !settings->resume)
        status = check_weights_format(folder);
    if (status != 0)
        return status;
    memcpy(gpt2->weights_path, path_in(folder, WEIGHTS_NAME).text, PATH_MAX);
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

struct weights_file gpt2_weights(const struct gpt2 *gpt2) {
    return (struct weights_file){.path = gpt2->weights_path,
                                 .ignore = gpt2->config.is_tied ? MASKS ",lm_head" : MASKS,
                                 .optional_prefix = "transformer."};
}

bool gpt2_reads_file(const struct gpt2 *gpt2, const char *path) {
    for (int i = 0; i < COUNT_OF(companions); i++)
        if (is_same_file(path, path_in(gpt2->folder, companions[i]).text))
            return true;
    return is_same_file(path, gpt2->weights_path) ||
           is_same_file(path, path_in(gpt2->folder, CONFIG_NAME).text);
}

bool gpt2_names_folder(const char *path) {
    const char *suffix = strrchr(path, '.');
    return !suffix || strcmp(suffix, WEIGHTS_SUFFIX) != 0 || is_folder(path);
}

int gpt2_check_save(neap_ctx *ctx, const char *path) {
    char *bare = strdup(path); /* without slashes at its end, so that it can name a file */
    if (!bare)
        return failure("the host has no memory");
    for (size_t length = strlen(bare); length > 1 && bare[length - 1] == '/'; length--)
        bare[length - 1] = '\0';
    bool is_taken = !is_folder(bare) && gpt2_names_folder(path) && access(bare, F_OK) == 0;
    if (is_folder(bare)) {
        neap_check_save_path(ctx, path_in(bare, WEIGHTS_NAME).text);
        neap_check_save_path(ctx, path_in(bare, CHECKPOINT_NAME).text);
    } else {
        neap_check_save_path(ctx, bare);
    }
    free(bare);
    if (is_taken)
        return failure("--save %s: is a file, and GPT-2 is saved as a folder", path);
    return neap_error(ctx) ? failure("--save %s", neap_message(ctx)) : 0;
}

static bool copy_stream(FILE *to, FILE *from) {
    char buffer[BUFSIZ];
    while (!feof(from) && !ferror(from) && !ferror(to))
        (void)fwrite(buffer, 1, fread(buffer, 1, sizeof buffer, from), to);
    return !ferror(from) && !ferror(to) && fflush(to) == 0 && fsync(fileno(to)) == 0;
}

/* Closes `from`, which is NULL if it could not be opened. As with the weights, a file that is
 * already there is replaced only by a whole one. */
static int write_file(const char *folder, const char *name, FILE *from) {
    char partial_name[NAME_MAX];
    (void)snprintf(partial_name, sizeof partial_name, ".neap-%s.partial", name);
    struct path path = path_in(folder, name), partial = path_in(folder, partial_name);
    FILE *to = from ? fopen(partial.text, "wbe") : NULL;
    bool is_written = to && copy_stream(to, from);
    is_written = to && fclose(to) == 0 && is_written && rename(partial.text, path.text) == 0;
    int status = is_written ? 0 : failure("%s: cannot write: %s", path.text, strerror(errno));
    if (to && !is_written)
        unlink(partial.text);
    if (from)
        (void)fclose(from);
    return status;
}

static int write_descriptions(const struct gpt2 *gpt2, const char *folder) {
    int status = 0;
    for (int i = 0; i < COUNT_OF(companions) && status == 0; i++)
        if (holds(gpt2->folder, companions[i]))
            status = write_file(folder, companions[i],
                                fopen(path_in(gpt2->folder, companions[i]).text, "rbe"));
    if (status != 0)
        return status;
    char *text = gpt2_config_text(&gpt2->config); /* last, so that it vouches for the others */
    status = write_file(folder, CONFIG_NAME, text ? fmemopen(text, strlen(text), "r") : NULL);
    free(text);
    return status;
}

struct path gpt2_checkpoint_in(const char *folder) {
    return path_in(folder, CHECKPOINT_NAME);
}

int gpt2_make_folder(const struct gpt2 *gpt2, const char *folder) {
    enum { FOLDER_PERMISSIONS = 0777 };
    if (mkdir(folder, FOLDER_PERMISSIONS) != 0 && errno != EEXIST)
        return failure("%s: cannot make the folder: %s", folder, strerror(errno));
    return holds(folder, CONFIG_NAME) ? 0 : write_descriptions(gpt2, folder);
}

int gpt2_export(const struct gpt2 *gpt2, neap_layer *root, const char *folder) {
    neap_merge_lora(root);
    if (neap_save(root, path_in(folder, WEIGHTS_NAME).text) != NEAP_OK)
        return failure("%s", neap_message(neap_layer_context(root)));
    return write_descriptions(gpt2, folder);
}
