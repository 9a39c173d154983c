/* DLPack's binary interface, as of 1.0, and how neap's types and devices appear in it.
 *
 * Debian 12 has DLPack 0.6, without the versioned struct or bool, so the layout
 * is stated here. The tests read and write these structs through DLPack's own header, and through
 * NumPy and PyTorch. */
#ifndef NEAP_IO_DLPACK_DLPACK_H
#define NEAP_IO_DLPACK_DLPACK_H

#include "neap/dlpack.h"
#include "runtime/context.h"

enum { DLPACK_MAJOR = 1, DLPACK_MINOR = 0 };
enum { DLPACK_READ_ONLY = 1 << 0, DLPACK_IS_COPIED = 1 << 1 };
enum { DLPACK_HOST = 1, DLPACK_CUDA = 2, DLPACK_PINNED_HOST = 3 };
enum { DLPACK_INT, DLPACK_UINT, DLPACK_FLOAT, DLPACK_BFLOAT = 4, DLPACK_COMPLEX, DLPACK_BOOL };

struct dlpack_device {
    int32_t kind, number;
};

struct dlpack_type {
    uint8_t code, bits;
    uint16_t lanes;
};

struct dlpack_array {
    void *data;
    struct dlpack_device device;
    int32_t rank;
    struct dlpack_type type;
    int64_t *dims;
    int64_t *strides; /* in elements; NULL for dense and row-major */
    uint64_t byte_offset;
};

struct DLManagedTensor {
    struct dlpack_array array;
    void *manager;
    void (*deleter)(struct DLManagedTensor *self);
};

/* Another major version may differ in what follows the deleter. */
struct DLManagedTensorVersioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    struct dlpack_array array;
};

struct dlpack_device dlpack_device_of(const neap_ctx *ctx);
struct dlpack_type dlpack_type_of(neap_dtype dtype);

/* Fails on a type that neap does not have. */
bool dlpack_read_type(neap_ctx *ctx, struct dlpack_type type, neap_dtype *dtype);

/* What both directions do first. */
bool dlpack_begin(neap_ctx *ctx, const neap_dlpack_options *given, neap_dlpack_options *options);

#endif
