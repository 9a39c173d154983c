/* Reads and writes files of JSON. */
#include "io/json.h"

#include "neap/arrays.h"
#include "neap/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

bool json_check(neap_ctx *ctx, int status) {
    return status == 0 || fail(ctx, NEAP_ERROR_MEMORY, "the host is out of memory");
}

bool document_parse(struct document *document, struct string text, int64_t first_line) {
    json_error_t error;
    errno = 0;
    json_t *json = json_loadb(text.at, text.length, JSON_ALLOW_NUL, &error);
    /* Python's integers have no limit, and transformers writes 10^30 for "no limit". */
    if (!json && json_error_code(&error) == json_error_numeric_overflow)
        json = json_loadb(text.at, text.length, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    document->json = json_is_object(json) ? json : NULL;
    if (document->json)
        return true;
    if (!json && errno == ENOMEM)
        return fail_at(document->ctx, document->path, NEAP_ERROR_MEMORY,
                       "the host has no memory to read it");
    if (!json)
        return FAIL_FILE(document, "is not JSON at line %" PRId64 ", column %d: %s",
                         first_line + error.line - 1, error.column, error.text);
    json_decref(json);
    return FAIL_FILE(document, "is not a JSON object");
}

bool document_read(struct document *document, int64_t most_bytes) {
    document->json = NULL;
    int descriptor = open_regular_file(document->ctx, document->path, "a file", NULL);
    if (descriptor < 0) /* a pipe would wait for ever */
        return false;
    close(descriptor);
    const neap_array *text = neap_read_text(document->ctx, document->path, .max_bytes = most_bytes);
    if (text && text->shape.dims[0] == 0)
        FAIL_FILE(document, "is empty");
    else if (text)
        document_parse(document, (struct string){text->elements, (size_t)text->shape.dims[0]}, 1);
    neap_array_release(text);
    return document->json != NULL;
}

char *json_text(neap_ctx *ctx, const json_t *json, bool is_tidy) {
    enum { SHORT_DIGITS = 15 }; /* so that 0.1 stays 0.1 */
    size_t flags = JSON_REAL_PRECISION(SHORT_DIGITS);
    flags |= is_tidy ? JSON_INDENT(2) | JSON_SORT_KEYS : JSON_COMPACT;
    size_t length = json_dumpb(json, NULL, 0, flags);
    char *text = json_check(ctx, length == 0) ? host_allocate(ctx, length + 1, 1) : NULL;
    if (text && json_check(ctx, json_dumpb(json, text, length, flags) != length))
        return text;
    free(text);
    return NULL;
}

bool json_save(neap_ctx *ctx, const char *path, const json_t *json, bool is_tidy) {
    char *text = json_text(ctx, json, is_tidy);
    bool is_saved = text && neap_save_bytes(ctx, path, text, strlen(text)) == NEAP_OK;
    free(text);
    return is_saved;
}
