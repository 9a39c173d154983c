/* The inside of a tokenizer. */
#ifndef NEAP_DATA_TOKENIZER_TOKENIZER_H
#define NEAP_DATA_TOKENIZER_TOKENIZER_H

#include "data/template/template.h"
#include "data/tokenizer/added.h"
#include "data/tokenizer/files.h"
#include "data/tokenizer/pipeline.h"
#include "neap/tokenizer.h"
#include "runtime/context.h"

enum { MOST_TEXT_BYTES = 1 << 30 };

/* An added token that was found before normalizing, so that its place in the text is known. */
struct landmark {
    size_t token, first, end;
};

/* Arrays of int32, of bool and of landmarks. */
struct encoding {
    struct bytes ids, counted, landmarks;
};

struct token_spelling {
    uint32_t first, length;
    bool is_special;
};

struct neap_tokenizer {
    struct resource resource;
    neap_ctx *ctx;
    char *path;
    struct pipeline pipeline;
    struct bpe *bpe;
    struct added_tokens raw, normalized; /* those found before the normalizer, and after it */
    struct added_tokens special;         /* of both, as they are spelt before it */
    bool adds_space;                     /* at the start of a text */

    struct token_spelling *spellings; /* by id */
    struct bytes spelt;
    int32_t count;

    struct bytes start_ids, stop_ids; /* of int32 */
    int32_t end_of_text, end_of_turn; /* or NO_TOKEN */

    json_t *config;            /* as in tokenizer_files */
    struct template *template; /* NULL if it has none, or one that is refused when it is used */
    bool template_prompts;     /* it heeds add_generation_prompt */

    struct encoding result, trial; /* what callers get, and a second for work on the side */
    struct bytes rendered, unguarded;
};

/* The context owns it. NULL on failure. */
neap_tokenizer *tokenizer_from_files(const struct tokenizer_files *files);

void encoding_clear(struct encoding *encoding);

/* Appends to the ids and the landmarks. The text is UTF-8, but for guards. */
bool tokenizer_encode(neap_tokenizer *tokenizer, struct string text, enum place place,
                      bool allows_special, struct encoding *encoding);

/* The result, for a caller. It is empty if an error sticks. */
neap_tokens tokenizer_result(const neap_tokenizer *tokenizer);

/* As a model would see a text from its start, with any start token, in the result. */
bool tokenizer_begin_text(neap_tokenizer *tokenizer, struct string text);

/* Fails unless the text is UTF-8 and within the limit. `what` starts the message. */
bool check_text(neap_ctx *ctx, struct string text, const char *what);

bool is_stop_token(const neap_tokenizer *tokenizer, int32_t id);

/* to_gguf.c adds it to GGUF's metadata, for a model with that many rows. */
bool tokenizer_to_gguf(neap_tokenizer *tokenizer, const struct tokenizer_files *files, int64_t rows,
                       json_t *metadata);

#endif
