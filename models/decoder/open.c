/* Opens a pretrained model's folder or GGUF file, and loads its weights. */
#include "models/decoder/decoder.h"

#include "backends/kernels/math/formats.h"
#include "data/tokenizer/files.h"
#include "io/gguf/gguf.h"
#include "io/safetensors/base.h"
#include "runtime/options.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

DEFINE_OPTIONS(pretrained, NEAP_PRETRAINED_OPTIONS)

/* Older files hold each block's causal mask or frequencies, and GGUF's the factors of those. */
#define NO_WEIGHTS "attn.bias,attn.masked_bias,rotary_emb.inv_freq,rope_freqs,rope_factors_*"

#define INDEX_NAME NEAP_WEIGHTS_NAME ".index.json"
#define UNMERGED_PREFIX OWN_KEY_PREFIX "unmerged."

bool read_options_of_pretrained(neap_ctx *ctx, const neap_pretrained_options *given,
                                neap_pretrained_options *options) {
    return is_healthy(ctx) && read_pretrained_options(ctx, given, options);
}

static bool holds(const struct pretrained *base, const char *name) {
    return !base->is_gguf && path_exists(path_within(base->path, name).text);
}

/* What a saved folder takes from the first one, so that it can be used on text. */
static void list_companions(struct pretrained *base) {
    enum { WRITTEN_FOR_GGUF = 3 };
    static const char *const names[] = {
        TOKENIZER_NAME,       TOKENIZER_CONFIG_NAME,    GENERATION_CONFIG_NAME, TEMPLATE_NAME,
        "chat_template.json", "tokenizer.model",        "vocab.json",           "merges.txt",
        "added_tokens.json",  "special_tokens_map.json"};
    _Static_assert(COUNT_OF(names) <= MOST_COMPANIONS, "the list needs more room");
    base->shown.companions = base->companions;
    for (int i = 0, count = 0; i < COUNT_OF(names); i++)
        if (holds(base, names[i]) || (base->has_tokenizer && i < WRITTEN_FOR_GGUF) ||
            (base->chat_template && strcmp(names[i], TEMPLATE_NAME) == 0))
            base->companions[count++] = names[i];
}

/* A file may lack the prefix of the model's body. */
static const struct entry *find_entry(const struct pretrained *base, const struct reader *file,
                                      const char *name) {
    const char *body = base->shape.family->names->body;
    const struct entry *entry = reader_find(file, name);
    bool has_prefix = strncmp(name, body, strlen(body)) == 0 && name[strlen(body)] == '.';
    return entry || !has_prefix ? entry : reader_find(file, name + strlen(body) + 1);
}

static struct file_path table_name(const struct pretrained *base) {
    const struct part_names *names = base->shape.family->names;
    struct file_path name;
    (void)snprintf(name.text, sizeof name.text, "%s.%s.weight", names->body, names->tokens);
    return name;
}

/* A tied weight may be stored under either of its names. */
static bool name_entries(const struct pretrained *base, struct reader *file) {
    if (file->metadata && !rename_gguf_entries(file, &base->shape))
        return false;
    struct entry *head = (struct entry *)reader_find(file, HEAD_NAME);
    if (!head || !base->shape.is_tied || find_entry(base, file, table_name(base).text))
        return true;
    return reader_rename(file, head, table_name(base).text) && reader_sort(file);
}

/* As in transformers, the weights prevail over a config that says they are tied. */
static void settle_tying(struct pretrained *base) {
    struct reader *file = &base->weights;
    const struct entry *head = reader_find(file, HEAD_NAME);
    const struct entry *table = find_entry(base, file, table_name(base).text);
    base->was_untied = base->shape.is_tied && head && table &&
                       (!base->has_own_weights || !reader_compare(file, head, table));
    base->shape.is_tied &= !base->was_untied;
}

neap_format stored_format(const struct pretrained *base, const char *name) {
    struct file_path unmerged;
    (void)snprintf(unmerged.text, sizeof unmerged.text, UNMERGED_PREFIX "%s", name);
    const struct entry *entry = reader_find(&base->weights, unmerged.text);
    entry = entry ? entry : find_entry(base, &base->weights, name);
    if (entry || base->weights.header.entry_count > 0)
        return entry ? entry->type->format : NEAP_FORMAT_PLAIN;
    struct string dtype = /* for a plan without the weights */
        string_member(base->config, member_of(base->config, "dtype") ? "dtype" : "torch_dtype");
    return string_is(dtype, "bfloat16")  ? NEAP_FORMAT_BF16
           : string_is(dtype, "float16") ? NEAP_FORMAT_F16
                                         : NEAP_FORMAT_PLAIN;
}

