/* Reads a config.json, as transformers 4 or 5 writes it. */
#include "models/decoder/architecture.h"

#include <inttypes.h>
#include <math.h>

/* The config has the family's defaults beneath it. */
struct reading {
    struct document config;
    json_t *defaults;
    struct architecture *shape;
};

static const struct {
    const char *name;
    neap_activation_function *function;
} activations[] = {
    {"gelu_new", neap_gelu_tanh},  {"gelu_pytorch_tanh", neap_gelu_tanh},
    {"gelu_fast", neap_gelu_tanh}, {"gelu", neap_gelu},
    {"relu", neap_relu},           {"silu", neap_silu},
    {"swish", neap_silu},          {"tanh", neap_tanh},
};

static const json_t *value_of(const struct reading *reading, const char *key) {
    return member_of(reading->config.json, key);
}

/* `gpt2_key` is GPT-2's own name for it, if it has one. A `usual` of 0 makes it needed. */
static bool read_size(const struct reading *reading, const char *key, const char *gpt2_key,
                      int64_t usual, int64_t most, int64_t *size) {
    key = gpt2_key && is_gpt2(reading->shape->family) && !value_of(reading, key) ? gpt2_key : key;
    const json_t *value = value_of(reading, key);
    *size = value ? json_integer_value(value) : usual;
    if (*size >= 1 && *size <= most)
        return true;
    if (!value && !usual)
        FAIL_FILE(&reading->config, "lacks %s", key);
    else
        FAIL_FILE(&reading->config,
                  "%s must be a whole number from 1 to %" PRId64 ", without quotes or a point", key,
                  most);
    return false;
}

/* transformers passes over a flag that the family does not have, and so does this. */
static bool is_set(const struct reading *reading, const char *key) {
    const json_t *usual = member_of(reading->defaults, key), *value = value_of(reading, key);
    if (usual && value && !json_is_boolean(value))
        FAIL_FILE(&reading->config, "%s must be true or false", key);
    return usual && json_is_true(value ? value : usual);
}

bool read_positive(const struct document *config, const json_t *object, const char *key,
                   double usual, double *value) {
    *value = member_of(object, key) ? json_number_value(member_of(object, key)) : usual;
    return *value > 0 || FAIL_FILE(config, "%s must be a number above 0", key);
}

static bool read_activation(const struct reading *reading) {
    const char *key = member_of(reading->defaults, "activation_function") ? "activation_function"
                      : member_of(reading->defaults, "hidden_activation") ? "hidden_activation"
                                                                          : "hidden_act";
    const json_t *value =
        value_of(reading, key) ? value_of(reading, key) : member_of(reading->defaults, key);
    for (int i = 0; i < COUNT_OF(activations); i++) {
        reading->shape->activation = activations[i].function;
        if (string_is(json_as_string(value), activations[i].name))
            return true;
    }
    return FAIL_FILE(&reading->config,
                     "%s is '%.40s', and neap has gelu_new, gelu, relu, silu and tanh", key,
                     json_is_string(value) ? json_string_value(value) : "not text");
}

static bool refuse_unhandled(const struct reading *reading) {
    static const char *const keys[] = {"add_cross_attention",     "pruned_heads",
                                       "quantization_config",     "attn_logit_softcapping",
                                       "final_logit_softcapping", "use_bidirectional_attention",
                                       "rope_interleaved",        "per_layer_config"};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const json_t *value = value_of(reading, keys[i]);
        if (value && !json_is_false(value) &&
            !(json_is_object(value) && json_object_size(value) == 0))
            return FAIL_FILE(&reading->config, "has %s, which neap cannot follow%s", keys[i],
                             *keys[i] == 'q' ? ": use the model's floats, or a GGUF file" : "");
    }
    return !json_is_false(value_of(reading, "is_causal")) ||
           FAIL_FILE(&reading->config, "has is_causal false, which neap cannot follow");
}

