/* Pictures as people keep them: PNG and JPEG files in a folder for each class, or arrays in NPY and
 * IDX files. A set is read as batches need it, and takes little memory however large it is.
 *
 *     const neap_pictures *pets = neap_open_pictures(ctx, "pets", .height = 64, .width = 64);
 *     neap_batcher *batcher = neap_examples(ctx, pets->count, 100);
 *     while (neap_next_batch(batcher))
 *         use(neap_batch_pictures(batcher, pets, 0), neap_batch_labels(batcher, pets, 0));
 *
 * docs/pictures.md has the layouts and the limits. The context owns what these calls return. They
 * return NULL on failure, which every call takes. */
#ifndef NEAP_PICTURES_H
#define NEAP_PICTURES_H

#include "arrays.h"
#include "batcher.h"

NEAP_BEGIN_DECLARATIONS

#define NEAP_MAX_PICTURE_SIDE 4096 /* after resizing */
#define NEAP_MAX_CHANNELS 4096
#define NEAP_MAX_CLASSES 100000

typedef struct neap_pictures_options {
    size_t size;
    /* Each picture is scaled to cover this size, and its centre is cut out. With both 0, a set
     * keeps the size that its pictures share. Files that differ, or pass 128, become 64 by 64. */
    int64_t height, width;
    int64_t channels; /* 1 for grey, 3 for colour, or 0 for as many as the pictures have */
    /* The classes of a model, whose positions become the labels. NULL for the set's own. */
    const char *const *classes;
    int64_t class_count;
    bool validation;  /* opens that part of a set, if it has one, and not its training part */
    bool new_classes; /* a set that has a class outside .classes keeps its own, and is no error */
    bool unlabelled;  /* classes are neither needed nor read */
    bool unchecked;   /* a damaged file is found only by its batch; needs the size and channels */
} neap_pictures_options;

#define NEAP_PICTURES_OPTIONS(...) NEAP_OPTIONS_(neap_pictures_options, __VA_ARGS__)
NEAP_API void neap_pictures_defaults(neap_pictures_options *options, size_t size);

/* Only the library makes these, so fields may be added at the end. */
typedef struct neap_pictures {
    int64_t count, channels, height, width;
    const char *const *classes; /* folders' names, or for arrays "0", "1" and so on */
    int64_t class_count;        /* 0 without labels */
    const char *path;           /* of the folder or the file that the pictures are in */
    const char *labels_path;    /* of an array of labels, or NULL */
    uint64_t fingerprint;       /* of the pictures, their size and their labels; 0 if unchecked */
} neap_pictures;

/* neap_open_pictures(ctx, path, options...) opens a folder, or an array of pictures. It
 * decodes every file once, so that a damaged one is an error now. A folder's classes take turns in
 * the set's order, so that its end is a fair part to hold out. */
#define neap_open_pictures(...) \
    NEAP_CALL2_(neap_open_pictures_with, NEAP_PICTURES_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_pictures *neap_open_pictures_with(neap_ctx *ctx, const char *path,
                                                      const neap_pictures_options *options);

/* neap_list_pictures(ctx, paths, count, options...) opens picture files, and all those below any
 * folders in order of name, as one set without labels. */
#define neap_list_pictures(...) \
    NEAP_CALL3_(neap_list_pictures_with, NEAP_PICTURES_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_pictures *neap_list_pictures_with(neap_ctx *ctx, const char *const *paths,
                                                      int64_t count,
                                                      const neap_pictures_options *options);

/* neap_imagine_pictures(ctx, count, options...) is a set for plans, with the options' size and
 * channels and no contents. A real batch of it is an error. */
#define neap_imagine_pictures(...) \
    NEAP_CALL2_(neap_imagine_pictures_with, NEAP_PICTURES_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_pictures *neap_imagine_pictures_with(neap_ctx *ctx, int64_t count,
                                                         const neap_pictures_options *options);

/* Whether the set at the path has a part of its own for validation. */
NEAP_API bool neap_has_validation_part(neap_ctx *ctx, const char *path);

/* The file of a picture, valid until the next call on that set. NULL for an array, or a bad index.
 */
NEAP_API const char *neap_picture_path(const neap_pictures *pictures, int64_t index);

/* Its class, or -1. */
NEAP_API int64_t neap_picture_label(const neap_pictures *pictures, int64_t index);

/* The batcher's current batch, whose example 0 is picture `first`: bytes [batch, channels, height,
 * width], and int32 [batch]. Threads then decode the pictures that the batcher will deal next. */
NEAP_API neap_tensor neap_batch_pictures(neap_batcher *batcher, const neap_pictures *pictures,
                                         int64_t first);
NEAP_API neap_tensor neap_batch_labels(neap_batcher *batcher, const neap_pictures *pictures,
                                       int64_t first);

/* Writes bytes [channels, height, width], with 1 channel or 3, as a PNG file. A file that is
 * already at `path` is replaced only once the new one is whole and on the disk. */
NEAP_API neap_status neap_write_png(neap_tensor pixels, const char *path);

NEAP_END_DECLARATIONS

#endif
