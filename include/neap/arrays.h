/* Data sets from files, as arrays in the host's memory. They lie outside the arena and its budget,
 * and a batcher copies from them one batch at a time. */
#ifndef NEAP_ARRAYS_H
#define NEAP_ARRAYS_H

#include "tensor.h"

NEAP_BEGIN_DECLARATIONS

/* A task reads only these three fields, and so takes an array that you have filled in too.
 * Otherwise only the library makes these, so fields may be added at the end. */
typedef struct neap_array {
    neap_dtype dtype;
    neap_shape shape;
    void *elements; /* row-major, in the host's byte order; yours to change */
} neap_array;

typedef struct neap_array_options {
    size_t size;
    int64_t max_bytes; /* of the elements; a file that claims more is refused before it is read */
} neap_array_options;
#define NEAP_ARRAY_OPTIONS(...) \
    NEAP_OPTIONS_(neap_array_options, .max_bytes = NEAP_GIB(4), __VA_ARGS__)
NEAP_API void neap_array_defaults(neap_array_options *options, size_t size);

/* neap_read_idx(ctx, path, options...) reads a file in MNIST's format, plain or gzipped whatever
 * its name. Signed bytes and shorts become int32. The context owns the array. NULL on failure. */
#define neap_read_idx(...) NEAP_CALL2_(neap_read_idx_with, NEAP_ARRAY_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_array *neap_read_idx_with(neap_ctx *ctx, const char *path,
                                              const neap_array_options *options);

/* neap_read_npy(ctx, path, options...) does the same for a file from numpy.save, in either order
 * of bytes and of axes. float16 becomes f32; int8, int16 and uint16 become int32; uint32 and uint64
 * become int64. */
#define neap_read_npy(...) NEAP_CALL2_(neap_read_npy_with, NEAP_ARRAY_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_array *neap_read_npy_with(neap_ctx *ctx, const char *path,
                                              const neap_array_options *options);

typedef struct neap_read_text_options {
    size_t size;
    int64_t max_bytes; /* once it is unpacked */
    bool keep_mark;    /* a byte-order mark at the start, as UTF-8's three bytes */
} neap_read_text_options;
#define NEAP_READ_TEXT_OPTIONS(...) \
    NEAP_OPTIONS_(neap_read_text_options, .max_bytes = NEAP_GIB(4), __VA_ARGS__)
NEAP_API void neap_read_text_defaults(neap_read_text_options *options, size_t size);

/* neap_read_text(ctx, path, options...) reads a file, a pipe, or standard input for "-", as a
 * vector of uint8. It unpacks gzip, and turns UTF-16 or UTF-32 with a byte-order mark into UTF-8.
 * Other compressed files, archives and documents are refused by name, and any other bytes are kept
 * as they are. The context owns the array. NULL on failure. */
#define neap_read_text(...) NEAP_CALL2_(neap_read_text_with, NEAP_READ_TEXT_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_array *neap_read_text_with(neap_ctx *ctx, const char *path,
                                               const neap_read_text_options *options);

/* Writes x for numpy.load, as its logical values, row-major. A file that is already at `path` is
 * replaced only once the new one is whole and on the disk. */
NEAP_API neap_status neap_write_npy(neap_tensor x, const char *path);

/* Frees the elements before the context does, and leaves the shape [0]. Takes NULL. */
NEAP_API void neap_array_release(const neap_array *array);

NEAP_END_DECLARATIONS
#endif