static void read_config(struct pretrained *base) {
    struct file_path path = path_within(base->path, NEAP_CONFIG_NAME);
    struct document config = {base->ctx, base->is_gguf ? base->path : path.text, NULL};
    struct reader file = {.descriptor = -1};
    if (base->is_gguf && reader_open_header(&file, base->ctx, base->path))
        config.json = config_from_gguf(&file);
    else if (!base->is_gguf && !path_exists(config.path))
        FAIL_FILE(&config, "cannot open: %s; %s", strerror(errno),
                  holds(base, NEAP_ADAPTER_WEIGHTS_NAME)
                      ? "this folder is an adapter, which needs its base model"
                      : "a model's folder has " NEAP_CONFIG_NAME " and " NEAP_WEIGHTS_NAME);
    else if (!base->is_gguf)
        document_read(&config, MOST_CONFIG_BYTES);
    base->has_tokenizer = member_of(file.metadata, "tokenizer.ggml.tokens") != NULL;
    reader_close(&file);
    base->config = config.json;
    if (config.json)
        read_architecture(&config, &base->shape);
}

static void find_weights(struct pretrained *base, const char *checkpoint) {
    bool is_sharded = !holds(base, NEAP_WEIGHTS_NAME) && holds(base, INDEX_NAME);
    struct file_path own = path_within(base->path, is_sharded ? INDEX_NAME : NEAP_WEIGHTS_NAME);
    base->has_own_weights = !checkpoint;
    base->shown.weights = model_format(base->ctx, "%s",
                                       checkpoint      ? checkpoint
                                       : base->is_gguf ? base->path
                                                       : own.text);
    if (base->shown.weights && path_exists(base->shown.weights) &&
        reader_open_header(&base->weights, base->ctx, base->shown.weights) &&
        name_entries(base, &base->weights))
        settle_tying(base);
    struct header entries = base->weights.header; /* which are all that is kept */
    base->weights.header = (struct header){0};
    reader_close(&base->weights);
    base->weights.header = entries;
}

static void destroy_pretrained(struct resource *resource) {
    struct pretrained *base = CONTAINER_OF(resource, struct pretrained, resource);
    json_decref(base->config);
    reader_close(&base->weights);
}

static bool is_gguf_file(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool is_one = descriptor >= 0 && is_gguf(descriptor);
    if (descriptor >= 0)
        close(descriptor);
    return is_one;
}

static bool check_path(neap_ctx *ctx, const char *path) {
    if (!path || !*path)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a model's path cannot be %s",
                    path ? "empty" : "NULL");
    if (!path_exists(path))
        return fail_errno(ctx, path, "open");
    return is_directory(path) || is_gguf_file(path) ||
           fail_at(ctx, path, NEAP_ERROR_FILE, "is neither a model's folder nor a GGUF file");
}

const neap_pretrained *neap_open_pretrained_with(neap_ctx *ctx, const char *path,
                                                 const neap_pretrained_options *given) {
    neap_pretrained_options options;
    if (!read_options_of_pretrained(ctx, given, &options) || !check_path(ctx, path))
        return NULL;
    struct pretrained *base = model_allocate(ctx, sizeof *base);
    if (!base)
        return NULL;
    char absolute[PATH_MAX];
    base->ctx = ctx;
    base->weights.descriptor = -1;
    context_own(ctx, &base->resource, destroy_pretrained);
    base->path = model_format(ctx, "%s", path);
    base->absolute_path = model_format(ctx, "%s", realpath(path, absolute) ? absolute : path);
    base->chat_template =
        options.chat_template ? model_format(ctx, "%s", options.chat_template) : NULL;
    base->is_gguf = !is_directory(path);
    if (is_healthy(ctx))
        read_config(base);
    if (!is_healthy(ctx))
        return NULL;
    const struct architecture *shape = &base->shape;
    base->shown =
        (neap_pretrained){shape->family->type, shape->depth,      shape->width, shape->heads,
                          shape->context,      shape->vocabulary, NULL,         NULL};
    list_companions(base);
    find_weights(base, options.checkpoint);
    return is_healthy(ctx) ? &base->shown : NULL;
}

neap_tokenizer *neap_pretrained_tokenizer(const neap_pretrained *pretrained) {
    struct pretrained *base = pretrained ? pretrained_of(pretrained) : NULL;
    if (base && !base->tokenizer)
        base->tokenizer =
            neap_open_tokenizer(base->ctx, base->path, .chat_template = base->chat_template);
    return base ? base->tokenizer : NULL;
}

