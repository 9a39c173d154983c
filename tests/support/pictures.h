/* Folders of small pictures, for the tests of the library and of the command. */
#ifndef NEAP_TESTS_SUPPORT_PICTURES_H
#define NEAP_TESTS_SUPPORT_PICTURES_H

#include "tests/support/folder.h"

#include <sys/stat.h>

/* A PNG file in the test's folder, of one shade. Makes the folders on its way. */
static inline void write_picture(neap_ctx *ctx, const char *name, neap_shape shape, int shade) {
    for (const char *slash = name; (slash = strchr(slash + 1, '/'));)
        (void)mkdir(path_of(text("%.*s", (int)(slash - name), name)), S_IRWXU);
    neap_tensor pixels = neap_full(ctx, NEAP_U8, shape, shade);
    cr_assert_eq(neap_write_png(pixels, path_of(name)), NEAP_OK, "%s", neap_message(ctx));
    neap_drop(pixels);
}

/* Grey pictures of 8 by 8, named 0.png and so on, whose shades rise from `shade`. */
static inline void write_class(neap_ctx *ctx, const char *folder, int count, int shade) {
    for (int i = 0; i < count; i++)
        write_picture(ctx, text("%s/%d.png", folder, i), NEAP_SHAPE(1, 8, 8), shade + i);
}

#endif
