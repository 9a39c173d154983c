/* What the readers and writers of every format share: opening a file, and failing with its name. */
#ifndef NEAP_IO_ACCESS_H
#define NEAP_IO_ACCESS_H

#include "runtime/error.h"

/* Fails with "path: text" and NEAP_ERROR_FILE, for any struct that has a `ctx` and a `path`.
 * Returns false. */
#define FAIL_FILE(file, ...) fail_at((file)->ctx, (file)->path, NEAP_ERROR_FILE, __VA_ARGS__)

/* The same with NEAP_ERROR_ARGUMENT. */
#define FAIL_ARGUMENT(file, ...) \
    fail_at((file)->ctx, (file)->path, NEAP_ERROR_ARGUMENT, __VA_ARGS__)

/* Fails with "path: cannot `action`: " and what errno says. Returns false. */
bool fail_errno(neap_ctx *ctx, const char *path, const char *action);

/* A descriptor to read from, or -1 on failure. A folder or a pipe is refused as not being `wanted`,
 * such as "a file". `bytes` gets the size, unless it is NULL. */
int open_regular_file(neap_ctx *ctx, const char *path, const char *wanted, int64_t *bytes);

#endif
