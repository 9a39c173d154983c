/* The regular expressions of a tokenizer.json, which are written for Oniguruma, on PCRE2. */
#ifndef NEAP_DATA_TOKENIZER_PATTERN_H
#define NEAP_DATA_TOKENIZER_PATTERN_H

#include "io/json.h"

struct pattern;

/* Of an expression, or of literal text. The file's path must outlive it. NULL on failure. */
struct pattern *pattern_compile(const struct document *file, struct string source, bool is_literal);
void pattern_free(struct pattern *pattern);

/* Finds the first match that is not empty, from *first on, in valid UTF-8. False if there is none,
 * and on failure. */
bool pattern_find(struct pattern *pattern, struct string text, size_t *first, size_t *end);

#endif
