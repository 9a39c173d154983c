/* Writes a file so that a failure, a full disk or a kill leaves the previous one whole. */
#ifndef NEAP_IO_REPLACEMENT_H
#define NEAP_IO_REPLACEMENT_H

#include "neap/base.h"

#include <limits.h>

struct replacement {
    neap_ctx *ctx;
    const char *path;
    char target[PATH_MAX];    /* the path, with symbolic links followed */
    char temporary[PATH_MAX]; /* empty when a pipe or a device is written to directly */
    int descriptor;
};

/* What becomes of a symbolic link to a file. */
enum link_rule { FOLLOW_LINK, REPLACE_LINK };

/* On failure there is nothing to finish. */
bool replacement_begin(struct replacement *file, neap_ctx *ctx, const char *path,
                       enum link_rule rule);

bool replacement_write(struct replacement *file, const void *bytes, size_t count);

/* Whether the bytes go straight to a pipe or a device. If not, those written can be changed. */
bool replacement_is_direct(const struct replacement *file);
bool replacement_overwrite(struct replacement *file, int64_t offset, const void *bytes,
                           size_t count);

/* Puts the new file in place, or removes it if an error sticks. */
void replacement_finish(struct replacement *file);

/* Fails if replacement_begin would, or if the disk has no room for `bytes`. Leaves no trace. */
void replacement_check(neap_ctx *ctx, const char *path, enum link_rule rule, int64_t bytes);

#endif
