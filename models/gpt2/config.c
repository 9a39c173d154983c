/* Reads and rewrites GPT-2's config.json. A key that is absent has transformers' default. */
#include "models/gpt2/gpt2.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <unistd.h>

enum { MOST_CONFIG_MIB = 4 };

static const struct {
    const char *name;
    neap_activation_function *function;
} activations[] = {
    {"gelu_new", neap_gelu_tanh},  {"gelu_pytorch_tanh", neap_gelu_tanh},
    {"gelu_fast", neap_gelu_tanh}, {"gelu", neap_gelu},
    {"relu", neap_relu},           {"silu", neap_silu},
    {"swish", neap_silu},          {"tanh", neap_tanh},
};

struct config {
    neap_ctx *ctx;
    const char *path;
    const json_t *json;
};

/* NULL also for a key whose value is null. */
static const json_t *value_of(const struct config *file, const char *key) {
    const json_t *value = json_object_get(file->json, key);
    return json_is_null(value) ? NULL : value;
}

/* `alias` is the name that transformers' other models have for the size, which wins. */
static bool read_size(const struct config *file, const char *key, const char *alias,
                      int64_t fallback, int64_t most, int64_t *size) {
    key = alias && value_of(file, alias) ? alias : key;
    const json_t *value = value_of(file, key);
    *size = value ? json_integer_value(value) : fallback;
    if (*size < 1 || *size > most)
        return FAIL_FILE(
            file, "%s must be a whole number from 1 to %" PRId64 ", without quotes or a point", key,
            most);
    return true;
}

static bool read_flag(const struct config *file, const char *key, bool fallback, bool *flag) {
    const json_t *value = value_of(file, key);
    *flag = value ? json_is_true(value) : fallback;
    return !value || json_is_boolean(value) || FAIL_FILE(file, "%s must be true or false", key);
}

static bool read_eps(const struct config *file, double *eps) {
    const json_t *value = value_of(file, "layer_norm_epsilon");
    *eps = value ? json_number_value(value) : 1e-5;
    return *eps > 0 || FAIL_FILE(file, "layer_norm_epsilon must be a number above 0");
}

static bool read_activation(const struct config *file, neap_activation_function **function) {
    const json_t *value = value_of(file, "activation_function");
    const char *name = value ? json_string_value(value) : "gelu_new";
    for (int i = 0; name && i < COUNT_OF(activations); i++) {
        *function = activations[i].function;
        if (strcmp(name, activations[i].name) == 0)
            return true;
    }
    return FAIL_FILE(file,
                     "activation_function is '%.40s', and neap has gelu_new, gelu, relu, silu and "
                     "tanh",
                     name ? name : "not text");
}

/* GPT-2's first files had no model_type. */
static bool check_architecture(const struct config *file) {
    const char *type = json_string_value(value_of(file, "model_type"));
    const char *name = json_string_value(json_array_get(value_of(file, "architectures"), 0));
    if (type && strcmp(type, "gpt2") != 0)
        return FAIL_FILE(file,
                         "describes another architecture, '%.40s'%s%.60s%s, and neap reads only "
                         "GPT-2 folders, whose model_type is 'gpt2'",
                         type, name ? " (" : "", name ? name : "", name ? ")" : "");
    if (!type && !value_of(file, "n_embd"))
        return FAIL_FILE(file, "has no model_type, and neap reads only GPT-2 folders, where it is "
                               "'gpt2'");
    if (json_is_true(value_of(file, "add_cross_attention")))
        return FAIL_FILE(file, "has add_cross_attention, which a language model cannot use");
    if (json_object_size(value_of(file, "pruned_heads")) > 0)
        return FAIL_FILE(file, "has pruned_heads, which neap cannot read");
    if (value_of(file, "quantization_config"))
        return FAIL_FILE(file,
                         "has a quantization_config, and neap reads only weights that are floats");
    return true;
}

