/* The element types of files, and how each becomes one of neap's dtypes. */
#ifndef NEAP_IO_STORED_TYPE_H
#define NEAP_IO_STORED_TYPE_H

#include "neap/formats.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Files are little-endian, and are read and written without swapping bytes."
#endif

struct stored_type {
    const char *name; /* as safetensors spells it */
    int64_t bytes;
    neap_dtype dtype; /* holds every value exactly */
    bool is_readable; /* the others can only be listed, and have no dtype */
    /* Converts in place, in a buffer with room for the result. NULL if the bits are the same. */
    void (*widen)(void *elements, int64_t count);
    int bits;           /* in place of `bytes`, for a type that is packed more tightly */
    neap_format format; /* in which a weight can stay; the type then widens by that */
};

/* NULL for a name that the format does not have. */
const struct stored_type *stored_type_named(const char *name);
const struct stored_type *stored_type_of(neap_dtype dtype);

const struct stored_type *stored_type_in(neap_format format);

/* Floats may round. Integers must keep their values, so they only widen. */
bool can_convert(neap_dtype from, neap_dtype to);

/* In place, with room for the wider of the two. */
void convert_elements(void *elements, int64_t count, neap_dtype from, neap_dtype to);

/* The position of the first element that would not be finite as a `target`, or -1. */
int64_t find_not_finite(const void *elements, neap_dtype dtype, int64_t count, neap_dtype target);

#endif