static bool read_sizes(const struct reading *reading) {
    struct architecture *shape = reading->shape;
    bool gpt2 = is_gpt2(shape->family);
    if (!read_size(reading, "vocab_size", NULL, 0, NEAP_MAX_VOCABULARY, &shape->vocabulary) ||
        !read_size(reading, "max_position_embeddings", "n_positions", 0, NEAP_MAX_CONTEXT,
                   &shape->context) ||
        !read_size(reading, "num_hidden_layers", "n_layer", 0, NEAP_MAX_DEPTH, &shape->depth) ||
        !read_size(reading, "hidden_size", "n_embd", 0, NEAP_MAX_WIDTH, &shape->width) ||
        !read_size(reading, "num_attention_heads", "n_head", 0, NEAP_MAX_WIDTH, &shape->heads) ||
        !read_size(reading, gpt2 ? "n_inner" : "intermediate_size", NULL,
                   gpt2 ? 4 * shape->width : 0, INT32_MAX, &shape->hidden))
        return false;
    shape->groups = shape->heads;
    shape->head_width = shape->width / shape->heads;
    if ((gpt2 || !value_of(reading, "head_dim")) && shape->width % shape->heads != 0)
        return FAIL_FILE(&reading->config, "%s, %" PRId64 ", does not divide %s, %" PRId64,
                         gpt2 ? "n_head" : "num_attention_heads", shape->heads,
                         gpt2 ? "n_embd" : "hidden_size", shape->width);
    if (!gpt2 && (!read_size(reading, "num_key_value_heads", NULL, shape->heads, shape->heads,
                             &shape->groups) ||
                  !read_size(reading, "head_dim", NULL, shape->head_width, MOST_HEAD_WIDTH,
                             &shape->head_width)))
        return false;
    return shape->heads % shape->groups == 0 ||
           FAIL_FILE(&reading->config, "num_key_value_heads does not divide num_attention_heads");
}

/* One of those that the config lists for each layer, or NULL. */
static const json_t *listed(const struct reading *reading, const char *key, int64_t layer) {
    const json_t *list = value_of(reading, key);
    if (list && (int64_t)json_array_size(list) < reading->shape->depth)
        FAIL_FILE(&reading->config, "%s must have an item for each layer", key);
    return json_array_get(list, (size_t)layer);
}

static bool ends_period(const struct reading *reading, const char *key, int64_t layer) {
    int64_t period = 0;
    return read_size(reading, key, NULL, 0, INT32_MAX, &period) && (layer + 1) % period == 0;
}

static struct layer_traits traits_of_layer(const struct reading *reading, int64_t layer) {
    enum window_rule rule = reading->shape->family->windows;
    struct layer_traits traits = {rule != NO_WINDOWS, !is_gpt2(reading->shape->family)};
    const json_t *type = listed(reading, "layer_types", layer);
    if (rule == WINDOWS_WITHOUT_ROPE) {
        const json_t *flag = listed(reading, "no_rope_layers", layer);
        traits.has_rope = flag ? json_is_true(flag) || json_integer_value(flag) != 0
                               : !ends_period(reading, "no_rope_layer_interval", layer);
        traits.has_window = !traits.has_rope;
    } else if (rule == LATE_WINDOWS) {
        traits.has_window = layer >= json_integer_value(value_of(reading, "max_window_layers"));
    } else if (rule == WINDOWS_IN_PATTERN && !type) {
        traits.has_window = !ends_period(reading, "sliding_window_pattern", layer);
    }
    bool is_sliding = string_is(json_as_string(type), "sliding_attention");
    if (type && ((!is_sliding && !string_is(json_as_string(type), "full_attention")) ||
                 (rule <= ALL_WINDOWS && is_sliding != (reading->shape->window > 0))))
        FAIL_FILE(&reading->config, "has '%.*s' in its layer_types, which neap cannot follow",
                  SHOWN(json_as_string(type)));
    traits.has_window = (type ? is_sliding : traits.has_window) && reading->shape->window > 0;
    return traits;
}

