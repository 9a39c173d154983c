/* Files of JSON, through Jansson. */
#ifndef NEAP_IO_JSON_H
#define NEAP_IO_JSON_H

#include "io/access.h"
#include "io/text/bytes.h"

#include <jansson.h>

/* An object, and the file that messages about it name. */
struct document {
    neap_ctx *ctx;
    const char *path;
    json_t *json;
};

/* Sets `json` to a new reference to the object in the text, which starts at that line of the file.
 */
bool document_parse(struct document *document, struct string text, int64_t first_line);

/* The same for the whole file. */
bool document_read(struct document *document, int64_t most_bytes);

/* Indented and with sorted keys, or compact and in order. The caller frees it. NULL on failure. */
char *json_text(neap_ctx *ctx, const json_t *json, bool is_tidy);
bool json_save(neap_ctx *ctx, const char *path, const json_t *json, bool is_tidy);

/* Takes the status of one of Jansson's calls that fail only for lack of memory. */
bool json_check(neap_ctx *ctx, int status);

/* These take over `value`, also if they fail. */
static inline bool json_put(neap_ctx *ctx, json_t *object, const char *key, json_t *value) {
    return json_check(ctx, json_object_set_new(object, key, value));
}

static inline bool json_add(neap_ctx *ctx, json_t *array, json_t *value) {
    return json_check(ctx, json_array_append_new(array, value));
}

/* NULL also for a member whose value is null. */
static inline json_t *member_of(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* Empty for what is no string. */
static inline struct string json_as_string(const json_t *value) {
    return json_is_string(value)
               ? (struct string){json_string_value(value), json_string_length(value)}
               : string_of("");
}

static inline struct string string_member(const json_t *object, const char *key) {
    return json_as_string(json_object_get(object, key));
}

static inline bool flag_member(const json_t *object, const char *key, bool usual) {
    return member_of(object, key) ? json_is_true(member_of(object, key)) : usual;
}

#endif
