/* Repeats work that overflowed, and tells the watchers how it went. */
#include "reversible/engine/retry.h"

#include "capture/graph.h"
#include "layers/tree/tree.h"

void watcher_add(neap_ctx *ctx, struct watcher *watcher) {
    watcher->next = ctx->tree->watchers;
    ctx->tree->watchers = watcher;
}

void watcher_remove(neap_ctx *ctx, struct watcher *watcher) {
    struct watcher **link = &ctx->tree->watchers;
    while (*link && *link != watcher)
        link = &(*link)->next;
    if (*link)
        *link = watcher->next;
}

int watcher_count(const neap_ctx *ctx) {
    int count = 0;
    for (const struct watcher *watcher = ctx->tree->watchers; watcher; watcher = watcher->next)
        count++;
    return count;
}

static void tell_watchers(neap_ctx *ctx, void *outcome) {
    for (struct watcher *watcher = ctx->tree->watchers; watcher; watcher = watcher->next)
        watcher->end_attempt(watcher, *(const enum attempt_outcome *)outcome);
}

static void conclude(neap_ctx *ctx, enum attempt_outcome outcome) {
    bool overflowed = is_healthy(ctx) && ctx->sync.fault.code == FAULT_RANGE;
    tell_watchers(ctx, &outcome);
    transcribe_cue(ctx, tell_watchers, &outcome, sizeof outcome);
    if (overflowed) {
        fault_clear(ctx);
        transcript_spoil(ctx);
    }
}

void abandon_attempt(neap_ctx *ctx) {
    conclude(ctx, ATTEMPT_ABANDONED);
}

/* Returns whether the work must be done again. */
static bool try_once(neap_ctx *ctx, void (*work)(void *user), void *user) {
    size_t mark = journal_open(ctx);
    ctx->sync.expects_overflow = true;
    work(user);
    bool overflowed = context_synchronize(ctx) && ctx->sync.fault.code == FAULT_RANGE;
    ctx->sync.expects_overflow = false;
    journal_close(ctx, mark, !overflowed);
    conclude(ctx, overflowed ? ATTEMPT_REPEATS : ATTEMPT_SUCCEEDED);
    return overflowed && is_healthy(ctx);
}

void attempt(neap_ctx *ctx, void (*work)(void *user), void *user) {
    /* A replay has the ranges with which its first pass succeeded. */
    if (ctx->sync.expects_overflow || ctx->tape.horizon != 0) {
        work(user);
        return;
    }
    bool was_retrying = ctx->frame->retrying;
    size_t mark = journal_open(ctx);
    uint64_t start = ++ctx->tape.clock;
    while (try_once(ctx, work, user)) {
        ctx->frame->retrying = true;
        ctx->tape.undone_from = start;
        ctx->tape.undone_until = ++ctx->tape.clock;
    }
    if (!is_healthy(ctx))
        abandon_attempt(ctx);
    journal_close(ctx, mark, is_healthy(ctx));
    ctx->frame->retrying = was_retrying;
}

void start_step(neap_ctx *ctx) {
    for (struct watcher *watcher = ctx->tree->watchers; watcher && !is_dry(ctx);
         watcher = watcher->next)
        watcher->begin_step(watcher);
}

void finish_step(neap_ctx *ctx) {
    for (struct watcher *watcher = ctx->tree->watchers; watcher; watcher = watcher->next)
        watcher->end_step(watcher);
    neap_set_step(ctx, neap_step(ctx) + 1);
}
