/* Finds added tokens in a sorted list, by narrowing it one byte at a time. */
#include "data/tokenizer/added.h"

#include "data/template/template.h"
#include "io/text/utf8.h"

#include <stdlib.h>
#include <utf8proc.h>

bool added_insert(neap_ctx *ctx, struct added_tokens *tokens, struct added_token token) {
    if (token.spelling.length == 0)
        return true;
    struct added_token *grown = host_grow(ctx, tokens->at, tokens->count, sizeof *grown);
    char *copy = grown ? host_allocate(ctx, token.spelling.length, 1) : NULL;
    tokens->at = grown ? grown : tokens->at;
    if (!copy)
        return false;
    token.spelling.at = memcpy(copy, token.spelling.at, token.spelling.length);
    tokens->at[tokens->count++] = token;
    tokens->may_start[(uint8_t)*copy] = true;
    return true;
}

static int compare_spellings(const void *a, const void *b) {
    return compare_strings(((const struct added_token *)a)->spelling,
                           ((const struct added_token *)b)->spelling);
}

void added_sort(struct added_tokens *tokens) {
    if (tokens->count > 0)
        qsort(tokens->at, tokens->count, sizeof *tokens->at, compare_spellings);
}

void added_free(struct added_tokens *tokens) {
    for (size_t i = 0; i < tokens->count; i++)
        free((char *)tokens->at[i].spelling.at);
    free(tokens->at);
}

/* The tokens that start with the `depth` bytes that have been read. */
struct candidates {
    const struct added_token *first, *end;
    size_t depth;
};

static const struct added_token *first_from(struct candidates among, int byte) {
    while (among.first < among.end) {
        const struct added_token *middle = among.first + (among.end - among.first) / 2;
        if (middle->spelling.length > among.depth &&
            (uint8_t)middle->spelling.at[among.depth] >= byte)
            among.end = middle;
        else
            among.first = middle + 1;
    }
    return among.first;
}

/* Reads one more byte. False if none is left, of the text or of the tokens. */
static bool narrow(struct candidates *among, struct string text) {
    if (among->depth == text.length)
        return false;
    int byte = (uint8_t)text.at[among->depth];
    *among = (struct candidates){first_from(*among, byte), first_from(*among, byte + 1),
                                 among->depth + 1};
    return among->first < among->end;
}

static const struct added_token *longest_at(const struct added_tokens *tokens, struct string text) {
    const struct added_token *longest = NULL;
    for (struct candidates among = {tokens->at, tokens->at + tokens->count, 0};
         narrow(&among, text);) {
        bool is_guarded = among.depth < text.length && text.at[among.depth] == GUARD;
        if (among.first->spelling.length == among.depth && !(is_guarded && among.first->is_special))
            longest = among.first;
    }
    return longest;
}

bool added_may_be_special(const struct added_tokens *tokens, struct string text) {
    if (!tokens->may_start[(uint8_t)*text.at])
        return false;
    struct candidates among = {tokens->at, tokens->at + tokens->count, 0};
    while (narrow(&among, text))
        if (among.first->spelling.length == among.depth && among.first->is_special)
            return true;
    while (among.first < among.end && !among.first->is_special)
        among.first++;
    return among.first < among.end;
}

/* These move past a character, or stay at the text's end and give 0. */
static uint32_t step_forward(struct string text, size_t *at) {
    uint32_t code = 0;
    if (*at < text.length)
        *at += (size_t)utf8_decode(text.at + *at, text.length - *at, &code);
    return code;
}

static uint32_t step_back(struct string text, size_t *at) {
    size_t end = *at;
    while (*at > 0 && is_continuation(text.at[--*at]))
        continue;
    return step_forward(substring(text, 0, end), &(size_t){*at});
}

static bool is_of_a_word(uint32_t code) {
    utf8proc_category_t category = utf8proc_category((int32_t)code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC;
}

static bool is_inside_a_word(struct string text, struct added_match match) {
    return is_of_a_word(step_back(text, &match.first)) ||
           is_of_a_word(step_forward(text, &match.end));
}

struct added_match added_find(const struct added_tokens *tokens, struct string text, size_t first,
                              bool allows_special) {
    for (size_t at = first; tokens->count > 0 && at < text.length; at++) {
        const struct added_token *token = tokens->may_start[(uint8_t)text.at[at]]
                                              ? longest_at(tokens, substring(text, at, text.length))
                                              : NULL;
        if (!token)
            continue;
        struct added_match match = {token, at, at + token->spelling.length};
        if ((token->is_special && !allows_special) ||
            (token->is_whole_word && is_inside_a_word(text, match))) {
            at = match.end - 1;
            continue;
        }
        while (token->strips_left && at > first && is_white_space(step_back(text, &at)))
            match.first = at;
        for (at = match.end; token->strips_right && is_white_space(step_forward(text, &at));)
            match.end = at;
        return match;
    }
    return (struct added_match){NULL, text.length, text.length};
}
