/* The one file that knows PCRE2. */
#include "data/tokenizer/pattern.h"

#include "runtime/context.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* PCRE2's own \s also has U+180E. */
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

struct pattern {
    neap_ctx *ctx;
    const char *path;
    pcre2_code *code;
    pcre2_match_data *match;
};

static bool translate(neap_ctx *ctx, struct string source, struct bytes *to) {
    bool is_in_class = false;
    for (size_t at = 0, length; at < source.length && is_healthy(ctx); at += length) {
        length = source.at[at] == '\\' && at + 1 < source.length ? 2 : 1;
        struct string piece = substring(source, at, at + length);
        is_in_class = string_is(piece, "[") || (is_in_class && !string_is(piece, "]"));
        if (string_is(piece, "\\s"))
            piece = string_of(is_in_class ? WHITE_SPACE : "[" WHITE_SPACE "]");
        else if (string_is(piece, "\\S") && !is_in_class)
            piece = string_of("[^" WHITE_SPACE "]");
        bytes_append(ctx, to, piece.at, piece.length);
    }
    return is_healthy(ctx);
}

static bool fail_pcre(const struct pattern *pattern, int code) {
    PCRE2_UCHAR text[128];
    pcre2_get_error_message(code, text, sizeof text);
    bool lacks_memory = code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED;
    return fail_at(pattern->ctx, pattern->path, lacks_memory ? NEAP_ERROR_MEMORY : NEAP_ERROR_FILE,
                   "has a pattern that fails: %s", (const char *)text);
}

static bool compile(struct pattern *pattern, struct string source, uint32_t flags) {
    int code = 0;
    PCRE2_SIZE offset = 0;
    pattern->code =
        pcre2_compile((PCRE2_SPTR)source.at, source.length, flags, &code, &offset, NULL);
    if (!pattern->code)
        return fail_pcre(pattern, code);
    (void)pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE); /* without it, it is only slower */
    pattern->match = pcre2_match_data_create(1, NULL);
    return pattern->match || fail_pcre(pattern, PCRE2_ERROR_NOMEMORY);
}

struct pattern *pattern_compile(const struct document *file, struct string source,
                                bool is_literal) {
    struct pattern *pattern = host_allocate(file->ctx, 1, sizeof *pattern);
    if (!pattern)
        return NULL;
    *pattern = (struct pattern){file->ctx, file->path, NULL, NULL};
    struct bytes translated = {0};
    bool is_compiled =
        is_literal ? compile(pattern, source, PCRE2_UTF | PCRE2_LITERAL)
                   : translate(file->ctx, source, &translated) &&
                         compile(pattern, string_in(&translated),
                                 PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C);
    free(translated.at);
    if (is_compiled)
        return pattern;
    pattern_free(pattern);
    return NULL;
}

void pattern_free(struct pattern *pattern) {
    if (!pattern)
        return;
    pcre2_match_data_free(pattern->match);
    pcre2_code_free(pattern->code);
    free(pattern);
}

bool pattern_find(struct pattern *pattern, struct string text, size_t *first, size_t *end) {
    int code = pcre2_match(pattern->code, (PCRE2_SPTR)text.at, text.length, *first,
                           PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, pattern->match, NULL);
    if (code < 0)
        return code != PCRE2_ERROR_NOMATCH && fail_pcre(pattern, code);
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(pattern->match);
    *first = found[0];
    *end = found[1];
    return true;
}
