/* Byte-pair encoding of one word, as the `model` of a tokenizer.json describes it. */
#ifndef NEAP_DATA_TOKENIZER_BPE_H
#define NEAP_DATA_TOKENIZER_BPE_H

#include "io/json.h"

enum { NO_TOKEN = -1, MOST_TOKENS = 1 << 22, BYTE_COUNT = 256 };

/* What SentencePiece writes for a space. */
#define SPACE_MARK "\xE2\x96\x81"

static inline int32_t *ids_in(const struct bytes *ids) {
    return (int32_t *)(void *)ids->at;
}

static inline size_t count_ids(const struct bytes *ids) {
    return ids->length / sizeof(int32_t);
}

struct bpe;

/* A byte-level model has a character for each byte in its file, and here works on the bytes
 * themselves. NULL on failure. */
struct bpe *bpe_read(const struct document *file, const json_t *model, bool is_byte_level);
void bpe_free(struct bpe *bpe);

/* Appends the word's ids, as int32. */
bool bpe_encode(struct bpe *bpe, struct string word, struct bytes *ids);

/* Appends the bytes that a byte-level token's characters stand for. False, with nothing appended,
 * if it has any others. */
bool append_unmapped(neap_ctx *ctx, struct bytes *bytes, struct string token);

/* The byte that a token such as "<0x0A>" stands for, or -1. */
int fallback_byte(struct string token);

/* A merge is "a b" or ["a", "b"]. False if it is neither. */
bool split_merge(const json_t *merge, struct string sides[2]);

#endif
