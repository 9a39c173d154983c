/* Reads options structs, which may come from a program built against an older, shorter one. A new
 * field must therefore go at the end and make the struct larger, not settle in its padding. */
#ifndef NEAP_RUNTIME_OPTIONS_H
#define NEAP_RUNTIME_OPTIONS_H

#include "neap/base.h"

/* Copies the caller's struct, unless NULL, over the defaults that are already in `options`. Fails
 * if its size was never set, or is that of a newer version. */
bool options_overlay(neap_ctx *ctx, const char *type, void *options, const void *given);

/* Fills the first `size` bytes of a caller's struct from `defaults`. */
void options_export(void *options, size_t size, const void *defaults);

/* Defines the public neap_KIND_defaults, and read_KIND_options(ctx, given, &options). */
#define DEFINE_OPTIONS(kind, DEFAULTS)                                                   \
    void neap_##kind##_defaults(neap_##kind##_options *options, size_t size) {           \
        options_export(options, size, DEFAULTS());                                       \
    }                                                                                    \
    static bool read_##kind##_options(neap_ctx *ctx, const neap_##kind##_options *given, \
                                      neap_##kind##_options *options) {                  \
        *options = *DEFAULTS();                                                          \
        return options_overlay(ctx, "neap_" #kind "_options", options, given);           \
    }

#endif