neap_ctx *pretrained_context(const neap_lm *lm) {
    neap_ctx *ctx = lm ? layer_healthy_context(lm->module) : NULL;
    if (ctx && !lm->base)
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "this lm is no pretrained model: it has bytes for tokens, and "
             "neap_load and neap_save for files");
    return is_healthy(ctx) ? ctx : NULL;
}

const neap_pretrained *neap_lm_pretrained(const neap_lm *lm) {
    return lm && lm->base && is_healthy(lm->module->ctx) ? &lm->base->shown : NULL;
}

neap_tokenizer *neap_lm_tokenizer(const neap_lm *lm) {
    neap_ctx *ctx = pretrained_context(lm);
    if (ctx && ctx != lm->base->ctx)
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "this model was opened in another context, which has its tokenizer");
    return is_healthy(ctx) ? neap_pretrained_tokenizer(&lm->base->shown) : NULL;
}

neap_status neap_load_pretrained_with(neap_lm *lm, const neap_load_options *given) {
    neap_ctx *ctx = pretrained_context(lm);
    neap_load_options options = *NEAP_LOAD_OPTIONS();
    if (!ctx || !options_overlay(ctx, "neap_load_options", &options, given))
        return lm_status(lm);
    const struct pretrained *base = lm->base;
    if (!path_exists(base->shown.weights) && holds(base, "pytorch_model.bin"))
        fail_at(ctx, base->path, NEAP_ERROR_FILE,
                "has its weights in pytorch_model.bin, not in " NEAP_WEIGHTS_NAME
                ": load it in transformers, and call save_pretrained");
    options.ignore = model_format(ctx, NO_WEIGHTS "%s,%s", base->shape.is_tied ? ",lm_head" : "",
                                  options.ignore ? options.ignore : "");
    if (!options.optional_prefix)
        options.optional_prefix = model_format(ctx, "%s.", base->shape.family->names->body);
    struct reader file;
    if (reader_open(&file, ctx, base->shown.weights) && name_entries(base, &file))
        lm->has_loaded_base =
            load_from(lm->module, &file, &options, base->has_own_weights) && base->has_own_weights;
    reader_close(&file);
    host_trim();
    return neap_error(ctx);
}

bool neap_is_pretrained(const char *path) {
    if (!path || is_directory(path) || is_gguf_file(path))
        return path != NULL;
    neap_ctx *aside = neap_open(.device = "reference"); /* takes any error */
    struct reader file;
    bool is_checkpoint = reader_open_header(&file, aside, path) &&
                         header_note(&file.header, "", CONFIG_FINGERPRINT_KEY);
    reader_close(&file);
    neap_close(aside);
    return is_checkpoint;
}

/* A checkpoint names its base, or has all the weights and lies in the model's folder. Returns the
 * path to open, which the context owns. */
static const char *follow_checkpoint(neap_ctx *ctx, const char *path,
                                     neap_pretrained_options *options) {
    struct reader file;
    const char *found = NULL;
    if (reader_open_header(&file, ctx, path)) {
        const char *base = header_note(&file.header, "", BASE_KEY);
        const char *quantize = header_note(&file.header, "", QUANTIZE_KEY);
        for (int format = 0; quantize && format < FORMAT_COUNT; format++)
            if (strcmp(quantize, neap_format_name((neap_format)format)) == 0)
                options->quantize = (neap_format)format;
        options->checkpoint = base ? NULL : path;
        found = model_format(ctx, "%s", base ? base : folder_of(path).text);
    }
    reader_close(&file);
    return found;
}

neap_lm *neap_pretrained_lm_with(neap_layer *module, const char *path,
                                 const neap_pretrained_options *given) {
    neap_ctx *ctx = layer_healthy_context(module);
    neap_pretrained_options options;
    if (!read_options_of_pretrained(ctx, given, &options))
        return NULL;
    bool is_checkpoint = neap_is_pretrained(path) && !is_directory(path) && !is_gguf_file(path);
    const char *source = is_checkpoint ? follow_checkpoint(ctx, path, &options) : path;
    int earlier = module->child_count;
    const neap_pretrained *base = neap_open_pretrained_with(ctx, source, &options);
    neap_lm *lm = neap_build_pretrained_with(module, base, &options);
    neap_load_pretrained(lm);
    if (is_checkpoint && !options.checkpoint)
        neap_load_adapter(lm, path);
    return model_finish(module, earlier) ? lm : NULL;
}
