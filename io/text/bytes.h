/* Strings with a length, and arrays of bytes that grow. */
#ifndef NEAP_IO_TEXT_BYTES_H
#define NEAP_IO_TEXT_BYTES_H

#include "neap/base.h"

#include <string.h>

struct string {
    const char *at;
    size_t length;
};

static inline struct string string_of(const char *text) {
    return (struct string){text, strlen(text)};
}

static inline struct string substring(struct string text, size_t first, size_t end) {
    return (struct string){text.at + first, end - first};
}

static inline bool starts_with(struct string text, struct string start) {
    return text.length >= start.length &&
           (!start.at || memcmp(text.at, start.at, start.length) == 0);
}

static inline bool same_string(struct string a, struct string b) {
    return a.length == b.length && starts_with(a, b);
}

static inline bool string_is(struct string a, const char *b) {
    return same_string(a, string_of(b));
}

/* Where `part` first stands, from `first` on, or the text's length. */
size_t string_find(struct string text, size_t first, struct string part);

/* As strcmp. */
int compare_strings(struct string a, struct string b);

/* For "%.*s" in a message. */
#define SHOWN(string) (int)((string).length < 80 ? (string).length : 80), (string).at

/* All zeros is an empty one. Its owner frees `at`. */
struct bytes {
    char *at;
    size_t length, room;
};

static inline struct string string_in(const struct bytes *bytes) {
    return (struct string){bytes->at ? bytes->at : "", bytes->length};
}

/* Makes room for `more` bytes, and one after them. */
bool bytes_reserve(neap_ctx *ctx, struct bytes *bytes, size_t more);

/* A zero follows what it appends. */
static inline bool bytes_append(neap_ctx *ctx, struct bytes *bytes, const void *more,
                                size_t count) {
    if (count >= bytes->room - bytes->length && !bytes_reserve(ctx, bytes, count))
        return false;
    if (count > 0)
        memcpy(bytes->at + bytes->length, more, count);
    bytes->length += count;
    bytes->at[bytes->length] = '\0';
    return true;
}

/* Appends the text, with `to` in place of each `from`. */
bool bytes_append_replacing(neap_ctx *ctx, struct bytes *bytes, struct string text,
                            struct string from, struct string to);

#endif
