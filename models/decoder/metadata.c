/* Converts between a config and GGUF's metadata. Much of what a config says is fixed in llama.cpp's
 * code, so an export is converted back, and refused unless that gives the same model. */
#include "models/decoder/decoder.h"

#include <math.h>
#include <stdlib.h>

enum { FREQUENCY_FACTORS, SHORT_FACTORS, LONG_FACTORS };

const char *const rope_tensors[3] = {"rope_freqs.weight", "rope_factors_short.weight",
                                     "rope_factors_long.weight"};

/* Each key of GGUF's follows the architecture's name. */
static const struct {
    const char *gguf_key, *key, *gpt2_key;
} plain_keys[] = {
    {"context_length", "max_position_embeddings", "n_positions"},
    {"embedding_length", "hidden_size", "n_embd"},
    {"block_count", "num_hidden_layers", "n_layer"},
    {"feed_forward_length", "intermediate_size", "n_inner"},
    {"attention.head_count", "num_attention_heads", "n_head"},
    {"attention.head_count_kv", "num_key_value_heads", NULL},
    {"attention.key_length", "head_dim", NULL},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps", NULL},
    {"attention.layer_norm_epsilon", NULL, "layer_norm_epsilon"},
    {"rope.freq_base", "rope_theta", NULL},
    {"rope.freq_base_swa", "rope_local_base_freq", NULL},
    {"final_logit_softcapping", "final_logit_softcapping", NULL},
};

struct conversion {
    neap_ctx *ctx;
    const struct family *family;
    json_t *metadata, *config;
};

struct key {
    char text[96];
};

static struct key key_for(const struct conversion *job, const char *key) {
    struct key whole;
    (void)snprintf(whole.text, sizeof whole.text, "%s.%s", job->family->gguf_name, key);
    return whole;
}

static json_t *get(const struct conversion *job, const char *key) {
    return member_of(job->metadata, key_for(job, key).text);
}

static void put(const struct conversion *job, const char *key, json_t *value) {
    json_put(job->ctx, job->metadata, key_for(job, key).text, value);
}

/* Unless the value is NULL. */
static void copy_to(const struct conversion *job, json_t *object, const char *key, json_t *value) {
    if (key && value)
        json_put(job->ctx, object, key, json_incref(value));
}

/* A factor for each pair is what LongRoPE has within its original context. */
static void read_scaling(const struct conversion *job) {
    json_t *factors = member_of(job->metadata, rope_tensors[FREQUENCY_FACTORS]);
    json_t *short_factors = member_of(job->metadata, rope_tensors[SHORT_FACTORS]);
    json_t *type = get(job, "rope.scaling.type"),
           *original = get(job, "rope.scaling.original_context_length");
    json_t *scaling = json_object();
    if (factors || short_factors) {
        json_put(job->ctx, scaling, "rope_type", json_string("longrope"));
        copy_to(job, scaling, "short_factor", factors ? factors : short_factors);
        copy_to(job, scaling, "long_factor",
                factors ? factors : member_of(job->metadata, rope_tensors[LONG_FACTORS]));
        json_put(job->ctx, scaling, "attention_factor", json_real(1));
        copy_to(job, scaling, "attention_factor", get(job, "rope.scaling.attn_factor"));
        original = factors ? get(job, "context_length") : original;
    } else if (type && !string_is(json_as_string(type), "none")) {
        copy_to(job, scaling, "rope_type", type);
        copy_to(job, scaling, "factor", get(job, "rope.scaling.factor"));
    }
    copy_to(job, job->family->has_partial_rope ? job->config : scaling,
            "original_max_position_embeddings", original);
    if (member_of(scaling, "rope_type"))
        copy_to(job, job->config, "rope_scaling", scaling);
    json_decref(scaling);
}

