/* Writes a tokenizer as GGUF's metadata. */
#include "data/tokenizer/tokenizer.h"

#include "runtime/context.h"

#include <inttypes.h>

struct conversion {
    neap_ctx *ctx;
    const struct tokenizer_files *files;
    json_t *metadata, *model;
    json_t *tokens, *types; /* borrowed from the metadata */
};

/* Puts a new array in the metadata, and returns it. */
static json_t *new_array(const struct conversion *job, const char *key) {
    json_put(job->ctx, job->metadata, key, json_array());
    return member_of(job->metadata, key);
}

static void set_token(const struct conversion *job, const json_t *id, const char *text,
                      enum gguf_token_type type) {
    size_t row = (size_t)json_integer_value(id);
    if (row >= json_array_size(job->tokens)) /* the model can neither read nor write it */
        return;
    json_check(job->ctx, json_array_set_new(job->tokens, row, json_string(text)));
    json_check(job->ctx, json_array_set_new(job->types, row, json_integer(type)));
}

static void put_tokens(struct conversion *job, int64_t rows, bool is_byte_level) {
    job->tokens = new_array(job, "tokenizer.ggml.tokens");
    job->types = new_array(job, "tokenizer.ggml.token_type");
    for (int64_t row = 0; row < rows && is_healthy(job->ctx); row++) {
        json_add(job->ctx, job->tokens, json_sprintf("[PAD%" PRId64 "]", row));
        json_add(job->ctx, job->types, json_integer(UNUSED_TOKEN));
    }
    const char *text;
    json_t *id;
    json_object_foreach(member_of(job->model, "vocab"), text, id) {
        bool is_byte = !is_byte_level && fallback_byte(string_of(text)) >= 0;
        set_token(job, id, text, is_byte ? BYTE_TOKEN : NORMAL_TOKEN);
    }
    const json_t *added = member_of(job->files->tokenizer.json, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i);
        set_token(job, member_of(token, "id"), string_member(token, "content").at,
                  flag_member(token, "special", false) ? CONTROL_TOKEN : USER_TOKEN);
    }
}

/* SentencePiece has scores in their place: the earlier a token's first merge, the better. */
static void put_merges(const struct conversion *job, bool is_byte_level) {
    const json_t *merges = member_of(job->model, "merges");
    json_t *list =
        new_array(job, is_byte_level ? "tokenizer.ggml.merges" : "tokenizer.ggml.scores");
    size_t count = json_array_size(merges);
    for (size_t row = 0; !is_byte_level && row < json_array_size(job->tokens); row++)
        json_add(job->ctx, list, json_real(-(double)count));
    for (size_t i = 0; i < count && is_healthy(job->ctx); i++) {
        size_t rank = is_byte_level ? i : count - 1 - i;
        struct string sides[2];
        split_merge(json_array_get(merges, rank), sides);
        json_t *text = json_sprintf("%.*s%s%s", (int)sides[0].length, sides[0].at,
                                    is_byte_level ? " " : "", sides[1].at);
        const json_t *id = member_of(member_of(job->model, "vocab"), json_as_string(text).at);
        size_t row = (size_t)json_integer_value(id);
        if (is_byte_level)
            json_add(job->ctx, list, json_incref(text));
        else if (json_check(job->ctx, !text) && row < json_array_size(list))
            json_check(job->ctx, json_array_set_new(list, row, json_real(-(double)rank)));
        json_decref(text);
    }
}

/* Fills in the row that would describe the steps. False if none could. */
static bool describe_steps(const json_t *step, struct named_pipeline *found) {
    struct string type = string_member(step, "type");
    const json_t *inner = member_of(step, "pretokenizers");
    for (size_t i = 0; i < json_array_size(inner); i++)
        if (!describe_steps(json_array_get(inner, i), found))
            return false;
    if (string_is(type, "Digits"))
        return found->splits_digits = flag_member(step, "individual_digits", false);
    if (string_is(type, "Split") && !found->pattern) {
        found->pattern = string_member(member_of(step, "pattern"), "Regex").at;
        return true;
    }
    if (string_is(type, "ByteLevel"))
        return !flag_member(step, "add_prefix_space", true) &&
               flag_member(step, "use_regex", true) == !found->pattern;
    return inner != NULL;
}

