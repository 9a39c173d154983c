/* Reads and rewrites GPT-2's config.json. A key that is absent has transformers' default. */
#include "lm/gpt2_config.h"

#include "options/options.h"
#include "output/output.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <sys/stat.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define MAX_CONFIG_BYTES NEAP_MIB(4)

static const struct {
    const char *name;
    neap_activation_function *function;
} activations[] = {
    {"gelu_new", neap_gelu_tanh},  {"gelu_pytorch_tanh", neap_gelu_tanh},
    {"gelu_fast", neap_gelu_tanh}, {"gelu", neap_gelu},
    {"relu", neap_relu},           {"silu", neap_silu},
    {"swish", neap_silu},          {"tanh", neap_tanh},
};

struct source {
    const char *path;
    const json_t *json;
};

/* NULL also for a key whose value is null. */
static const json_t *value_of(struct source source, const char *key) {
    const json_t *value = json_object_get(source.json, key);
    return json_is_null(value) ? NULL : value;
}

/* `alias` is the name that transformers' other models have for the size, which wins. */
static int read_size(struct source source, const char *key, const char *alias, int64_t fallback,
                     int64_t most, int64_t *size) {
    key = alias && value_of(source, alias) ? alias : key;
    const json_t *value = value_of(source, key);
    *size = value ? json_integer_value(value) : fallback;
    if (*size < 1 || *size > most)
        return failure("%s: %s must be a whole number from 1 to %" PRId64
                       ", without quotes or a point",
                       source.path, key, most);
    return 0;
}

static int read_flag(struct source source, const char *key, bool fallback, bool *flag) {
    const json_t *value = value_of(source, key);
    *flag = value ? json_is_true(value) : fallback;
    return !value || json_is_boolean(value)
               ? 0
               : failure("%s: %s must be true or false", source.path, key);
}

static int read_eps(struct source source, double *eps) {
    const json_t *value = value_of(source, "layer_norm_epsilon");
    *eps = value ? json_number_value(value) : 1e-5;
    return *eps > 0 ? 0 : failure("%s: layer_norm_epsilon must be a number above 0", source.path);
}

static int read_activation(struct source source, neap_activation_function **function) {
    const json_t *value = value_of(source, "activation_function");
    const char *name = value ? json_string_value(value) : "gelu_new";
    for (int i = 0; name && i < COUNT_OF(activations); i++) {
        *function = activations[i].function;
        if (strcmp(name, activations[i].name) == 0)
            return 0;
    }
    return failure(
        "%s: activation_function is '%.40s', and neap has gelu_new, gelu, relu, silu and "
        "tanh",
        source.path, name ? name : "not text");
}

/* GPT-2's first files had no model_type. */
static int check_architecture(struct source source) {
    const char *type = json_string_value(value_of(source, "model_type"));
    const char *name = json_string_value(json_array_get(value_of(source, "architectures"), 0));
    if (type && strcmp(type, "gpt2") != 0)
        return failure("%s: describes another architecture, '%.40s'%s%.60s%s, and neap reads only "
                       "GPT-2 folders, whose model_type is 'gpt2'",
                       source.path, type, name ? " (" : "", name ? name : "", name ? ")" : "");
    if (!type && !value_of(source, "n_embd"))
        return failure("%s: has no model_type, and neap reads only GPT-2 folders, where it is "
                       "'gpt2'",
                       source.path);
    if (json_is_true(value_of(source, "add_cross_attention")))
        return failure("%s: has add_cross_attention, which a language model cannot use",
                       source.path);
    if (json_object_size(value_of(source, "pruned_heads")) > 0)
        return failure("%s: has pruned_heads, which neap cannot read", source.path);
    if (value_of(source, "quantization_config"))
        return failure("%s: has a quantization_config, and neap reads only weights that are floats",
                       source.path);
    return 0;
}

