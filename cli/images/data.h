/* Labelled images in a folder of IDX files, under MNIST's names. */
#ifndef NEAP_CLI_IMAGES_DATA_H
#define NEAP_CLI_IMAGES_DATA_H

#include <limits.h>
#include <neap.h>

/* The context owns the arrays. */
struct labelled_images {
    char images_path[PATH_MAX], labels_path[PATH_MAX];
    neap_images arrays;
    int64_t count, height, width;
};

/* Reads and checks the two files of a split, "train" or "t10k". Returns the exit status. */
int read_labelled_images(neap_ctx *ctx, const char *folder, const char *split,
                         struct labelled_images *images);

#endif