static void read_heads(const struct conversion *job) {
    enum { LARGEST_GEMMA_DEPTH = 62 }; /* whose scores alone are scaled by width / heads */
    json_int_t heads = json_integer_value(get(job, "attention.head_count"));
    json_int_t share = heads > 0 ? json_integer_value(get(job, "embedding_length")) / heads : 0;
    json_int_t width = get(job, "attention.key_length")
                           ? json_integer_value(get(job, "attention.key_length"))
                           : share;
    json_int_t turned = json_integer_value(get(job, "rope.dimension_count"));
    json_put(job->ctx, job->config, "head_dim", json_integer(width));
    if (!get(job, "attention.head_count_kv"))
        json_put(job->ctx, job->config, "num_key_value_heads", json_integer(heads));
    if (turned > 0 && turned < width) /* rounded up, since the product is cut to a whole number */
        json_put(job->ctx, job->config, "partial_rotary_factor",
                 json_real(((double)turned + 1e-6) / (double)width));
    if (job->family->offsets_norms)
        json_put(job->ctx, job->config, "query_pre_attn_scalar",
                 json_integer(json_integer_value(get(job, "block_count")) == LARGEST_GEMMA_DEPTH
                                  ? share
                                  : width));
    json_t *window = get(job, "attention.sliding_window");
    if (job->family->windows == ALL_WINDOWS || job->family->windows == WINDOWS_IN_PATTERN)
        json_put(job->ctx, job->config, "sliding_window",
                 json_integer_value(window) > 0 ? json_incref(window) : json_null());
}

json_t *config_from_metadata(const struct document *metadata, struct tensor_facts facts) {
    struct string name = string_member(metadata->json, "general.architecture");
    struct conversion job = {metadata->ctx, families, metadata->json, NULL};
    while (job.family->type && !string_is(name, job.family->gguf_name))
        job.family++;
    if (!job.family->type || json_integer_value(get(&job, "expert_count")) > 0) {
        FAIL_FILE(metadata, "describes another architecture, '%.*s'%s, which neap lacks",
                  SHOWN(name), job.family->type ? " with experts" : "");
        return NULL;
    }
    job.config = json_pack("{ss sI sb sb sb sn}", "model_type", job.family->type, "vocab_size",
                           (json_int_t)facts.vocabulary, "tie_word_embeddings", facts.is_tied,
                           "attention_bias", facts.has_out_bias, "mlp_bias", facts.has_mlp_bias,
                           "pad_token_id");
    for (int i = 0; i < COUNT_OF(plain_keys); i++)
        copy_to(&job, job.config, is_gpt2(job.family) ? plain_keys[i].gpt2_key : plain_keys[i].key,
                get(&job, plain_keys[i].gguf_key));
    copy_to(&job, job.config, "bos_token_id",
            member_of(job.metadata, "tokenizer.ggml.bos_token_id"));
    copy_to(&job, job.config, "eos_token_id",
            member_of(job.metadata, "tokenizer.ggml.eos_token_id"));
    if (!is_gpt2(job.family)) {
        read_heads(&job);
        read_scaling(&job);
    }
    if (json_check(job.ctx, !job.config) && is_healthy(job.ctx))
        return job.config;
    json_decref(job.config);
    return NULL;
}

static void put_factors(const struct conversion *job, const struct rope *rope, int tensor) {
    json_put(job->ctx, job->metadata, rope_tensors[tensor], json_array());
    for (int64_t pair = 0; pair < rope->pairs; pair++)
        json_add(job->ctx, member_of(job->metadata, rope_tensors[tensor]),
                 json_real(plain_frequency(rope, pair) / rope->frequencies[pair]));
}

static void put_rope(const struct conversion *job, const struct architecture *shape) {
    const struct rope *rope = &shape->ropes[false];
    put(job, "rope.dimension_count", json_integer(2 * rope->pairs));
    put(job, "rope.freq_base", json_real(rope->base));
    if (job->family->windows == WINDOWS_IN_PATTERN)
        put(job, "rope.freq_base_swa", json_real(shape->ropes[true].base));
    bool is_yarn = strcmp(rope->type, "yarn") == 0, is_long = strcmp(rope->type, "longrope") == 0;
    if (is_yarn || job->family->has_partial_rope)
        put(job, "rope.scaling.original_context_length", json_integer(rope->original_context));
    if (is_yarn || strcmp(rope->type, "linear") == 0) {
        put(job, "rope.scaling.type", json_string(rope->type));
        put(job, "rope.scaling.factor", json_real(rope->factor));
    } else if (is_long && job->family->has_partial_rope) {
        put(job, "rope.scaling.attn_factor", json_real(rope->gain));
        put_factors(job, rope, SHORT_FACTORS);
        put_factors(job, rope, LONG_FACTORS); /* which the context never reaches */
    } else if ((is_long || rope->factor != 1) && strcmp(job->family->gguf_name, "llama") == 0) {
        put_factors(job, rope, FREQUENCY_FACTORS);
    }
}