static int read_fields(struct source source, struct gpt2_config *config) {
    if (check_architecture(source) ||
        read_size(source, "vocab_size", NULL, 50257, INT32_MAX, &config->vocabulary) ||
        read_size(source, "n_positions", "max_position_embeddings", 1024, MAX_CONTEXT,
                  &config->positions) ||
        read_size(source, "n_layer", "num_hidden_layers", 12, MAX_DEPTH, &config->depth) ||
        read_size(source, "n_embd", "hidden_size", 768, MAX_WIDTH, &config->width) ||
        read_size(source, "n_head", "num_attention_heads", 12, MAX_WIDTH, &config->heads) ||
        read_size(source, "n_inner", NULL, 4 * config->width, INT32_MAX, &config->hidden) ||
        read_eps(source, &config->norm_eps) || read_activation(source, &config->activation) ||
        read_flag(source, "tie_word_embeddings", true, &config->is_tied) ||
        read_flag(source, "scale_attn_weights", true, &config->scales_by_width) ||
        read_flag(source, "scale_attn_by_inverse_layer_idx", false, &config->scales_by_depth))
        return STATUS_FAILURE;
    if (config->width % config->heads != 0)
        return failure("%s: n_head, %" PRId64 ", does not divide n_embd, %" PRId64, source.path,
                       config->heads, config->width);
    return 0;
}

static int parse(FILE *file, const char *path, json_t **json) {
    char opening[sizeof BYTE_ORDER_MARK] = "";
    if (fread(opening, 1, sizeof opening - 1, file) == 0 && !ferror(file))
        return failure("%s: is empty", path);
    if (strncmp(opening, "\xFF\xFE", 2) == 0 || strncmp(opening, "\xFE\xFF", 2) == 0)
        return failure("%s: is UTF-16: save it as UTF-8", path);
    if (ferror(file) || (strcmp(opening, BYTE_ORDER_MARK) != 0 && fseek(file, 0, SEEK_SET) != 0))
        return failure("%s: cannot read: %s", path, strerror(errno));
    json_error_t error;
    *json = json_loadf(file, 0, &error);
    if (!*json)
        return failure("%s: is not JSON at line %d, column %d: %s", path, error.line, error.column,
                       error.text);
    return json_is_object(*json) ? 0 : failure("%s: is not a JSON object", path);
}

int gpt2_read_config(const char *path, struct gpt2_config *config) {
    struct stat status;
    if (stat(path, &status) == 0 && (!S_ISREG(status.st_mode) || status.st_size > MAX_CONFIG_BYTES))
        return failure("%s: is not a file of at most %s", path,
                       bytes_figure((double)MAX_CONFIG_BYTES).text);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return failure("%s: cannot open: %s; a GPT-2 folder has config.json and model.safetensors",
                       path, strerror(errno));
    int outcome = parse(file, path, &config->json);
    (void)fclose(file);
    return outcome != 0 ? outcome : read_fields((struct source){path, config->json}, config);
}

void gpt2_free_config(struct gpt2_config *config) {
    json_decref(config->json);
    config->json = NULL;
}

char *gpt2_config_text(const struct gpt2_config *config) {
    enum { SHORT_DIGITS = 15 }; /* so that 0.1 stays 0.1 */
    json_t *json = json_copy(config->json);
    /* Newer versions of transformers load the weights in the dtype that is named here. */
    json_t *changes =
        json_pack("{s:s, s:[s], s:I, s:s}", "model_type", "gpt2", "architectures",
                  "GPT2LMHeadModel", "n_layer", (json_int_t)config->depth, "dtype", "float32");
    bool is_told =
        !config->was_untied || json_object_set_new(json, "tie_word_embeddings", json_false()) == 0;
    (void)json_object_del(json, "num_hidden_layers");
    (void)json_object_del(json, "torch_dtype");
    char *text =
        is_told && json_object_update(json, changes) == 0
            ? json_dumps(json, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(SHORT_DIGITS))
            : NULL;
    json_decref(changes);
    json_decref(json);
    return text;
}