static bool read_layers(const struct reading *reading) {
    struct architecture *shape = reading->shape;
    bool is_switched_off = member_of(reading->defaults, "use_sliding_window") &&
                           !is_set(reading, "use_sliding_window");
    if (shape->family->windows != NO_WINDOWS && value_of(reading, "sliding_window") &&
        !is_switched_off)
        read_size(reading, "sliding_window", NULL, 0, INT32_MAX, &shape->window);
    for (int64_t i = 0; i < shape->depth && is_healthy(reading->config.ctx); i++)
        shape->layers[i] = traits_of_layer(reading, i);
    return is_healthy(reading->config.ctx) &&
           (is_gpt2(shape->family) || (read_rope(&reading->config, shape, false) &&
                                       read_rope(&reading->config, shape, true)));
}

static bool read_arithmetic(const struct reading *reading) {
    struct architecture *shape = reading->shape;
    const struct document *config = &reading->config;
    bool gpt2 = is_gpt2(shape->family);
    double scalar = gpt2 && !is_set(reading, "scale_attn_weights") ? 1 : (double)shape->head_width;
    if (member_of(reading->defaults, "query_pre_attn_scalar"))
        read_positive(config, config->json, "query_pre_attn_scalar", NAN, &scalar);
    shape->score_scale = sqrt(1 / scalar);
    shape->scales_by_depth = is_set(reading, "scale_attn_by_inverse_layer_idx");
    shape->is_tied = is_set(reading, "tie_word_embeddings");
    shape->has_out_bias = gpt2 || is_set(reading, "attention_bias");
    shape->has_qkv_bias = shape->has_out_bias || shape->family->biases_qkv;
    shape->has_mlp_bias = gpt2 || is_set(reading, "mlp_bias");
    const json_t *padding = value_of(reading, "pad_token_id");
    shape->padding_id = !gpt2 && json_is_integer(padding) ? json_integer_value(padding) : -1;
    return read_positive(config, config->json, gpt2 ? "layer_norm_epsilon" : "rms_norm_eps",
                         gpt2 ? 1e-5 : 1e-6, &shape->norm_eps) &&
           read_activation(reading);
}

/* GPT-2's first files had no model_type. */
static const struct family *find_family(const struct document *config) {
    struct string type = string_member(config->json, "model_type");
    if (type.length == 0 && member_of(config->json, "n_embd"))
        type = string_of("gpt2");
    char known[256] = "";
    for (const struct family *family = families; family->type; family++) {
        if (string_is(type, family->type))
            return family;
        (void)snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s",
                       family == families ? ""
                       : family[1].type   ? ", "
                                          : " and ",
                       family->type);
    }
    struct string name =
        json_as_string(json_array_get(member_of(config->json, "architectures"), 0));
    if (type.length == 0)
        FAIL_FILE(config, "has no model_type, and neap reads %s", known);
    else
        FAIL_FILE(config, "describes another architecture, '%.*s'%s%.*s%s, and neap reads %s",
                  SHOWN(type), name.length ? " (" : "", SHOWN(name), name.length ? ")" : "", known);
    return NULL;
}

bool read_architecture(const struct document *config, struct architecture *shape) {
    neap_ctx *ctx = config->ctx;
    shape->family = find_family(config);
    if (!shape->family)
        return false;
    struct reading reading = {
        {ctx, config->path, json_object()},
        json_pack("{sb ss}", "tie_word_embeddings", false, "hidden_act", "silu"),
        shape};
    json_t *own = json_loadb(shape->family->defaults, strlen(shape->family->defaults), 0, NULL);
    bool is_read = json_check(ctx, json_object_update(reading.defaults, own) ||
                                       json_object_update(reading.config.json, reading.defaults) ||
                                       json_object_update(reading.config.json, config->json)) &&
                   refuse_unhandled(&reading) && read_sizes(&reading) &&
                   read_arithmetic(&reading) && read_layers(&reading);
    json_decref(own);
    json_decref(reading.defaults);
    json_decref(reading.config.json);
    return is_read && is_healthy(ctx);
}
