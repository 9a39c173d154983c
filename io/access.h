/* What the readers and writers of every format share: opening a file, and failing with its name. */
#ifndef NEAP_IO_ACCESS_H
#define NEAP_IO_ACCESS_H

#include "runtime/error.h"

#include <limits.h>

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

/* The same for a file or a pipe, where "-" is standard input. A pipe leaves `bytes` as it is. */
int open_file_or_pipe(neap_ctx *ctx, const char *path, int64_t *bytes);

/* Reads all those bytes, on any thread. A file that ends too soon sets errno to ENODATA. */
bool read_at(int descriptor, void *to, size_t bytes, int64_t offset);

/* What messages call such a path. */
const char *name_of_input(const char *path);

struct file_path {
    char text[PATH_MAX + NAME_MAX + 2]; /* so that one which is too long fails, and says so */
};

struct file_path path_within(const char *folder, const char *name);

/* Of the folder that a file is in. */
struct file_path folder_of(const char *path);

bool path_exists(const char *path);
bool is_directory(const char *path);

/* Unless it is there already. */
bool make_folder(neap_ctx *ctx, const char *folder);

#endif
