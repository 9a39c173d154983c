/* Dry runs, as an observer in a sandbox. */
#include "budget/dry_run.h"

#include "neap/plan.h"
#include "runtime/hash.h"
#include "tensor/digest.h"

#include <stdlib.h>

enum { MOST_KERNEL_CALLS = 20000000 };

bool neap_is_dry(const neap_ctx *ctx) {
    if (ctx)
        digest_excuse(ctx);
    return ctx && lacks_values(ctx);
}

/* A value would be zero, say, which could steer a loop anywhere and perhaps for ever. Returns
 * whether it has refused. */
static bool refuse_crossing(neap_ctx *ctx, enum crossing crossing) {
    static const char *const events[] = {[CROSSING_READ] = "a value is read",
                                         [CROSSING_NEXT_BATCH] = "a batcher moves on",
                                         [CROSSING_LEND] = "a tensor is lent"};
    if (!events[crossing] || ctx->frame == &ctx->top_frame)
        return false;
    fail(ctx, NEAP_ERROR_ARGUMENT,
         "%s inside the step, which a dry run cannot follow: guard that with neap_is_dry, "
         "and then take the longest course that the step can",
         events[crossing]);
    return true;
}

struct dry_context {
    struct resource resource;
    struct observer observer;
    neap_ctx *ctx;
};

static void cross_in_context(struct observer *self, enum crossing crossing) {
    refuse_crossing(CONTAINER_OF(self, struct dry_context, observer)->ctx, crossing);
}

static void stop_watching(struct resource *resource) {
    struct dry_context *watch = CONTAINER_OF(resource, struct dry_context, resource);
    observer_remove(watch->ctx, &watch->observer);
    free(watch);
}

bool watch_dry_context(neap_ctx *ctx) {
    static const struct observer_type type = {.crossing = cross_in_context};
    struct dry_context *watch = host_allocate(ctx, 1, sizeof *watch);
    if (!watch)
        return false;
    watch->ctx = ctx;
    observer_add(ctx, &watch->observer, &type);
    context_own(ctx, &watch->resource, stop_watching);
    return true;
}

static struct dry_run *run_of(struct observer *observer) {
    return CONTAINER_OF(observer, struct dry_run, observer);
}

static void note_allocation(struct observer *self, const struct extent *extent) {
    struct dry_run *run = run_of(self);
    run->requests = hash_number(run->requests, extent->requested);
    if (extent->offset + extent->bytes > run->reach)
        run->reach = extent->offset + extent->bytes;
}

static void note_launch(struct observer *self, const struct kernel_kind *kind,
                        struct device_call call) {
    if (run_of(self)->ctx->frame->recomputing)
        run_of(self)->recomputed_flops += kind->cost(call.args).flops;
}

static void note_release(struct observer *self, const struct extent *extent) {
    run_of(self)->requests = hash_number(run_of(self)->requests, ~extent->offset);
}

static void note_overflow(struct observer *self, size_t needed) {
    run_of(self)->overflowed = true;
}

static void cross_in_run(struct observer *self, enum crossing crossing) {
    run_of(self)->is_unforeseeable |= refuse_crossing(run_of(self)->ctx, crossing);
}

static const struct observer_type run_type = {.allocated = note_allocation,
                                              .freed = note_release,
                                              .exhausted = note_overflow,
                                              .launching = note_launch,
                                              .crossing = cross_in_run,
                                              .needs_still_arena = true};

void dry_run_begin(neap_ctx *ctx, struct dry_run *run, size_t limit) {
    loans_collect(ctx);
    pager_finish_moves(ctx);
    *run = (struct dry_run){.ctx = ctx,
                            .arena = ctx->arena,
                            .top_frame = ctx->top_frame,
                            .on_fault = ctx->sync.on_fault};
    bookmark_open(ctx, &run->bookmark);
    dry_device_init(&run->dry, real_device_of(ctx->device));
    run->dry.most_kernel_calls = MOST_KERNEL_CALLS;
    ctx->device = ctx->arena.device = &run->dry.device;
    ctx->arena.capacity = limit;
    ctx->top_frame.id = ++ctx->frame_count; /* so that its calls of layers do not count */
    neap_reset_peaks(ctx);
    observer_add(ctx, &run->observer, &run_type);
    sandbox_open(ctx, &run->sandbox);
    run->scope = scope_open(ctx, is_recording(ctx));
}

void dry_run_clear_error(neap_ctx *ctx) {
    if (!ctx->opened)
        return;
    ctx->status = NEAP_OK;
    ctx->message[0] = '\0';
}

/* Such tensors have no values, and perhaps no memory, so the context cannot go on. */
static void check_nothing_is_left(neap_ctx *ctx, const struct arena *before) {
    bool is_as_before = bookmark_close(ctx);
    for (int kind = 0; kind < ARENA_TALLIES; kind++)
        is_as_before &= ctx->arena.live[kind] <= before->live[kind];
    if (is_as_before)
        return;
    dry_run_clear_error(ctx);
    fail(ctx, NEAP_ERROR_ARGUMENT,
         "the step makes weights, state or a cache, which its dry run cannot take back: make "
         "them before the step, or choose a policy other than auto");
    ctx->opened = false;
}

void dry_run_end(neap_ctx *ctx, struct dry_run *run) {
    scope_close(ctx, run->scope);
    if (release_sandboxed(ctx))
        handles_of(ctx)->stale_hint =
            "; if it was kept in a dry run, guard neap_keep with neap_is_dry";
    sandbox_close(ctx);
    observer_remove(ctx, &run->observer);
    if (run->overflowed)
        dry_run_clear_error(ctx);

    const struct arena *before = &run->arena;
    check_nothing_is_left(ctx, before);
    ctx->device = ctx->arena.device = before->device;
    ctx->arena.capacity = before->capacity;
    ctx->arena.held = before->held;
    memcpy(ctx->arena.peak, before->peak, sizeof before->peak);
    ctx->top_frame = run->top_frame;
    ctx->sync.on_fault = run->on_fault;
}
