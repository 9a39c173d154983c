/* Finds the training part or the validation part of a set, by the names that people give them. */
#ifndef NEAP_DATA_PICTURES_LAYOUT_H
#define NEAP_DATA_PICTURES_LAYOUT_H

#include "io/access.h"

#include <dirent.h>

struct layout {
    struct file_path pictures; /* a folder or an array */
    struct file_path labels; /* where an array's are or should be, or "" if its name cannot tell */
    bool is_array, is_validation;
};

/* A set without a validation part gives its training part. */
bool find_part(neap_ctx *ctx, const char *path, bool wants_validation, struct layout *layout);

/* A folder's entries in natural order, without hidden files and other systems' litter. */
struct listing {
    struct dirent **entries;
    int count;
};

/* Close it only if it opens. */
bool listing_open(neap_ctx *ctx, const char *folder, struct listing *listing);
void listing_close(struct listing *listing);

/* Follows links. */
bool is_subfolder(const char *folder, const struct dirent *entry);

enum file_kind { FILE_LITTER, FILE_PICTURE, FILE_FOREIGN_PICTURE };
enum file_kind kind_of_file(const char *folder, const char *name);

#endif
