/* Buffers: counted references to extents of the arena. */
#ifndef NEAP_RUNTIME_MEMORY_BUFFER_H
#define NEAP_RUNTIME_MEMORY_BUFFER_H

#include "neap/context.h"
#include "neap/formats.h"

struct buffer {
    struct extent *extent; /* NULL if empty or borrowed */
    char *data;
    size_t bytes;
    int64_t references;
    uint64_t version;      /* rises when the user or an optimizer overwrites it */
    uint64_t torn_version; /* the one that a partly applied step left, or 0 */
    uint64_t base_version; /* the one that a pretrained model's file gave it, or 0 */
    uint64_t first_read;   /* on the context's clock; UINT64_MAX asks for it to be noted */
    uint64_t made_in;      /* the newest frame's id at the time */
    struct keeper *keeper; /* of memory that is borrowed (loan.h), or NULL */
    const char *applier;   /* the path of the layer that first used it as a weight, or NULL */
    bool has_other_appliers, has_merged_adapter;
    neap_format format; /* of its f32 elements (tensor/formats.h) */
    int loans;          /* while there are any, it may not move */
    bool is_read_only;
};

static inline bool is_torn(const struct buffer *buffer) {
    return buffer->torn_version != 0 && buffer->torn_version == buffer->version;
}

/* NULL on failure, with an error that gives the sizes. */
struct buffer *buffer_new(neap_ctx *ctx, size_t bytes, neap_memory_kind kind);
void buffer_release(neap_ctx *ctx, struct buffer *buffer);

/* A buffer for activations that kernels have left, guards and all, in the extent at `offset`. */
struct buffer *buffer_new_at(neap_ctx *ctx, size_t bytes, size_t offset);

/* Copies the buffer to another extent of its size, and returns the one that it had. */
struct extent *buffer_move(neap_ctx *ctx, struct buffer *buffer, struct extent *extent);

#endif
