/* Transactions and sandboxes. */
#include "runtime/undo.h"

#include "runtime/context.h"

#include <stdlib.h>

static bool append(neap_ctx *ctx, struct undo_log *log, struct undo undo) {
    struct undo *entries = host_grow(ctx, log->entries, log->count, sizeof undo);
    if (!entries)
        return false;
    log->entries = entries;
    entries[log->count++] = undo;
    return true;
}

static void unwind(neap_ctx *ctx, struct undo_log *log, size_t mark, bool reverts) {
    while (log->count > mark) {
        struct undo undo = log->entries[--log->count];
        if (reverts)
            undo.revert(ctx, &undo);
        if (undo.release)
            undo.release(&undo);
    }
}

size_t undo_begin(neap_ctx *ctx) {
    ctx->undo.depth++;
    return ctx->undo.count;
}

void undo_end(neap_ctx *ctx, size_t mark, bool keep_changes) {
    if (--ctx->undo.depth > 0 && keep_changes)
        return;
    if (!keep_changes) {
        NOTIFY(ctx, host_access, &ctx->undo);
    }
    unwind(ctx, &ctx->undo, mark, !keep_changes);
}

bool undo_add(neap_ctx *ctx, struct undo undo) {
    return append(ctx, &ctx->undo, undo);
}

static void revert_number(neap_ctx *ctx, const struct undo *undo) {
    tracked_set(ctx, undo->subject, undo->number);
}

void undoably_set(neap_ctx *ctx, struct tracked *number, int64_t value) {
    struct undo undo = {.revert = revert_number, .subject = number, .number = tracked_peek(number)};
    if ((!ctx->sandbox || append(ctx, &ctx->sandbox->log, undo)) &&
        (ctx->undo.depth == 0 || undo_add(ctx, undo)))
        tracked_set(ctx, number, value);
}

bool transaction_prepare(const neap_ctx *ctx, const struct transaction *transaction) {
    if (transaction->prepare)
        transaction->prepare(transaction->user);
    return is_healthy(ctx);
}

bool transaction_is_kept(const neap_ctx *ctx, const struct transaction *transaction) {
    return is_healthy(ctx) && (!transaction->is_kept || transaction->is_kept(transaction->user));
}

void transaction_run(neap_ctx *ctx, const struct transaction *transaction) {
    size_t mark = undo_begin(ctx);
    transaction->run(transaction->user);
    undo_end(ctx, mark, transaction_is_kept(ctx, transaction));
}

void sandbox_open(neap_ctx *ctx, struct sandbox *sandbox) {
    *sandbox = (struct sandbox){.since = ctx->clock};
    ctx->sandbox = sandbox;
}

void sandbox_close(neap_ctx *ctx) {
    unwind(ctx, &ctx->sandbox->log, 0, true);
    free(ctx->sandbox->log.entries);
    ctx->sandbox = NULL;
}

void sandbox_add(neap_ctx *ctx, struct undo undo) {
    if (ctx->sandbox)
        append(ctx, &ctx->sandbox->log, undo);
}
