/* Joins paths, and asks what they lead to. */
#ifndef NEAP_CLI_PATHS_H
#define NEAP_CLI_PATHS_H

#include <limits.h>
#include <stdbool.h>

struct path {
    char text[PATH_MAX];
};

/* One that does not fit ends in a name that is too long, so that using it fails and says so. */
struct path path_in(const char *folder, const char *name);

struct path without_last_slashes(const char *path);

bool is_link(const char *path);

/* Both are false for NULL. A pipe or a device is neither. */
bool is_folder(const char *path);
bool is_regular_file(const char *path);

/* Whether it is a regular file that starts with those bytes. */
bool starts_as(const char *path, const char *opening);

/* Whether both name one regular file. False for NULL. */
bool is_same_file(const char *path, const char *other_path);

/* Likewise for a folder too, and for a name that is not there yet. */
bool is_same_place(const char *path, const char *other_path);

#endif
