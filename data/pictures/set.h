/* The inside of a set of pictures, which is either files or an array. */
#ifndef NEAP_DATA_PICTURES_SET_H
#define NEAP_DATA_PICTURES_SET_H

#include "backends/cpu/device/parallel.h"
#include "data/pictures/ahead.h"
#include "io/access.h"
#include "io/text/bytes.h"
#include "neap/pictures.h"
#include "runtime/context.h"

struct picture_file {
    uint32_t folder, name; /* where each is in the set's names */
    int32_t label;
};

struct picture_array {
    struct picture_shape stored;
    bool has_channels_last;
    const uint8_t *pixels; /* or NULL if they are read from the descriptor, from that offset on */
    int descriptor;
    int64_t offset;
    neap_array labels; /* of bytes or of int32, or without elements */
};

struct picture_set {
    struct resource resource;
    neap_pictures shown;
    neap_ctx *ctx;
    const char *path;
    char **classes;

    struct picture_file *files; /* NULL for an array */
    struct bytes names;
    struct picture_array array;

    struct ahead *ahead;
    int64_t next_batch, next_place; /* of the picture that it gets next */
    struct file_path asked_path;
};

static inline struct picture_set *set_of(const neap_pictures *shown) {
    return CONTAINER_OF(shown, struct picture_set, shown);
}

static inline struct picture_shape shape_of_set(const struct picture_set *set) {
    return (struct picture_shape){(int)set->shown.channels, (int)set->shown.height,
                                  (int)set->shown.width};
}

static inline bool is_imagined(const struct picture_set *set) {
    return !set->files && !set->array.stored.channels;
}

/* The host's cores that the context may use. */
static inline int loading_threads(const neap_ctx *ctx) {
    return ctx->device->queued ? threads_to_use(0) : ctx->device->threads;
}

/* set.c */

/* An empty one, which the context owns. */
struct picture_set *set_new(neap_ctx *ctx, const char *path);
bool set_add_class(struct picture_set *set, const char *name);

/* Takes the options' size and channels, or else those that the pictures have. */
bool set_settle_shape(struct picture_set *set, const neap_pictures_options *options,
                      struct picture_shape own);

/* Puts the options' classes in place of its own. */
bool set_adopt_classes(struct picture_set *set, const neap_pictures_options *options);

/* folder.c */

/* Adds a file, or the files below a folder, with that label. */
bool list_files(struct picture_set *set, const char *path, int32_t label);
bool list_classes(struct picture_set *set, const neap_pictures_options *options);
struct file_path path_of_file(const struct picture_set *set, int64_t index);

/* survey.c checks every file, and settles the shape and the fingerprint. */
bool survey_files(struct picture_set *set, const neap_pictures_options *options);

/* arrays.c */

bool open_arrays(struct picture_set *set, const char *labels_path,
                 const neap_pictures_options *options);
ahead_job read_from_array;

/* A set of bytes [count, height, width] and bytes [count] in memory, which it does not read yet. */
const neap_pictures *pictures_in_memory(neap_ctx *ctx, const neap_array *pixels,
                                        const neap_array *labels);

/* Reads an array's pictures if it has not done so. */
uint64_t pictures_fingerprint(const neap_pictures *pictures);

#endif
