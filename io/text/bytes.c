/* Strings with a length, and arrays of bytes that grow. */
#include "io/text/bytes.h"

#include "runtime/error.h"

#include <stdlib.h>

size_t string_find(struct string text, size_t first, struct string part) {
    const char *found = memmem(text.at + first, text.length - first, part.at, part.length);
    return found ? (size_t)(found - text.at) : text.length;
}

int compare_strings(struct string a, struct string b) {
    int order = memcmp(a.at, b.at, a.length < b.length ? a.length : b.length);
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

bool bytes_reserve(neap_ctx *ctx, struct bytes *bytes, size_t more) {
    if (more < bytes->room - bytes->length)
        return true;
    size_t room = bytes->length + more + bytes->length / 2 + 1;
    char *grown = more < SIZE_MAX / 4 ? realloc(bytes->at, room) : NULL;
    if (!grown)
        return fail(ctx, NEAP_ERROR_MEMORY, "the host is out of memory");
    bytes->at = grown;
    bytes->room = room;
    return true;
}

bool bytes_append_replacing(neap_ctx *ctx, struct bytes *bytes, struct string text,
                            struct string from, struct string to) {
    for (size_t first = 0, end;; first = end + from.length) {
        end = string_find(text, first, from);
        if (!bytes_append(ctx, bytes, text.at + first, end - first))
            return false;
        if (end == text.length)
            return true;
        if (!bytes_append(ctx, bytes, to.at, to.length))
            return false;
    }
}
