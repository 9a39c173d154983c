/* From text to tokens, and from a token to its bytes. */
#include "data/tokenizer/tokenizer.h"

#include "io/text/utf8.h"

void encoding_clear(struct encoding *encoding) {
    encoding->ids.length = encoding->counted.length = encoding->landmarks.length = 0;
}

static bool add_token(neap_ctx *ctx, struct encoding *encoding, int32_t id) {
    return bytes_append(ctx, &encoding->ids, &id, sizeof id);
}

static bool encode_words(neap_tokenizer *tokenizer, struct string text, enum place place,
                         struct encoding *encoding) {
    const struct string guard = {(const char[]){GUARD}, 1};
    if (memchr(text.at, GUARD, text.length)) {
        tokenizer->unguarded.length = 0;
        bytes_append_replacing(tokenizer->ctx, &tokenizer->unguarded, text, guard, string_of(""));
        text = string_in(&tokenizer->unguarded);
    }
    return pipeline_encode(&tokenizer->pipeline, tokenizer->bpe, text, place, &encoding->ids);
}

static bool encode_gap(neap_tokenizer *tokenizer, struct string text, enum place place,
                       bool allows_special, struct encoding *encoding) {
    text = pipeline_normalize(&tokenizer->pipeline, text, place);
    for (size_t at = 0; at < text.length && is_healthy(tokenizer->ctx); place = AFTER_TOKEN) {
        struct added_match match = added_find(&tokenizer->normalized, text, at, allows_special);
        if (encode_words(tokenizer, substring(text, at, match.first), place, encoding) &&
            match.token)
            add_token(tokenizer->ctx, encoding, match.token->id);
        at = match.end;
    }
    return is_healthy(tokenizer->ctx);
}

bool tokenizer_encode(neap_tokenizer *tokenizer, struct string text, enum place place,
                      bool allows_special, struct encoding *encoding) {
    neap_ctx *ctx = tokenizer->ctx;
    for (size_t at = 0; at < text.length && is_healthy(ctx); place = AFTER_TOKEN) {
        struct added_match match = added_find(&tokenizer->raw, text, at, allows_special);
        encode_gap(tokenizer, substring(text, at, match.first), place, allows_special, encoding);
        struct landmark landmark = {count_ids(&encoding->ids), match.first, match.end};
        if (match.token && add_token(ctx, encoding, match.token->id))
            bytes_append(ctx, &encoding->landmarks, &landmark, sizeof landmark);
        at = match.end;
    }
    return is_healthy(ctx);
}

neap_tokens tokenizer_result(const neap_tokenizer *tokenizer) {
    const struct encoding *result = &tokenizer->result;
    if (!is_healthy(tokenizer->ctx))
        return (neap_tokens){0};
    return (neap_tokens){ids_in(&result->ids),
                         result->counted.length ? (const bool *)result->counted.at : NULL,
                         (int64_t)count_ids(&result->ids)};
}

bool tokenizer_begin_text(neap_tokenizer *tokenizer, struct string text) {
    encoding_clear(&tokenizer->result);
    return bytes_append(tokenizer->ctx, &tokenizer->result.ids, tokenizer->start_ids.at,
                        tokenizer->start_ids.length) &&
           tokenizer_encode(tokenizer, text, AT_START, false, &tokenizer->result);
}

bool check_text(neap_ctx *ctx, struct string text, const char *what) {
    if (!text.at)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "%s is NULL", what);
    if (text.length > MOST_TEXT_BYTES)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "%s is longer than the limit of %d bytes", what,
                    MOST_TEXT_BYTES);
    size_t valid = utf8_valid_length(text.at, text.length);
    return valid == text.length ||
           fail(ctx, NEAP_ERROR_ARGUMENT, "%s is not UTF-8 at byte %zu", what, valid);
}

neap_tokens neap_tokenize(neap_tokenizer *tokenizer, const char *text, size_t length) {
    if (!tokenizer)
        return (neap_tokens){0};
    encoding_clear(&tokenizer->result);
    if (check_text(tokenizer->ctx, (struct string){text, length}, "the text to tokenize"))
        tokenizer_encode(tokenizer, (struct string){text, length}, AT_START, false,
                         &tokenizer->result);
    return tokenizer_result(tokenizer);
}

const char *neap_token_bytes(const neap_tokenizer *tokenizer, int32_t id, size_t *count) {
    struct token_spelling spelling = {0};
    if (tokenizer && id >= 0 && id < tokenizer->count)
        spelling = tokenizer->spellings[id];
    if (count)
        *count = spelling.length;
    return spelling.length > 0 ? tokenizer->spelt.at + spelling.first : "";
}

bool is_stop_token(const neap_tokenizer *tokenizer, int32_t id) {
    for (size_t i = 0; i < count_ids(&tokenizer->stop_ids); i++)
        if (ids_in(&tokenizer->stop_ids)[i] == id)
            return true;
    return false;
}
