/* What happens to text before its words are encoded: the normalizer, and the pre-tokenizer. */
#ifndef NEAP_DATA_TOKENIZER_PIPELINE_H
#define NEAP_DATA_TOKENIZER_PIPELINE_H

#include "data/tokenizer/bpe.h"
#include "data/tokenizer/pattern.h"

#define GPT2_PATTERN \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

enum { MOST_STEPS = 16 };

/* What comes before a text, which decides whether it gets a space in front. */
enum place { AT_START, AFTER_TOKEN, AFTER_TEXT };

enum step_kind { STEP_UNICODE_FORM, STEP_PREFIX, STEP_REPLACE, STEP_SPLIT };
enum behavior { ISOLATED, REMOVED, CONTIGUOUS, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT };

struct step {
    enum step_kind kind;
    int form;                /* utf8proc's options */
    struct bytes text;       /* a prefix, or a replacement */
    enum place last_place;   /* that gets the prefix */
    bool never_doubles;      /* the prefix */
    struct pattern *pattern; /* to replace, or to split at */
    enum behavior behavior;
    bool inverts;
    struct bytes output;
};

struct pipeline {
    neap_ctx *ctx;
    struct step steps[MOST_STEPS];
    int normalizers, count; /* the steps of the normalizer come first */
    bool is_byte_level;
    struct bytes normalized;
};

/* Free it also after a failure. */
bool pipeline_read(struct pipeline *pipeline, const struct document *file);
void pipeline_free(struct pipeline *pipeline);

/* Guards stay where they are. The result is valid until the next call. */
struct string pipeline_normalize(struct pipeline *pipeline, struct string text, enum place place);

/* Cuts a normalized text without guards into words, and appends their ids. */
bool pipeline_encode(struct pipeline *pipeline, struct bpe *bpe, struct string text,
                     enum place place, struct bytes *ids);

#endif
