/* A tokenizer as a Hugging Face folder keeps it. A GGUF file's is turned into the same, and back.
 */
#ifndef NEAP_DATA_TOKENIZER_FILES_H
#define NEAP_DATA_TOKENIZER_FILES_H

#include "io/json.h"

#define TOKENIZER_NAME "tokenizer.json"
#define TOKENIZER_CONFIG_NAME "tokenizer_config.json"
#define GENERATION_CONFIG_NAME "generation_config.json"
#define TEMPLATE_NAME "chat_template.jinja"

enum { MOST_TOKENIZER_BYTES = 128 << 20, MOST_CONFIG_BYTES = 4 << 20 };

struct tokenizer_files {
    struct document tokenizer; /* whose path is its own */
    json_t *config;            /* with any "chat_template" as a string, and likewise its tokens */
    json_t *stop_ids;          /* an array */
};

/* From a folder or a GGUF file. `template`, unless NULL, is a file that replaces the model's own.
 * Free them also after a failure. */
bool tokenizer_files_read(struct tokenizer_files *files, neap_ctx *ctx, const char *path,
                          const char *template);
void tokenizer_files_free(struct tokenizer_files *files);

/* The ids that the post-processor puts before a text, as a new array. */
json_t *start_ids_of(const struct document *tokenizer);

/* Fills the files from GGUF's metadata. */
bool tokenizer_from_gguf(struct tokenizer_files *files, const json_t *metadata);

enum gguf_token_type {
    NORMAL_TOKEN = 1,
    UNKNOWN_TOKEN,
    CONTROL_TOKEN,
    USER_TOKEN,
    UNUSED_TOKEN,
    BYTE_TOKEN
};

/* GGUF names a byte-level pipeline, where tokenizer.json spells it out. */
struct named_pipeline {
    const char *name;
    const char *pattern; /* NULL for ByteLevel's own */
    bool splits_digits, ignores_merges, is_nfc;
};

/* Ends with a zeroed row. */
extern const struct named_pipeline named_pipelines[];

#endif
