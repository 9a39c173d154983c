/* Repeats work that overflowed, and tells the ranges how it went. */
#include "reversible/engine/retry.h"

#include "reversible/engine/range.h"

static void tell_ranges(neap_ctx *ctx, void *outcome) {
    for (struct stream_range *range = *ranges_of(ctx); range; range = range->next)
        range_end_try(range, *(const enum try_outcome *)outcome);
}

static void conclude(neap_ctx *ctx, enum try_outcome outcome) {
    bool overflowed = is_healthy(ctx) && ctx->sync.fault.code == FAULT_RANGE;
    RUN_EFFECT(ctx, tell_ranges, outcome);
    if (overflowed)
        fault_clear(ctx);
}

void abandon_retry(neap_ctx *ctx) {
    conclude(ctx, TRY_ABANDONED);
}

/* Returns whether the work must be done again. */
static bool try_once(neap_ctx *ctx, void (*work)(void *user), void *user) {
    size_t mark = undo_begin(ctx);
    ctx->sync.expects_overflow = true;
    work(user);
    bool overflowed = context_synchronize(ctx) && ctx->sync.fault.code == FAULT_RANGE;
    ctx->sync.expects_overflow = false;
    undo_end(ctx, mark, !overflowed);
    conclude(ctx, overflowed ? TRY_REPEATS : TRY_SUCCEEDED);
    return overflowed && is_healthy(ctx);
}

void retry_on_overflow(neap_ctx *ctx, void (*work)(void *user), void *user) {
    /* A recomputation has the ranges with which its first pass succeeded. */
    if (ctx->sync.expects_overflow || ctx->horizon != 0) {
        work(user);
        return;
    }
    bool was_retrying = ctx->frame->retrying;
    size_t mark = undo_begin(ctx);
    uint64_t start = ++ctx->clock;
    while (try_once(ctx, work, user)) {
        ctx->frame->retrying = true;
        ctx->undone_from = start;
        ctx->undone_until = ++ctx->clock;
    }
    if (!is_healthy(ctx))
        abandon_retry(ctx);
    undo_end(ctx, mark, is_healthy(ctx));
    ctx->frame->retrying = was_retrying;
}
