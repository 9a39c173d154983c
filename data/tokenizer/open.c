/* Builds a tokenizer from its files. */
#include "data/tokenizer/chat.h"

#include "runtime/options.h"

#include <stdlib.h>

DEFINE_OPTIONS(tokenizer, NEAP_TOKENIZER_OPTIONS)

static void free_encoding(struct encoding *encoding) {
    free(encoding->ids.at);
    free(encoding->counted.at);
    free(encoding->landmarks.at);
}

static void destroy_tokenizer(struct resource *resource) {
    neap_tokenizer *tokenizer = CONTAINER_OF(resource, neap_tokenizer, resource);
    pipeline_free(&tokenizer->pipeline);
    bpe_free(tokenizer->bpe);
    added_free(&tokenizer->raw);
    added_free(&tokenizer->normalized);
    added_free(&tokenizer->special);
    template_free(tokenizer->template);
    json_decref(tokenizer->config);
    free_encoding(&tokenizer->result);
    free_encoding(&tokenizer->trial);
    void *arrays[] = {tokenizer->path,         tokenizer->spellings,
                      tokenizer->spelt.at,     tokenizer->start_ids.at,
                      tokenizer->stop_ids.at,  tokenizer->rendered.at,
                      tokenizer->unguarded.at, tokenizer};
    for (int i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
}

static bool is_id(const json_t *id) {
    return json_is_integer(id) && (uint64_t)json_integer_value(id) < MOST_TOKENS;
}

static void note_id(neap_tokenizer *tokenizer, const json_t *id) {
    if (json_integer_value(id) >= tokenizer->count)
        tokenizer->count = (int32_t)json_integer_value(id) + 1;
}

static bool read_added(neap_tokenizer *tokenizer, const struct document *file) {
    const json_t *list = member_of(file->json, "added_tokens");
    for (size_t i = 0; i < json_array_size(list) && is_healthy(file->ctx); i++) {
        const json_t *json = json_array_get(list, i);
        if (!is_id(member_of(json, "id")))
            return FAIL_FILE(file, "added token %zu has no id from 0 to %d", i, MOST_TOKENS - 1);
        note_id(tokenizer, member_of(json, "id"));
        struct added_token token = {.spelling = string_member(json, "content"),
                                    .id = (int32_t)json_integer_value(member_of(json, "id")),
                                    .is_special = flag_member(json, "special", false),
                                    .strips_left = flag_member(json, "lstrip", false),
                                    .strips_right = flag_member(json, "rstrip", false),
                                    .is_whole_word = flag_member(json, "single_word", false)};
        /* Without a normalizer the second pass sees the same text, and only the first has places.
         */
        bool is_later = flag_member(json, "normalized", false) &&
                        (tokenizer->pipeline.normalizers > 0 || !token.is_special);
        if (token.is_special)
            added_insert(file->ctx, &tokenizer->special, token);
        if (is_later)
            token.spelling = pipeline_normalize(&tokenizer->pipeline, token.spelling, AT_START);
        added_insert(file->ctx, is_later ? &tokenizer->normalized : &tokenizer->raw, token);
    }
    added_sort(&tokenizer->raw);
    added_sort(&tokenizer->normalized);
    added_sort(&tokenizer->special);
    return is_healthy(file->ctx);
}

static void spell(neap_tokenizer *tokenizer, const json_t *id, struct string token, bool is_added) {
    neap_ctx *ctx = tokenizer->ctx;
    struct bytes *spelt = &tokenizer->spelt;
    size_t first = spelt->length;
    bool is_byte_level = tokenizer->pipeline.is_byte_level;
    if (!is_byte_level && fallback_byte(token) >= 0)
        bytes_append(ctx, spelt, &(uint8_t){(uint8_t)fallback_byte(token)}, 1);
    else if (!is_byte_level)
        bytes_append_replacing(ctx, spelt, token, string_of(SPACE_MARK), string_of(" "));
    else if (is_added || !append_unmapped(ctx, spelt, token))
        bytes_append(ctx, spelt, token.at, token.length);
    tokenizer->spellings[json_integer_value(id)] =
        (struct token_spelling){(uint32_t)first, (uint32_t)(spelt->length - first), false};
    if (token.length > 0 && same_string(token, string_member(tokenizer->config, "eos_token")))
        tokenizer->end_of_text = (int32_t)json_integer_value(id);
}

static bool spell_all(neap_tokenizer *tokenizer, const struct document *file) {
    json_t *vocabulary = member_of(member_of(file->json, "model"), "vocab"), *id;
    const json_t *added = member_of(file->json, "added_tokens");
    const char *token;
    json_object_foreach(vocabulary, token, id) {
        note_id(tokenizer, id);
    }
    tokenizer->spellings =
        host_allocate(file->ctx, (size_t)tokenizer->count, sizeof *tokenizer->spellings);
    if (!tokenizer->spellings)
        return false;
    json_object_foreach(vocabulary, token, id) {
        spell(tokenizer, id, string_of(token), false);
    }
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *json = json_array_get(added, i);
        spell(tokenizer, member_of(json, "id"), string_member(json, "content"), true);
        tokenizer->spellings[json_integer_value(member_of(json, "id"))].is_special =
            flag_member(json, "special", false);
    }
    return is_healthy(file->ctx);
}

