/* Tensors as the library sees them: strided views of shared buffers.
 *
 * A function that returns a tensor puts it in the current scope. On failure it sets the error and
 * returns NULL, and given NULL it returns NULL, so that calls nest. Nothing here is recorded. */
#ifndef NEAP_TENSOR_TENSOR_H
#define NEAP_TENSOR_TENSOR_H

#include "neap/context.h"
#include "runtime/memory/buffer.h"
#include "tensor/shape.h"

/* Where a value came from. autodiff/ embeds this in its nodes. */
struct origin {
    int64_t references;
    void (*destroy)(struct origin *origin);
};

/* All zero unless the tensor is a stream (stream.h). */
struct stream_format {
    struct stream_watch *watch; /* on the device */
    int fraction_bits,
        finest_bits; /* that it has, and that it would have with small values alone */
};

enum { OWNER_LIBRARY = -1, OWNER_NOBODY = -2 };

struct tensor {
    neap_ctx *ctx;
    struct buffer *buffer;
    neap_dtype dtype;
    neap_shape shape;
    int64_t strides[NEAP_MAX_RANK], offset, count;
    struct stream_format format;
    struct buffer *row_indices; /* NULL unless the tensor is row-sparse (sparse.h) */

    struct origin *origin; /* NULL unless a gradient can flow */
    int port;              /* which of the origin's outputs this is */
    bool is_from_gradient; /* computed from neap_grad, through which nothing flows back */
    bool is_scratch_state; /* a copy that a running stateless call may update, even in a
                              recomputation */

    uint32_t slot, generation;
    int owner;         /* a scope's depth, or one of the above */
    bool is_sandboxed; /* made in a sandbox, with which it ends */
    struct tensor *newer, *older;
};

/* The type of the numbers in memory, which for a stream is not that of its values. */
static inline neap_dtype storage_dtype(const struct tensor *x) {
    return x->format.watch && x->dtype == NEAP_F32 ? NEAP_I64 : x->dtype;
}

/* Whether its elements are stored in a format (formats.h). */
static inline bool is_encoded(const struct tensor *x) {
    return x && x->buffer->format && x->dtype == NEAP_F32;
}

/* Whether it is an activation or a copy that the library keeps in bf16 (narrow.h). */
static inline bool is_narrow(const struct tensor *x) {
    return is_encoded(x) && x->buffer->is_narrow;
}

/* Dense, and uninitialised or filled. Refuses a bad dtype or shape. */
struct tensor *tensor_new(neap_ctx *ctx, neap_dtype dtype, neap_shape shape);
struct tensor *tensor_new_of_kind(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                                  neap_memory_kind kind);
struct tensor *tensor_full(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, double value);
struct tensor *tensor_like(const struct tensor *x);

/* Dense and uninitialised, and a stream unless the format is all zero. */
struct tensor *tensor_new_in_format(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                                    struct stream_format format);

/* Dense and uninitialised f32, in a format that suits the shape. */
struct tensor *tensor_new_encoded(neap_ctx *ctx, neap_shape shape, neap_format format,
                                  neap_memory_kind kind);

/* Dense, over the buffer that buffer_new_lasting gives. */
struct lasting {
    neap_memory_kind kind;
    struct source *source;
    neap_format format;
};
struct tensor *tensor_new_lasting(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                                  struct lasting how);

/* Dense, over the buffer that buffer_new_at gives. */
struct tensor *tensor_new_at(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, size_t offset);

/* Sets every element of a dense tensor, and returns it. */
struct tensor *tensor_fill(struct tensor *x, double value);

/* Another view of the same elements, without or with x's origin. */
struct tensor *tensor_view(const struct tensor *x);
struct tensor *tensor_alias(const struct tensor *x);

/* Gives x the origin of `source`, so that their gradients are one. Returns x. */
struct tensor *tensor_share_origin(struct tensor *x, const struct tensor *source);

/* A view that outlives scopes, until tensor_release. */
struct tensor *tensor_hold(const struct tensor *x);

void origin_release(struct origin *origin);

/* The device's address of the first element, or in a format of its block; NULL for NULL and on
 * failure. It holds until the next op begins. */
void *tensor_data(const struct tensor *x);

bool tensor_is_dense(const struct tensor *x);

/* Dense, and the only view of a buffer of our own, so that writing to it disturbs nothing. */
bool tensor_is_exclusive(const struct tensor *x);

/* The same, but it may be narrow. */
bool tensor_is_unshared(const struct tensor *x);

/* Between a dense tensor and host memory. A download has arrived after context_synchronize. */
void tensor_upload(struct tensor *to, const void *host);
void tensor_download(void *host, const struct tensor *from);

#endif
