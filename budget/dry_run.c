/* Rehearsals. */
#include "budget/dry_run.h"

#include "neap/plan.h"
#include "tensor/digest.h"

#include <stdlib.h>

enum { MOST_KERNEL_CALLS = 20000000 };

bool neap_is_dry(const neap_ctx *ctx) {
    if (ctx)
        digest_excuse(ctx);
    return ctx && is_dry(ctx);
}

void rehearsal_begin(neap_ctx *ctx, struct rehearsal *rehearsal, size_t limit) {
    loans_collect(ctx);
    *rehearsal = (struct rehearsal){.start_time = ctx->tape.clock,
                                    .arena = ctx->arena,
                                    .top_frame = ctx->top_frame,
                                    .unverified_grads = ctx->sync.unverified_grads};
    dry_device_init(&rehearsal->dry, real_device_of(ctx->device));
    rehearsal->dry.most_kernel_calls = MOST_KERNEL_CALLS;
    ctx->device = ctx->arena.device = &rehearsal->dry.device;
    ctx->arena.capacity = limit;
    ctx->rehearsal = rehearsal;
    ctx->top_frame.id = ++ctx->frame_count; /* so that its calls of layers do not count */
    neap_reset_peaks(ctx);
    rehearsal->scope = scope_open(ctx, is_recording(ctx));
}

void rehearsal_defer(neap_ctx *ctx, void (*undo)(void *subject), void *subject) {
    struct rehearsal *rehearsal = ctx->rehearsal;
    struct undoing *all =
        rehearsal ? host_grow(ctx, rehearsal->undoings, rehearsal->undoing_count, sizeof *all)
                  : NULL;
    if (!all)
        return;
    rehearsal->undoings = all;
    all[rehearsal->undoing_count++] = (struct undoing){undo, subject};
}

bool require_foreseeable(neap_ctx *ctx, const char *event) {
    if (!is_dry(ctx) || ctx->frame == &ctx->top_frame)
        return true;
    if (ctx->rehearsal)
        ctx->rehearsal->is_unforeseeable = true;
    return fail(ctx, NEAP_ERROR_ARGUMENT,
                "%s inside the step, which a dry run cannot follow: guard that with neap_is_dry, "
                "and then take the longest course that the step can",
                event);
}

void rehearsal_forgive(neap_ctx *ctx) {
    if (!ctx->opened)
        return;
    ctx->status = NEAP_OK;
    ctx->message[0] = '\0';
}

static void release_kept_tensors(neap_ctx *ctx) {
    struct tensor *tensor = ctx->handles.scopes[0].newest;
    while (tensor) {
        struct tensor *older = tensor->older;
        if (tensor->is_rehearsed) {
            ctx->handles.has_ended_kept = true;
            tensor_release(tensor);
        }
        tensor = older;
    }
}

/* Such tensors have no values, and perhaps no memory, so the context cannot go on. */
static void check_nothing_is_left(neap_ctx *ctx, const struct arena *before) {
    for (int kind = 0; kind < ARENA_TALLIES; kind++) {
        if (ctx->arena.live[kind] <= before->live[kind])
            continue;
        rehearsal_forgive(ctx);
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "the step makes weights, state or a cache, which its dry run cannot take back: make "
             "them before the step, or choose a policy other than auto");
        ctx->opened = false;
    }
}

void rehearsal_end(neap_ctx *ctx, struct rehearsal *rehearsal) {
    scope_close(ctx, rehearsal->scope);
    release_kept_tensors(ctx);
    while (rehearsal->undoing_count > 0) {
        struct undoing undoing = rehearsal->undoings[--rehearsal->undoing_count];
        undoing.undo(undoing.subject);
    }
    free(rehearsal->undoings);
    if (rehearsal->overflowed)
        rehearsal_forgive(ctx);

    const struct arena *before = &rehearsal->arena;
    check_nothing_is_left(ctx, before);
    ctx->device = ctx->arena.device = before->device;
    ctx->arena.capacity = before->capacity;
    ctx->arena.held = before->held;
    memcpy(ctx->arena.peak, before->peak, sizeof before->peak);
    ctx->top_frame = rehearsal->top_frame;
    ctx->sync.unverified_grads = rehearsal->unverified_grads;
    ctx->rehearsal = NULL;
}
