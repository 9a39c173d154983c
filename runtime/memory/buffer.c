/* Places buffers in the arena, and frees them. */
#include "runtime/memory/buffer.h"

#include "runtime/context.h"
#include "runtime/memory/guard.h"

#include <inttypes.h>
#include <stdlib.h>

static void refuse(neap_ctx *ctx, size_t bytes, size_t needed) {
    device_check(ctx);
    if (needed > 0 && is_healthy(ctx)) {
        NOTIFY(ctx, exhausted, needed);
    }
    if (needed == 0)
        fail(ctx, NEAP_ERROR_MEMORY, "the host is out of memory");
    else if (needed > (size_t)ctx->budget)
        fail_op(ctx, NEAP_ERROR_MEMORY,
                "needs %zu bytes, which would take the arena to %zu, over the budget of %" PRId64,
                bytes, needed, ctx->budget);
    else
        fail_op(ctx, NEAP_ERROR_MEMORY,
                "needs %zu bytes, which would take the arena to %zu, but %s is out of memory",
                bytes, needed, ctx->device->name);
}

static struct buffer *unplaced(neap_ctx *ctx, size_t bytes) {
    if (!is_healthy(ctx))
        return NULL;
    struct buffer *buffer = malloc(sizeof *buffer); /* calloc would bypass glibc's thread cache */
    if (buffer)
        *buffer = (struct buffer){.bytes = bytes, .references = 1, .made_in = ctx->frame_count};
    else
        refuse(ctx, bytes, 0);
    return buffer;
}

static void place(neap_ctx *ctx, struct buffer *buffer, struct extent *extent) {
    buffer->extent = extent;
    buffer->data = ctx->arena.base + extent->offset + guard_bytes(ctx);
    NOTIFY(ctx, allocated, extent);
}

struct buffer *buffer_new(neap_ctx *ctx, size_t bytes, neap_memory_kind kind) {
    loans_collect(ctx);
    struct buffer *buffer = unplaced(ctx, bytes);
    if (!buffer || bytes == 0)
        return buffer;

    size_t needed;
    struct extent *extent =
        arena_allocate(&ctx->arena, bytes + 2 * guard_bytes(ctx), kind, &needed);
    if (!extent) {
        refuse(ctx, bytes, needed);
        free(buffer);
        return NULL;
    }
    place(ctx, buffer, extent);
    guard_new_buffer(ctx, buffer);
    return buffer;
}

struct buffer *buffer_new_at(neap_ctx *ctx, size_t bytes, size_t offset) {
    struct buffer *buffer = unplaced(ctx, bytes);
    if (!buffer || bytes == 0)
        return buffer;
    struct extent *extent = arena_allocate_at(&ctx->arena, offset, bytes + 2 * guard_bytes(ctx),
                                              NEAP_MEMORY_ACTIVATIONS);
    if (!extent) {
        refuse(ctx, bytes, 0);
        free(buffer);
        return NULL;
    }
    place(ctx, buffer, extent);
    return buffer;
}

struct extent *buffer_move(neap_ctx *ctx, struct buffer *buffer, struct extent *extent) {
    struct extent *old = buffer->extent;
    char *base = ctx->arena.base;
    copy_regardless(ctx, base + extent->offset, base + old->offset, old->requested);
    place(ctx, buffer, extent);
    return old;
}

void buffer_release(neap_ctx *ctx, struct buffer *buffer) {
    if (!buffer || --buffer->references > 0)
        return;
    if (buffer->extent) {
        guard_freed_buffer(ctx, buffer);
        NOTIFY(ctx, freed, buffer->extent);
        arena_free(&ctx->arena, buffer->extent);
    } else if (buffer->keeper) {
        buffer_give_back(ctx, buffer);
    }
    free(buffer);
}
