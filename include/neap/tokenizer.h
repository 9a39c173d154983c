/* A pretrained model's tokenizer and chat template, and files of text or conversations as tokens.
 *
 *     neap_tokenizer *tokenizer = neap_open_tokenizer(ctx, "SmolLM2-135M-Instruct");
 *     neap_tokens tokens = neap_tokenize(tokenizer, text, strlen(text));
 *
 * All text is UTF-8. The spelling of a special token in your text stays text: only the template
 * writes special tokens. docs/language-models.md has the formats and their limits. */
#ifndef NEAP_TOKENIZER_H
#define NEAP_TOKENIZER_H

#include "base.h"

NEAP_BEGIN_DECLARATIONS

typedef struct neap_tokenizer neap_tokenizer;

typedef struct neap_tokenizer_options {
    size_t size;
    const char *chat_template; /* a file of Jinja to use in place of the model's own, or NULL */
} neap_tokenizer_options;
#define NEAP_TOKENIZER_OPTIONS(...) NEAP_OPTIONS_(neap_tokenizer_options, __VA_ARGS__)
NEAP_API void neap_tokenizer_defaults(neap_tokenizer_options *options, size_t size);

/* neap_open_tokenizer(ctx, path, options...) reads a Hugging Face folder or a GGUF file. The
 * context owns the result. NULL on failure, which every call takes. */
#define neap_open_tokenizer(...) \
    NEAP_CALL2_(neap_open_tokenizer_with, NEAP_TOKENIZER_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tokenizer *neap_open_tokenizer_with(neap_ctx *ctx, const char *path,
                                                  const neap_tokenizer_options *options);

/* Valid until the next call with that tokenizer, or with a dataset of it. Empty on failure. */
typedef struct neap_tokens {
    const int32_t *ids;
    const bool *counted; /* whether the loss counts each one; NULL for plain text */
    int64_t count;
} neap_tokens;

/* The tokens of the text alone, with no start token. */
NEAP_API neap_tokens neap_tokenize(neap_tokenizer *tokenizer, const char *text, size_t length);

typedef struct neap_turn {
    const char *role; /* "system", "user" or "assistant" */
    const char *content;
} neap_turn;

/* A conversation as the template writes it. If the last turn is the assistant's, the answers count,
 * each with its end-of-turn token. Otherwise it ends with the prompt for an answer. */
NEAP_API neap_tokens neap_tokenize_chat(neap_tokenizer *tokenizer, const neap_turn *turns,
                                        int64_t count);

/* The bytes that a token stands for, which may be part of a character. None for an unknown id. */
NEAP_API const char *neap_token_bytes(const neap_tokenizer *tokenizer, int32_t id, size_t *count);

/* Only the library makes these, so fields may be added at the end. */
typedef struct neap_dataset {
    int64_t conversations; /* 0 for plain text */
    int64_t tokens;
    int64_t longest;      /* conversation, in tokens */
    uint64_t fingerprint; /* of what it says, however it is laid out */
} neap_dataset;

typedef struct neap_dataset_options {
    size_t size;
    int64_t context; /* a conversation with more tokens than this, and one target, is an error */
} neap_dataset_options;
#define NEAP_DATASET_OPTIONS(...) \
    NEAP_OPTIONS_(neap_dataset_options, .context = INT32_MAX, __VA_ARGS__)
NEAP_API void neap_dataset_defaults(neap_dataset_options *options, size_t size);

/* neap_open_dataset(tokenizer, path, options...) checks all of a file of plain text, or of
 * conversations in JSON, and keeps only a small index. A bad row is an error that gives its line.
 * "-" is standard input. The tokenizer's context owns the result. NULL on failure. */
#define neap_open_dataset(...) \
    NEAP_CALL2_(neap_open_dataset_with, NEAP_DATASET_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_dataset *neap_open_dataset_with(neap_tokenizer *tokenizer, const char *path,
                                                    const neap_dataset_options *options);

/* Read from the file again: one conversation, counted from 0, or some tokens of a plain text. */
NEAP_API neap_tokens neap_read_conversation(const neap_dataset *dataset, int64_t index);
NEAP_API neap_tokens neap_read_tokens(const neap_dataset *dataset, int64_t first, int64_t count);

NEAP_END_DECLARATIONS
#endif
