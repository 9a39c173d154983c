/* Writes guard bytes, and reads them back in batches, so that a GPU need not stop for each. */
#include "runtime/memory/guard.h"

#include "runtime/context.h"

#include <stdlib.h>

enum {
    GUARD_BYTES = 256,    /* a multiple of every device's alignment */
    GUARD_PATTERN = 0xFE, /* huge as a float, so that reading a guard spoils the result */
    NAN_PATTERN = 0xFF,
    MOST_COPIES = 256
};

struct guard_copy {
    const char *writer;
    size_t buffer_bytes;
    uint8_t before[GUARD_BYTES], after[GUARD_BYTES];
};

struct guards {
    int count;
    struct guard_copy copies[MOST_COPIES];
};

bool guards_open(neap_ctx *ctx) {
    ctx->guards = host_allocate(ctx, 1, sizeof *ctx->guards);
    return ctx->guards != NULL;
}

size_t guard_bytes(const neap_ctx *ctx) {
    return ctx->guards ? GUARD_BYTES : 0;
}

static void fill_bytes(neap_ctx *ctx, void *bytes, size_t count, int pattern) {
    launch_fill(ctx,
                &(struct fill_args){
                    .dtype = NEAP_U8, .count = (int64_t)count, .value = pattern, .out = bytes});
}

void guard_new_buffer(neap_ctx *ctx, const struct buffer *buffer) {
    if (!ctx->guards)
        return;
    fill_bytes(ctx, buffer->data - GUARD_BYTES, buffer->extent->requested, GUARD_PATTERN);
    fill_bytes(ctx, buffer->data, buffer->bytes, NAN_PATTERN);
}

static bool is_intact(const uint8_t guard[GUARD_BYTES]) {
    return guard[0] == GUARD_PATTERN && memcmp(guard, guard + 1, GUARD_BYTES - 1) == 0;
}

void guards_inspect(neap_ctx *ctx) {
    struct guards *guards = ctx->guards;
    if (!guards)
        return;
    for (const struct guard_copy *copy = guards->copies; copy < guards->copies + guards->count;
         copy++)
        if (!is_intact(copy->before) || !is_intact(copy->after))
            fail(ctx, NEAP_ERROR_DEVICE, "%s wrote %s a tensor of %zu bytes", copy->writer,
                 is_intact(copy->before) ? "past the end of" : "before the start of",
                 copy->buffer_bytes);
    guards->count = 0;
}

static void wait_and_inspect(neap_ctx *ctx) {
    if (!ctx->guards || ctx->guards->count == 0 || lacks_values(ctx))
        return;
    ctx->device->backend->synchronize(ctx->device);
    device_check(ctx);
    guards_inspect(ctx);
}

static void copy_guards(neap_ctx *ctx, const struct extent *extent, const char *writer) {
    if (!ctx->guards || !extent || !is_healthy(ctx) || lacks_values(ctx))
        return;
    struct device *device = ctx->device;
    const char *start = ctx->arena.base + extent->offset;
    struct guard_copy *copy = &ctx->guards->copies[ctx->guards->count++];
    copy->writer = writer;
    copy->buffer_bytes = extent->requested - 2 * (size_t)GUARD_BYTES;
    device->backend->download(device, copy->before, start, GUARD_BYTES);
    device->backend->download(device, copy->after, start + extent->requested - GUARD_BYTES,
                              GUARD_BYTES);
    if (!device->queued || ctx->guards->count == MOST_COPIES)
        wait_and_inspect(ctx);
}

void guard_freed_buffer(neap_ctx *ctx, const struct buffer *buffer) {
    copy_guards(ctx, buffer->extent, "a kernel");
}

void guard_written_buffer(neap_ctx *ctx, const struct buffer *buffer) {
    copy_guards(ctx, buffer->extent, ctx->frame->op);
    wait_and_inspect(ctx);
}

void guard_all_buffers(neap_ctx *ctx) {
    for (const struct extent *extent = ctx->arena.top; ctx->guards && extent;
         extent = extent->below)
        if (!extent->is_gap)
            copy_guards(ctx, extent, "a kernel");
    wait_and_inspect(ctx);
}

/* The device may still be sending copies. */
void guards_close(neap_ctx *ctx) {
    wait_and_inspect(ctx);
    free(ctx->guards);
    ctx->guards = NULL;
}