static void add_id(neap_tokenizer *tokenizer, struct bytes *ids, json_int_t id) {
    if (id >= 0 && id < tokenizer->count)
        bytes_append(tokenizer->ctx, ids, &(int32_t){(int32_t)id}, sizeof(int32_t));
}

static void add_ids(neap_tokenizer *tokenizer, struct bytes *ids, const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (is_id(json_array_get(list, i)))
            add_id(tokenizer, ids, json_integer_value(json_array_get(list, i)));
}

static void find_ends(neap_tokenizer *tokenizer, const struct tokenizer_files *files) {
    json_t *start_ids = start_ids_of(&files->tokenizer);
    add_ids(tokenizer, &tokenizer->start_ids, start_ids);
    json_decref(start_ids);
    add_id(tokenizer, &tokenizer->stop_ids, tokenizer->end_of_text);
    add_ids(tokenizer, &tokenizer->stop_ids, files->stop_ids);
    if (tokenizer->stop_ids.length > 0)
        tokenizer->end_of_text = ids_in(&tokenizer->stop_ids)[0];
    study_template(tokenizer);
    add_id(tokenizer, &tokenizer->stop_ids, tokenizer->end_of_turn);
    for (int i = 0; i < tokenizer->pipeline.count; i++)
        tokenizer->adds_space |= tokenizer->pipeline.steps[i].kind == STEP_PREFIX;
}

neap_tokenizer *tokenizer_from_files(const struct tokenizer_files *files) {
    neap_ctx *ctx = files->tokenizer.ctx;
    neap_tokenizer *tokenizer = host_allocate(ctx, 1, sizeof *tokenizer);
    if (!tokenizer)
        return NULL;
    context_own(ctx, &tokenizer->resource, destroy_tokenizer);
    tokenizer->ctx = ctx;
    tokenizer->path = host_duplicate(ctx, files->tokenizer.path);
    tokenizer->config = json_incref(files->config);
    tokenizer->end_of_text = tokenizer->end_of_turn = NO_TOKEN;
    struct document file = {ctx, tokenizer->path, files->tokenizer.json};
    if (tokenizer->path && pipeline_read(&tokenizer->pipeline, &file))
        tokenizer->bpe =
            bpe_read(&file, member_of(file.json, "model"), tokenizer->pipeline.is_byte_level);
    if (tokenizer->bpe && read_added(tokenizer, &file) && spell_all(tokenizer, &file))
        find_ends(tokenizer, files);
    if (is_healthy(ctx))
        return tokenizer;
    context_destroy(ctx, &tokenizer->resource);
    return NULL;
}

neap_tokenizer *neap_open_tokenizer_with(neap_ctx *ctx, const char *path,
                                         const neap_tokenizer_options *given) {
    neap_tokenizer_options options;
    if (!path || !*path)
        fail(ctx, NEAP_ERROR_ARGUMENT, "a tokenizer's path cannot be %s", path ? "empty" : "NULL");
    if (!is_healthy(ctx) || !read_tokenizer_options(ctx, given, &options))
        return NULL;
    struct tokenizer_files files;
    neap_tokenizer *tokenizer = tokenizer_files_read(&files, ctx, path, options.chat_template)
                                    ? tokenizer_from_files(&files)
                                    : NULL;
    tokenizer_files_free(&files);
    host_trim();
    return tokenizer;
}
