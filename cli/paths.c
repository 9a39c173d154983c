/* Paths. */
#include "paths.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct path path_in(const char *folder, const char *name) {
    struct path path;
    size_t length = strlen(folder);
    const char *slash = length > 0 && folder[length - 1] == '/' ? "" : "/";
    if (snprintf(path.text, sizeof path.text, "%s%s%s", folder, slash, name) >= PATH_MAX)
        memset(path.text + PATH_MAX - NAME_MAX - 2, '_', NAME_MAX + 1);
    return path;
}

struct path without_last_slashes(const char *path) {
    struct path bare;
    (void)snprintf(bare.text, sizeof bare.text, "%s", path);
    for (size_t length = strlen(bare.text); length > 1 && bare.text[length - 1] == '/'; length--)
        bare.text[length - 1] = '\0';
    return bare;
}

bool is_link(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

bool is_folder(const char *path) {
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool is_regular_file(const char *path) {
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool is_same_file(const char *path, const char *other_path) {
    struct stat a, b;
    return path && other_path && stat(path, &a) == 0 && stat(other_path, &b) == 0 &&
           S_ISREG(a.st_mode) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool starts_as(const char *path, const char *opening) {
    FILE *file = is_regular_file(path) ? fopen(path, "rb") : NULL;
    while (file && *opening && getc(file) == (unsigned char)*opening)
        opening++;
    if (file)
        (void)fclose(file);
    return *opening == '\0';
}

static struct path resolved(const char *path) {
    struct path whole, folder = without_last_slashes(path), name = folder;
    if (realpath(path, whole.text))
        return whole;
    return realpath(dirname(folder.text), whole.text) ? path_in(whole.text, basename(name.text))
                                                      : name;
}

bool is_same_place(const char *path, const char *other_path) {
    return path && other_path &&
           (is_same_file(path, other_path) ||
            strcmp(resolved(path).text, resolved(other_path).text) == 0);
}
