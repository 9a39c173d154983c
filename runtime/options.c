/* Copies options structs between versions of different sizes. */
#include "runtime/options.h"

#include "runtime/error.h"

#include <string.h>

static size_t size_of(const void *options) {
    return *(const size_t *)options;
}

bool options_overlay(neap_ctx *ctx, const char *type, void *options, const void *given) {
    if (!given)
        return true;
    size_t ours = size_of(options), theirs = size_of(given);
    if (theirs < sizeof(size_t) || theirs % sizeof(size_t) != 0)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "%s has a size of %zu: start from its defaults", type,
                    theirs);
    if (theirs > ours)
        return fail(
            ctx, NEAP_ERROR_ARGUMENT,
            "%s has a size of %zu, but only %zu in neap %s: the program needs a newer library",
            type, theirs, ours, neap_version());
    memcpy(options, given, theirs);
    return true;
}

void options_export(void *options, size_t size, const void *defaults) {
    if (!options || size < sizeof size)
        return;
    memset(options, 0, size);
    memcpy(options, defaults, size < size_of(defaults) ? size : size_of(defaults));
    memcpy(options, &size, sizeof size);
}