/* llama.cpp follows only Gemma's windows, so any other model's context ends with its first. */
static int64_t context_in_gguf(const struct architecture *shape) {
    bool has_window = false;
    for (int64_t i = 0; shape->family->windows != WINDOWS_IN_PATTERN && i < shape->depth; i++)
        has_window |= shape->layers[i].has_window;
    return has_window && shape->window < shape->context ? shape->window : shape->context;
}

static bool is_near(double a, double b) {
    return fabs(a - b) <= 1e-6 * fabs(a);
}

static const char *difference(const struct architecture *own, const struct architecture *back) {
    for (int64_t i = 0; i < own->depth; i++) {
        struct layer_traits a = own->layers[i], b = back->layers[i];
        const struct rope *rope = &own->ropes[a.has_window], *other = &back->ropes[b.has_window];
        if (a.has_window != b.has_window && own->window < back->context)
            return "sliding windows";
        bool is_same = a.has_rope == b.has_rope && rope->pairs == other->pairs &&
                       is_near(rope->gain, other->gain);
        for (int64_t pair = 0; a.has_rope && pair < rope->pairs; pair++)
            is_same &= is_near(rope->frequencies[pair], other->frequencies[pair]);
        if (!is_same)
            return "rotary positions";
    }
    if (!is_near(own->score_scale, back->score_scale) || own->scales_by_depth)
        return "scale of attention's scores";
    if (own->has_out_bias && !is_gpt2(own->family) && strcmp(own->family->gguf_name, "llama") != 0)
        return "attention_bias";
    return own->activation != back->activation ? "activation" : NULL;
}

static void check_round_trip(const struct document *config, const struct architecture *shape,
                             json_t *metadata) {
    struct architecture *back = host_allocate(config->ctx, 1, sizeof *back);
    struct tensor_facts facts = {shape->vocabulary, shape->is_tied, shape->has_out_bias,
                                 shape->has_mlp_bias};
    struct document again = {config->ctx, config->path, NULL};
    if (is_healthy(config->ctx))
        again.json =
            config_from_metadata(&(struct document){config->ctx, config->path, metadata}, facts);
    if (back && again.json && read_architecture(&again, back) && difference(shape, back))
        FAIL_FILE(config, "cannot be exported, since GGUF has no way to state its %s",
                  difference(shape, back));
    json_decref(again.json);
    free(back);
}

json_t *metadata_from_architecture(const struct document *config,
                                   const struct architecture *shape) {
    struct conversion job = {config->ctx, shape->family,
                             json_pack("{ss}", "general.architecture", shape->family->gguf_name),
                             NULL};
    put(&job, "context_length", json_integer(context_in_gguf(shape)));
    put(&job, "embedding_length", json_integer(shape->width));
    put(&job, "block_count", json_integer(shape->depth));
    put(&job, "feed_forward_length", json_integer(shape->hidden));
    put(&job, "attention.head_count", json_integer(shape->heads));
    put(&job,
        is_gpt2(job.family) ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
        json_real(shape->norm_eps));
    if (!is_gpt2(job.family)) {
        put(&job, "vocab_size", json_integer(shape->vocabulary));
        put(&job, "attention.head_count_kv", json_integer(shape->groups));
        put(&job, "attention.key_length", json_integer(shape->head_width));
        put(&job, "attention.value_length", json_integer(shape->head_width));
        put_rope(&job, shape);
    }
    if (job.family->windows == WINDOWS_IN_PATTERN || job.family->has_partial_rope)
        put(&job, "attention.sliding_window", json_integer(shape->window));
    check_round_trip(config, shape, job.metadata);
    if (is_healthy(job.ctx))
        return job.metadata;
    json_decref(job.metadata);
    return NULL;
}
