/* Finds a split's IDX files under their usual names, and checks them against each other. */
#include "images/data.h"

#include "options/options.h"
#include "output/output.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

/* Some tools unpack train-images-idx3-ubyte.gz to train-images.idx3-ubyte. */
static const struct {
    char separator;
    const char *suffix;
} spellings[] = {{'-', ""}, {'-', ".gz"}, {'.', ""}, {'.', ".gz"}};

static int find_file(const char *folder, const char *split, const char *kind, int rank,
                     char path[PATH_MAX]) {
    struct stat status;
    if (stat(folder, &status) != 0)
        return failure("%s: cannot open: %s", folder, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return failure("%s: is not a folder; --data takes the folder that holds the IDX files",
                       folder);
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    for (int i = 0; i < COUNT_OF(spellings); i++) {
        int length = snprintf(path, PATH_MAX, "%s%s%s-%s%cidx%d-ubyte%s", folder, slash, split,
                              kind, spellings[i].separator, rank, spellings[i].suffix);
        if (length >= PATH_MAX)
            return failure("%s: is too long a path", folder);
        /* Reading it says what is wrong with a file that may be there. */
        if (stat(path, &status) == 0 ? !S_ISDIR(status.st_mode) : errno != ENOENT)
            return 0;
    }
    return failure("%s%s%s-%s-idx%d-ubyte: is missing, with or without .gz%s", folder, slash, split,
                   kind, rank,
                   strcmp(split, "train") != 0 ? "; --val-fraction 0 needs no test files" : "");
}

static const neap_array *read_bytes(neap_ctx *ctx, const char *path, int rank, const char *wanted) {
    const neap_array *array = neap_read_idx(ctx, path);
    if (!array)
        failure("%s", neap_message(ctx));
    else if (array->dtype != NEAP_U8 || array->shape.rank != rank)
        failure("%s: holds %s of rank %d, but %s", path, neap_dtype_name(array->dtype),
                array->shape.rank, wanted);
    else
        return array;
    return NULL;
}

static int check_pair(const struct labelled_images *images, int64_t label_count) {
    if (label_count != images->count)
        return failure("%s: has %" PRId64 " labels, but %s has %" PRId64 " images",
                       images->labels_path, label_count, images->images_path, images->count);
    if (images->count == 0)
        return failure("%s: has no images", images->images_path);
    if (images->height < NEAP_REVNET_LEAST_SIDE || images->width < NEAP_REVNET_LEAST_SIDE)
        return failure("%s: has images of %" PRId64 " by %" PRId64 ", and the least is %d by %d",
                       images->images_path, images->height, images->width, NEAP_REVNET_LEAST_SIDE,
                       NEAP_REVNET_LEAST_SIDE);
    const uint8_t *labels = images->arrays.labels->elements;
    for (int64_t i = 0; i < images->count; i++)
        if (labels[i] >= NEAP_REVNET_CLASSES)
            return failure("%s: has the label %d at index %" PRId64 ", out of the range 0 to %d",
                           images->labels_path, labels[i], i, NEAP_REVNET_CLASSES - 1);
    return 0;
}

int read_labelled_images(neap_ctx *ctx, const char *folder, const char *split,
                         struct labelled_images *images) {
    if (find_file(folder, split, "images", 3, images->images_path) != 0 ||
        find_file(folder, split, "labels", 1, images->labels_path) != 0)
        return STATUS_FAILURE;
    const neap_array *labels =
        read_bytes(ctx, images->labels_path, 1, "labels are unsigned bytes [count]");
    const neap_array *pixels = labels
                                   ? read_bytes(ctx, images->images_path, 3,
                                                "images are unsigned bytes [count, height, width]")
                                   : NULL;
    if (!pixels)
        return STATUS_FAILURE;
    images->arrays = (neap_images){pixels, labels};
    images->count = pixels->shape.dims[0];
    images->height = pixels->shape.dims[1];
    images->width = pixels->shape.dims[2];
    return check_pair(images, labels->shape.dims[0]);
}
