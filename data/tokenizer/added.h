/* Added tokens, which are found by their spelling before the text around them is encoded. */
#ifndef NEAP_DATA_TOKENIZER_ADDED_H
#define NEAP_DATA_TOKENIZER_ADDED_H

#include "data/tokenizer/bpe.h"

struct added_token {
    struct string spelling; /* its own copy */
    int32_t id;
    bool is_special, strips_left, strips_right, is_whole_word;
};

/* All zeros is an empty one. */
struct added_tokens {
    struct added_token *at;
    size_t count;
    bool may_start[BYTE_COUNT];
};

/* Copies the spelling. Sort them after the last. */
bool added_insert(neap_ctx *ctx, struct added_tokens *tokens, struct added_token token);
void added_sort(struct added_tokens *tokens);
void added_free(struct added_tokens *tokens);

struct added_match {
    const struct added_token *token; /* NULL if there is none, and then both places are the end */
    size_t first, end;               /* with the white space that it strips */
};

/* The first from `first` on, and the longest there. */
struct added_match added_find(const struct added_tokens *tokens, struct string text, size_t first,
                              bool allows_special);

/* Whether the text starts with a special token's spelling, or is all the start of one. */
bool added_may_be_special(const struct added_tokens *tokens, struct string text);

#endif
