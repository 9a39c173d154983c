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

static size_t extent_bytes(const neap_ctx *ctx, const struct buffer *buffer) {
    return buffer->bytes + 2 * guard_bytes(ctx) + (buffer->starts_a_page ? DISK_PAGE_BYTES : 0);
}

static void place(neap_ctx *ctx, struct buffer *buffer, struct extent *extent) {
    buffer->extent = extent;
    size_t start = extent->offset + guard_bytes(ctx);
    buffer->data = ctx->arena.base + start + (buffer->starts_a_page ? -start % DISK_PAGE_BYTES : 0);
    NOTIFY(ctx, allocated, extent);
}

/* A sandbox measures what the work needs by itself, so nothing makes room there. */
bool buffer_occupy(neap_ctx *ctx, struct buffer *buffer, neap_memory_kind kind, bool is_needed) {
    size_t bytes = extent_bytes(ctx, buffer), needed = 0;
    struct extent *extent = NULL;
    for (bool may_fit = is_healthy(ctx); may_fit;) {
        extent = arena_allocate(&ctx->arena, bytes, kind, &needed);
        may_fit = !extent && needed > 0 && is_needed && !ctx->sandbox && pager_make_room(ctx);
    }
    if (!extent) {
        if (is_needed || ctx->sandbox)
            refuse(ctx, buffer->bytes, needed);
        return false;
    }
    place(ctx, buffer, extent);
    guard_new_buffer(ctx, buffer);
    return true;
}

bool buffer_occupy_at(neap_ctx *ctx, struct buffer *buffer, neap_memory_kind kind, size_t offset) {
    struct extent *extent = arena_allocate_at(&ctx->arena, offset, extent_bytes(ctx, buffer), kind);
    if (extent)
        place(ctx, buffer, extent);
    else
        refuse(ctx, buffer->bytes, 0);
    return extent != NULL;
}

void buffer_vacate(neap_ctx *ctx, struct buffer *buffer) {
    guard_freed_buffer(ctx, buffer);
    NOTIFY(ctx, freed, buffer->extent);
    arena_free(&ctx->arena, buffer->extent);
    buffer->extent = NULL;
    buffer->data = NULL;
}

struct buffer *buffer_new(neap_ctx *ctx, size_t bytes, neap_memory_kind kind) {
    loans_collect(ctx);
    struct buffer *buffer = unplaced(ctx, bytes);
    if (!buffer || bytes == 0 || buffer_occupy(ctx, buffer, kind, true))
        return buffer;
    free(buffer);
    return NULL;
}

struct buffer *buffer_new_at(neap_ctx *ctx, size_t bytes, size_t offset) {
    struct buffer *buffer = unplaced(ctx, bytes);
    if (!buffer || bytes == 0 || buffer_occupy_at(ctx, buffer, NEAP_MEMORY_ACTIVATIONS, offset))
        return buffer;
    free(buffer);
    return NULL;
}

/* One that is made while a layer or a derivative runs is needed at once. */
struct buffer *buffer_new_lasting(neap_ctx *ctx, size_t bytes, neap_memory_kind kind,
                                  struct source *source) {
    struct pager *pager = &ctx->pager;
    bool has_home = pager->gives_homes && bytes > 0;
    bool can_wait = has_home && (source || ctx->frame == &ctx->top_frame);
    struct buffer *buffer = can_wait ? unplaced(ctx, bytes) : buffer_new(ctx, bytes, kind);
    if (buffer && can_wait)
        buffer->starts_a_page = bytes >= SMALLEST_DIRECT_BYTES && guard_bytes(ctx) == 0 &&
                                !ctx->device->queued && store_is_open(&pager->stores[STORE_DISK]);
    if (!buffer || !has_home) {
        if (buffer && bytes > 0 && source)
            source->type->make(ctx, source, buffer);
        source_release(source);
        return buffer;
    }
    if (!home_open(ctx, buffer, kind, source)) {
        buffer_release(ctx, buffer);
        return NULL;
    }
    pager->is_settled &= !can_wait;
    home_keep(ctx, buffer->home, !pager->is_streaming);
    return buffer;
}

const struct source *buffer_source(const struct buffer *buffer) {
    return buffer->home && buffer->home->copy == COPY_IN_SOURCE ? buffer->home->source : NULL;
}

neap_memory_kind buffer_kind(const struct buffer *buffer) {
    return buffer->home     ? (neap_memory_kind)buffer->home->kind
           : buffer->extent ? buffer->extent->kind
                            : NEAP_MEMORY_ACTIVATIONS;
}

char *buffer_data(neap_ctx *ctx, const struct buffer *buffer) {
    if (buffer->home)
        pager_use(ctx, buffer->home);
    return buffer->data;
}

void buffer_will_change(neap_ctx *ctx, const struct buffer *buffer) {
    if (buffer->home && buffer_data(ctx, buffer))
        home_set_source(ctx, buffer->home, NULL);
}

void buffer_overwrite(neap_ctx *ctx, struct buffer *buffer) {
    buffer_will_change(ctx, buffer);
    buffer->version++;
}

bool buffer_renew(neap_ctx *ctx, struct buffer *buffer, struct source *source) {
    buffer->version++;
    if (!buffer->home) {
        source_release(source);
        return false;
    }
    home_await(ctx, buffer->home);
    home_set_source(ctx, buffer->home, source);
    ctx->pager.is_settled &= buffer->extent != NULL;
    return !buffer->extent;
}

void buffer_forget(neap_ctx *ctx, const struct buffer *buffer) {
    if (!buffer->home)
        return;
    home_await(ctx, buffer->home);
    buffer->home->copy = COPY_NEEDLESS;
}

void buffer_set_trained(const struct buffer *buffer, bool is_trained) {
    if (buffer->home)
        buffer->home->is_trained = is_trained;
}

struct extent *buffer_move(neap_ctx *ctx, struct buffer *buffer, struct extent *extent) {
    struct extent *old = buffer->extent;
    char *data = buffer->data;
    size_t guard = guard_bytes(ctx);
    place(ctx, buffer, extent);
    copy_regardless(ctx, buffer->data - guard, data - guard, buffer->bytes + 2 * guard);
    return old;
}

void buffer_release(neap_ctx *ctx, struct buffer *buffer) {
    if (!buffer || --buffer->references > 0)
        return;
    if (buffer->home)
        home_close(ctx, buffer->home);
    if (buffer->extent)
        buffer_vacate(ctx, buffer);
    else if (buffer->keeper)
        buffer_give_back(ctx, buffer);
    free(buffer);
}
