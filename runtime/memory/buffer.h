/* Buffers: counted references to extents of the arena. */
#ifndef NEAP_RUNTIME_MEMORY_BUFFER_H
#define NEAP_RUNTIME_MEMORY_BUFFER_H

#include "neap/context.h"
#include "neap/formats.h"

struct buffer {
    struct extent *extent; /* NULL if empty, borrowed or absent */
    struct home *home;     /* NULL unless it may be absent (paging/home.h) */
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
    neap_format format;   /* of its f32 elements (tensor/storage/formats.h) */
    int loans;            /* while there are any, it may not move */
    uint32_t copy_number; /* where a cache may have its copy (tensor/storage/narrow.h) */
    bool is_read_only;
    bool is_narrow;     /* in bf16 by the library's own choice (tensor/storage/narrow.h) */
    bool starts_a_page; /* for direct transfers (paging/store.h) */
};

static inline bool is_torn(const struct buffer *buffer) {
    return buffer->torn_version != 0 && buffer->torn_version == buffer->version;
}

/* NULL on failure, with an error that gives the sizes. */
struct buffer *buffer_new(neap_ctx *ctx, size_t bytes, neap_memory_kind kind);
void buffer_release(neap_ctx *ctx, struct buffer *buffer);

/* For a weight, a gradient or an optimizer's state, whose first contents are the source's, or
 * without one undefined. It takes over the source. If the pager gives homes, it starts absent. */
struct source;
struct buffer *buffer_new_lasting(neap_ctx *ctx, size_t bytes, neap_memory_kind kind,
                                  struct source *source);

/* What it would be filled from again, or NULL if it has changed since. */
const struct source *buffer_source(const struct buffer *buffer);

/* What it counts as. Borrowed memory is an activation. */
neap_memory_kind buffer_kind(const struct buffer *buffer);

/* Its bytes, brought in if it is absent, or NULL. They stay until the next op begins. */
char *buffer_data(neap_ctx *ctx, const struct buffer *buffer);

/* Must come before a buffer that may have a home is written to, in the same op. The second also
 * gives it a new version. */
void buffer_will_change(neap_ctx *ctx, const struct buffer *buffer);
void buffer_overwrite(neap_ctx *ctx, struct buffer *buffer);

/* Gives it a new version, with the contents of a source, which it takes over. False if it is in the
 * arena, where the caller must then write those. It allocates nothing, and accepts a NULL source
 * for a buffer without a home. */
bool buffer_renew(neap_ctx *ctx, struct buffer *buffer, struct source *source);

/* Its contents no longer matter. */
void buffer_forget(neap_ctx *ctx, const struct buffer *buffer);

/* Says whether steps will change a weight, which then cannot go back to its file. */
void buffer_set_trained(const struct buffer *buffer, bool is_trained);

/* For paging/. If there is no room, that is an error only if the buffer is needed. */
bool buffer_occupy(neap_ctx *ctx, struct buffer *buffer, neap_memory_kind kind, bool is_needed);
bool buffer_occupy_at(neap_ctx *ctx, struct buffer *buffer, neap_memory_kind kind, size_t offset);
void buffer_vacate(neap_ctx *ctx, struct buffer *buffer);

/* A buffer for activations that kernels have left, guards and all, in the extent at `offset`. */
struct buffer *buffer_new_at(neap_ctx *ctx, size_t bytes, size_t offset);

/* Copies the buffer to another extent of its size, and returns the one that it had. */
struct extent *buffer_move(neap_ctx *ctx, struct buffer *buffer, struct extent *extent);

#endif
