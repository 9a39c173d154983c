/* Synchronisation, and the errors that faults become. */
#include "runtime/sync.h"

#include "backends/kernels/math/bf16.h"
#include "runtime/context.h"
#include "runtime/memory/guard.h"

#include <inttypes.h>

bool mirror_open(neap_ctx *ctx, struct mirror *mirror, void *host, size_t bytes) {
    *mirror = (struct mirror){.next = ctx->sync.mirrors,
                              .buffer = buffer_new(ctx, bytes, NEAP_MEMORY_WORKSPACE),
                              .host = host};
    if (!mirror->buffer)
        return false;
    mirror_clear(ctx, mirror);
    if (!is_healthy(ctx)) {
        buffer_release(ctx, mirror->buffer);
        return false;
    }
    ctx->sync.mirrors = mirror;
    return true;
}

void mirror_clear(neap_ctx *ctx, struct mirror *mirror) {
    const struct buffer *buffer = mirror->buffer;
    memset(mirror->host, 0, buffer->bytes);
    launch_fill(ctx, &(struct fill_args){
                         .dtype = NEAP_U8, .count = (int64_t)buffer->bytes, .out = buffer->data});
}

void mirror_upload(neap_ctx *ctx, const struct mirror *mirror) {
    struct device *device = ctx->device;
    device->backend->upload(device, mirror->buffer->data, mirror->host, mirror->buffer->bytes);
    device_check(ctx);
}

void mirror_close(neap_ctx *ctx, struct mirror *mirror) {
    struct mirror **link = &ctx->sync.mirrors;
    while (*link && *link != mirror)
        link = &(*link)->next;
    if (!*link)
        return;
    *link = mirror->next;
    buffer_release(ctx, mirror->buffer);
}

struct fault_target fault_target(neap_ctx *ctx) {
    void *record = ctx->sync.fault_mirror.buffer->data;
    return (struct fault_target){record, {ctx->frame->path, ctx->frame->op}};
}

void fault_clear(neap_ctx *ctx) {
    mirror_clear(ctx, &ctx->sync.fault_mirror);
}

void device_check(neap_ctx *ctx) {
    struct device *device = ctx->device;
    if (device->failure[0] == '\0')
        return;
    fail(ctx, NEAP_ERROR_DEVICE, "%s: %s", device->name, device->failure);
    device->failure[0] = '\0';
}

static void report_fault(neap_ctx *ctx, const struct fault *fault) {
    const char *path = fault->site.path, *op = fault->site.op;
    switch (fault->code) {
    case FAULT_INDEX:
        fail_at(ctx, path, NEAP_ERROR_INDEX,
                "%s got the index %" PRId64 ", which is out of the range [0, %" PRId64 ")", op,
                fault->value, fault->limit);
        break;
    case FAULT_LENGTH:
        fail_at(ctx, path, NEAP_ERROR_INDEX,
                "%s wants lengths from 0 to the %" PRId64 " steps, got %" PRId64, op, fault->limit,
                fault->value);
        break;
    case FAULT_NOT_FINITE:
        fail_at(ctx, path, NEAP_ERROR_NOT_FINITE, "%s is not finite (NaN or infinity)", op);
        break;
    case FAULT_NAN:
        fail_at(ctx, path, NEAP_ERROR_NOT_FINITE, "%s%s gave the first NaN",
                fault->value ? "the derivative of " : "", op);
        break;
    case FAULT_FACTOR:
        fail_at(ctx, path, NEAP_ERROR_NOT_FINITE,
                "a stream's factor is 0, or NaN, or its size is not from the layer's least factor "
                "of %g to 2^24",
                float_from_bits((uint32_t)fault->value));
        break;
    case FAULT_ARGUMENT: fail_at(ctx, path, NEAP_ERROR_ARGUMENT, "%s", op); break;
    case FAULT_MISMATCH:
        if (fault->limit == 0)
            fail_at(ctx, path, NEAP_ERROR_REPLAY, "%s", op);
        else
            fail_at(ctx, path, NEAP_ERROR_REPLAY,
                    "%s (an element is off by %.3g, for a tolerance of %.3g)", op,
                    float_from_bits((uint32_t)fault->value),
                    float_from_bits((uint32_t)fault->limit));
        break;
    default:
        fail_at(ctx, path, NEAP_ERROR_REPLAY,
                "%s overflowed in a replay, but not in the first pass: a callback is impure", op);
    }
}

static void wait_for_device(neap_ctx *ctx, void *expects_overflow) {
    struct device *device = ctx->device;
    struct sync *sync = &ctx->sync;
    for (const struct mirror *mirror = sync->mirrors; mirror; mirror = mirror->next)
        device->backend->download(device, mirror->host, mirror->buffer->data,
                                  mirror->buffer->bytes);
    device->backend->synchronize(device);
    device_check(ctx);
    guards_inspect(ctx);
    if (sync->fault.code != FAULT_NONE && sync->on_fault)
        sync->on_fault(ctx);
    sync->on_fault = NULL;
    if (is_fatal(&sync->fault, *(const bool *)expects_overflow))
        report_fault(ctx, &sync->fault);
}

bool context_synchronize(neap_ctx *ctx) {
    if (!lacks_values(ctx)) /* or the mirrors keep what the real device said last */
        run_effect(ctx, (struct effect){.run = wait_for_device,
                                        .data = &ctx->sync.expects_overflow,
                                        .bytes = sizeof(bool),
                                        .is_barrier = true});
    return is_healthy(ctx);
}

neap_status neap_synchronize(neap_ctx *ctx) {
    if (ctx)
        loans_collect(ctx);
    if (is_healthy(ctx) && context_synchronize(ctx))
        guard_all_buffers(ctx);
    return neap_error(ctx);
}
