/* The tokens that a language model learns from: any file's bytes, or the ids in an NPY file. */
#ifndef NEAP_CLI_LM_CORPUS_H
#define NEAP_CLI_LM_CORPUS_H

#include <neap.h>

struct corpus {
    const char *name, *unit; /* for messages; the unit is "bytes" or "tokens" */
    neap_dtype dtype;
    const void *tokens;
    int64_t length;
    int mark_bytes; /* of a byte-order mark, which the tokens start with */
    uint8_t *bytes; /* to be given to free, also after a failure; the context owns the rest */
};

/* The narrowest that holds every id, which is how they are kept whatever the file's type. */
neap_dtype token_dtype(int64_t vocabulary);

/* Whether it is an NPY file, by its name or its first bytes. */
bool holds_token_ids(const char *path);

/* Reads a vector of ids below `vocabulary` from an NPY file. Returns the exit status. */
int read_token_ids(neap_ctx *ctx, const char *path, int64_t vocabulary, struct corpus *corpus);

/* The same for a file that starts as NPY files do. Otherwise as neap_read_text. */
int read_corpus(neap_ctx *ctx, const char *path, int64_t vocabulary, struct corpus *corpus);

/* The one of those two that suits the model. */
int read_lm_tokens(neap_ctx *ctx, const char *path, int64_t vocabulary, bool is_pretrained,
                   struct corpus *corpus);

void drop_mark(struct corpus *corpus);

#endif