static bool read_fields(const struct config *file, struct gpt2_folder *folder) {
    neap_gpt2_folder *sizes = &folder->shown;
    if (!check_architecture(file) ||
        !read_size(file, "vocab_size", NULL, 50257, INT32_MAX, &sizes->vocabulary) ||
        !read_size(file, "n_positions", "max_position_embeddings", 1024, NEAP_MAX_CONTEXT,
                   &sizes->context) ||
        !read_size(file, "n_layer", "num_hidden_layers", 12, NEAP_MAX_DEPTH, &sizes->depth) ||
        !read_size(file, "n_embd", "hidden_size", 768, NEAP_MAX_WIDTH, &sizes->width) ||
        !read_size(file, "n_head", "num_attention_heads", 12, NEAP_MAX_WIDTH, &sizes->heads) ||
        !read_size(file, "n_inner", NULL, 4 * sizes->width, INT32_MAX, &folder->hidden) ||
        !read_eps(file, &folder->norm_eps) || !read_activation(file, &folder->activation) ||
        !read_flag(file, "tie_word_embeddings", true, &folder->is_tied) ||
        !read_flag(file, "scale_attn_weights", true, &folder->scales_by_width) ||
        !read_flag(file, "scale_attn_by_inverse_layer_idx", false, &folder->scales_by_depth))
        return false;
    if (sizes->width % sizes->heads != 0)
        return FAIL_FILE(file, "n_head, %" PRId64 ", does not divide n_embd, %" PRId64,
                         sizes->heads, sizes->width);
    return true;
}

static json_t *parse(const struct config *file, const neap_array *text) {
    if (text->shape.dims[0] == 0) {
        FAIL_FILE(file, "is empty");
        return NULL;
    }
    json_error_t error;
    errno = 0;
    json_t *json = json_loadb(text->elements, (size_t)text->shape.dims[0], 0, &error);
    if (!json && errno == ENOMEM)
        fail_at(file->ctx, file->path, NEAP_ERROR_MEMORY, "the host has no memory to read it");
    else if (!json)
        FAIL_FILE(file, "is not JSON at line %d, column %d: %s", error.line, error.column,
                  error.text);
    else if (!json_is_object(json))
        FAIL_FILE(file, "is not a JSON object");
    return json;
}

bool gpt2_read_config(neap_ctx *ctx, const char *path, struct gpt2_folder *folder) {
    struct config file = {ctx, path, NULL};
    if (access(path, F_OK) != 0)
        return FAIL_FILE(&file,
                         "cannot open: %s; a GPT-2 folder has " NEAP_GPT2_CONFIG
                         " and " NEAP_GPT2_WEIGHTS,
                         strerror(errno));
    int descriptor = open_regular_file(ctx, path, "a file", NULL); /* a pipe would wait for ever */
    if (descriptor < 0)
        return false;
    close(descriptor);
    const neap_array *text = neap_read_text(ctx, path, .max_bytes = NEAP_MIB(MOST_CONFIG_MIB));
    file.json = folder->config = text ? parse(&file, text) : NULL;
    neap_array_release(text);
    return is_healthy(ctx) && read_fields(&file, folder);
}

/* A new reference, or NULL. */
static json_t *config_as_saved(const struct gpt2_folder *folder, int64_t depth) {
    json_t *json = json_object();
    /* Newer versions of transformers load the weights in the dtype that is named here. */
    json_t *changes =
        json_pack("{s:s, s:[s], s:I, s:s}", "model_type", "gpt2", "architectures",
                  "GPT2LMHeadModel", "n_layer", (json_int_t)depth, "dtype", "float32");
    bool is_whole = json_object_update(json, folder->config) == 0 &&
                    json_object_update(json, changes) == 0 &&
                    (!folder->was_untied ||
                     json_object_set_new(json, "tie_word_embeddings", json_false()) == 0);
    (void)json_object_del(json, "num_hidden_layers");
    (void)json_object_del(json, "torch_dtype");
    json_decref(changes);
    if (!is_whole)
        json_decref(json);
    return is_whole ? json : NULL;
}

const char *gpt2_config_text(neap_ctx *ctx, const struct gpt2_folder *folder, int64_t depth) {
    enum { SHORT_DIGITS = 15 }; /* so that 0.1 stays 0.1 */
    const size_t flags = JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(SHORT_DIGITS);
    json_t *json = config_as_saved(folder, depth);
    size_t length = json_dumpb(json, NULL, 0, flags);
    char *text = length ? model_allocate(ctx, length + 1) : NULL;
    if (!text || json_dumpb(json, text, length, flags) != length)
        fail(ctx, NEAP_ERROR_MEMORY, "the host has no memory for GPT-2's config");
    json_decref(json);
    return is_healthy(ctx) ? text : NULL;
}
