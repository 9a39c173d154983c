/* Kernel launches, synchronisation, and the errors that faults become. */
#include "runtime/sync.h"

#include "capture/graph.h"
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

static bool is_error(const neap_ctx *ctx, const struct fault *fault) {
    return fault->code != FAULT_NONE && !(fault->code == FAULT_RANGE && ctx->sync.expects_overflow);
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
    case FAULT_ARGUMENT: fail_at(ctx, path, NEAP_ERROR_ARGUMENT, "%s", op); break;
    case FAULT_MISMATCH: fail_at(ctx, path, NEAP_ERROR_REPLAY, "%s", op); break;
    default:
        fail_at(ctx, path, NEAP_ERROR_REPLAY,
                "%s overflowed in a replay, but not in the first pass: a callback is impure", op);
    }
}

bool context_synchronize(neap_ctx *ctx) {
    struct device *device = ctx->device;
    struct sync *sync = &ctx->sync;
    if (is_dry(ctx)) /* the mirrors keep what the real device said last */
        return is_healthy(ctx);
    transcribe_wait(ctx);
    for (const struct mirror *mirror = sync->mirrors; mirror; mirror = mirror->next)
        device->backend->download(device, mirror->host, mirror->buffer->data,
                                  mirror->buffer->bytes);
    device->backend->synchronize(device);
    device_check(ctx);
    guards_inspect(ctx);
    if (sync->fault.code != FAULT_NONE && sync->unverified_grads)
        discard_gradients(ctx);
    sync->unverified_grads = false;
    if (is_error(ctx, &sync->fault))
        report_fault(ctx, &sync->fault);
    return is_healthy(ctx);
}

neap_status neap_synchronize(neap_ctx *ctx) {
    if (ctx)
        loans_collect(ctx);
    if (is_healthy(ctx) && context_synchronize(ctx))
        guard_all_buffers(ctx);
    return neap_error(ctx);
}

static void launch(neap_ctx *ctx, const struct kernel_kind *kind, struct device_call call,
                   size_t argument_bytes, neap_key *key, size_t scratch_bytes) {
    struct buffer *scratch =
        scratch_bytes ? buffer_new(ctx, scratch_bytes, NEAP_MEMORY_WORKSPACE) : NULL;
    if (scratch_bytes && !scratch)
        return;
    call.scratch = scratch ? scratch->data : NULL;
    if (ctx->transcript)
        transcribe_launch(ctx, kind, call, argument_bytes, key);
    if (ctx->observer && !is_dry(ctx))
        observe_call(ctx, &call, kernel_site(ctx, kind));
    else
        call.run(ctx->device, call.args, call.scratch);
    device_check(ctx);
    buffer_release(ctx, scratch);
    /* Where looking costs nothing, a fault stops the very call that raised it. */
    if (!ctx->device->queued && ctx->opened && !is_dry(ctx) &&
        is_error(ctx, fault_target(ctx).record))
        context_synchronize(ctx);
}

static size_t update_bytes(const struct update_args *args) {
    return offsetof(struct update_args, items) + (size_t)args->item_count * sizeof *args->items;
}

#define KEY_AT(arguments, member, args) \
    ((neap_key *)(void *)((char *)(args) + offsetof(struct arguments, member)))

/* clang-format off */
/* The random key in a kernel's arguments, which a playback moves to its own step, or NULL. */
#define KEY_IN(args)                                                        \
    _Generic(args,                                                          \
        struct dropout_args *: KEY_AT(dropout_args, key, args),             \
        struct random_args *: KEY_AT(random_args, key, args),               \
        struct attention_args *: KEY_AT(attention_args, dropout.key, args), \
        default: NULL)

/* How much of a kernel's arguments a transcript must keep. */
#define BYTES_IN(args)                                                  \
    _Generic(args,                                                      \
        const struct update_args *: update_bytes((const void *)(args)), \
        default: sizeof *(args))
/* clang-format on */

#define DEFINE_LAUNCH(name, arguments)                                                       \
    static void call_##name(struct device *device, const void *args, void *scratch) {        \
        device->kernels.name.run(device, args, scratch);                                     \
    }                                                                                        \
                                                                                             \
    void launch_##name(neap_ctx *ctx, const struct arguments *args) {                        \
        if (!is_healthy(ctx))                                                                \
            return;                                                                          \
        const struct kernels *kernels = &ctx->device->kernels;                               \
        size_t bytes = kernels->name.scratch ? kernels->name.scratch(ctx->device, args) : 0; \
        struct arguments own; /* for a transcript to take its mark off the key */            \
        neap_key *key = ctx->transcript ? KEY_IN(&own) : NULL;                               \
        if (key)                                                                             \
            own = *args;                                                                     \
        struct device_call call = {.run = call_##name, .args = key ? &own : args};           \
        launch(ctx, &kernel_kinds.name, call, BYTES_IN(args), key, bytes);                   \
    }
FOR_EACH_KERNEL(DEFINE_LAUNCH)

void copy_regardless(neap_ctx *ctx, void *to, void *from, size_t bytes) {
    struct copy_args args = {.out_dtype = NEAP_U8,
                             .x_dtype = NEAP_U8,
                             .walk = {.rank = 1, .count = (int64_t)bytes, .dims = {(int64_t)bytes}},
                             .out = {to, {1}},
                             .x = {from, {1}}};
    if (bytes == 0)
        return;
    transcribe_launch(ctx, &kernel_kinds.copy,
                      (struct device_call){.run = call_copy, .args = &args}, sizeof args, NULL);
    call_copy(ctx->device, &args, NULL);
    device_check(ctx);
}
