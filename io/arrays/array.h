/* What the readers of array files share. A format reads its own header, and this reads the rest. */
#ifndef NEAP_IO_ARRAYS_ARRAY_H
#define NEAP_IO_ARRAYS_ARRAY_H

#include "io/source.h"
#include "io/stored_type.h"
#include "neap/arrays.h"

struct array_file {
    neap_ctx *ctx;
    const char *path;
    struct source *source;
    int64_t header_bytes; /* read so far */

    /* What the header says. */
    const struct stored_type *type;
    neap_shape shape;
    bool is_big_endian, is_column_major;
    bool is_unsigned; /* though `type` is signed, so a negative element is one that is too large */
};

typedef bool array_header_reader(struct array_file *file);

/* The whole of a public call, which has that name. */
const neap_array *read_array(neap_ctx *ctx, const char *call, const char *path,
                             const neap_array_options *given, array_header_reader *read_header);

array_header_reader read_idx_header, read_npy_header;

/* Reads only the header into `file`, which has its context and path. `is_plain` tells whether the
 * elements can be read where they lie: unpacked, row-major, and as many as the header says. */
bool peek_at_array(struct array_file *file, array_header_reader *read_header, bool *is_plain);

/* Reads the next bytes of the header, and fails if the file ends first. */
bool read_header_bytes(struct array_file *file, void *to, int64_t bytes);

/* "; it looks like ..", for what people pass by mistake, or "". */
const char *guess_format(const uint8_t opening[4]);

/* Gives the context an array and its elements. If an error sticks it frees them, and is NULL. */
const neap_array *array_adopt(neap_ctx *ctx, neap_array array);

#endif