static void put_pipeline_name(const struct conversion *job) {
    struct named_pipeline found = {.ignores_merges =
                                       flag_member(job->model, "ignore_merges", false)};
    const char *name = NULL;
    bool is_described =
        describe_steps(member_of(job->files->tokenizer.json, "pre_tokenizer"), &found);
    for (const struct named_pipeline *row = named_pipelines; is_described && row->name; row++) {
        bool splits_alike =
            row->splits_digits == found.splits_digits &&
            strcmp(row->pattern ? row->pattern : "", found.pattern ? found.pattern : "") == 0;
        if (splits_alike && row->ignores_merges == found.ignores_merges && !name)
            name = row->name;
    }
    if (name)
        json_put(job->ctx, job->metadata, "tokenizer.ggml.pre", json_string(name));
    else
        FAIL_FILE(&job->files->tokenizer, "has a pre-tokenizer for which GGUF has no name");
}

static void put_id(const struct conversion *job, const char *key, int64_t id) {
    if (id >= 0 && id < (int64_t)json_array_size(job->tokens))
        json_put(job->ctx, job->metadata, key, json_integer(id));
}

static int64_t id_named(const struct conversion *job, const char *name) {
    struct string token = string_member(job->files->config, name);
    for (size_t id = 0; token.length > 0 && id < json_array_size(job->tokens); id++)
        if (same_string(token, json_as_string(json_array_get(job->tokens, id))))
            return (int64_t)id;
    return NO_TOKEN;
}

static void put_special_ids(const struct conversion *job, const neap_tokenizer *tokenizer) {
    bool has_start = tokenizer->start_ids.length > 0;
    put_id(job, "tokenizer.ggml.bos_token_id",
           has_start ? ids_in(&tokenizer->start_ids)[0] : id_named(job, "bos_token"));
    put_id(job, "tokenizer.ggml.unknown_token_id", id_named(job, "unk_token"));
    put_id(job, "tokenizer.ggml.padding_token_id", id_named(job, "pad_token"));
    put_id(job, "tokenizer.ggml.eos_token_id", tokenizer->end_of_text);
    put_id(job, "tokenizer.ggml.eot_token_id", tokenizer->end_of_turn);
    for (size_t i = 0; i < count_ids(&tokenizer->stop_ids); i++) {
        int32_t id = ids_in(&tokenizer->stop_ids)[i];
        if (id != tokenizer->end_of_text && id != tokenizer->end_of_turn)
            put_id(job, "tokenizer.ggml.eom_token_id", id);
    }
    json_put(job->ctx, job->metadata, "tokenizer.ggml.add_bos_token", json_boolean(has_start));
}

bool tokenizer_to_gguf(neap_tokenizer *tokenizer, const struct tokenizer_files *files, int64_t rows,
                       json_t *metadata) {
    struct conversion job = {
        tokenizer->ctx, files, metadata, member_of(files->tokenizer.json, "model"), NULL, NULL};
    bool is_byte_level = tokenizer->pipeline.is_byte_level;
    json_put(job.ctx, metadata, "tokenizer.ggml.model",
             json_string(is_byte_level ? "gpt2" : "llama"));
    if (is_byte_level)
        put_pipeline_name(&job);
    else
        json_put(job.ctx, metadata, "tokenizer.ggml.add_space_prefix",
                 json_boolean(tokenizer->adds_space));
    put_tokens(&job, rows, is_byte_level);
    put_merges(&job, is_byte_level);
    put_special_ids(&job, tokenizer);
    json_t *template = member_of(files->config, "chat_template");
    if (template)
        json_put(job.ctx, metadata, "tokenizer.chat_template", json_incref(template));
    return is_healthy(job.ctx);
}
