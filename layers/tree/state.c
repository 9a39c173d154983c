/* Changes to layers' state that count once. */
#include "layers/tree/state.h"

#include "capture/graph.h"
#include "layers/tree/tree.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/digest.h"
#include "tensor/values.h"
#include "train/snapshot.h"

size_t journal_open(neap_ctx *ctx) {
    ctx->tree->journal.depth++;
    return ctx->tree->journal.count;
}

static void undo(neap_ctx *ctx, const struct journal_entry *entry) {
    if (entry->setting) {
        entry->setting->value = entry->old_setting;
        return;
    }
    struct buffer *buffer = entry->state->buffer;
    copy_regardless(ctx, buffer->data, entry->old_state->buffer->data, buffer->bytes);
    buffer->version++;
}

/* A playback has to undo the same changes, if it comes to that. */
static void transcribe_entry(neap_ctx *ctx, const struct journal_entry *entry) {
    if (entry->outlives_capture)
        transcribe_backup(ctx, (struct backup){.position = entry->copied_at,
                                               .bytes = entry->state->buffer->bytes,
                                               .state = entry->state->buffer->data,
                                               .copy = entry->old_state->buffer->data});
}

void journal_close(neap_ctx *ctx, size_t mark, bool keep_changes) {
    struct journal *journal = &ctx->tree->journal;
    if (--journal->depth > 0 && keep_changes)
        return;
    if (journal->depth == 0 && !keep_changes)
        transcript_spoil(ctx);
    while (journal->count > mark) {
        const struct journal_entry *entry = &journal->entries[--journal->count];
        if (keep_changes)
            transcribe_entry(ctx, entry);
        else
            undo(ctx, entry);
        tensor_release(entry->state);
        tensor_release(entry->old_state);
    }
}

static bool append(neap_ctx *ctx, struct journal_entry entry) {
    struct journal *journal = &ctx->tree->journal;
    struct journal_entry *entries = host_grow(ctx, journal->entries, journal->count, sizeof entry);
    if (!entries)
        return false;
    journal->entries = entries;
    entries[journal->count++] = entry;
    tensor_adopt(entry.state);
    tensor_adopt(entry.old_state);
    return true;
}

void journal_set(neap_ctx *ctx, struct setting *setting, int value) {
    if (is_dry(ctx))
        return;
    struct journal_entry entry = {.setting = setting, .old_setting = setting->value};
    if (ctx->tree->journal.depth == 0 || append(ctx, entry))
        setting->value = value;
}

static void update_state(struct tensor *state, const struct tensor *value) {
    neap_ctx *ctx = state->ctx;
    if (state->owner != OWNER_LIBRARY || state->origin) {
        fail_op(ctx, NEAP_ERROR_ARGUMENT, "wants a tensor that neap_state made");
        return;
    }
    if (ctx->frame->replaying && !state->is_scratch_state)
        return;
    snapshot_note(state);
    if (ctx->tree->journal.depth > 0) {
        /* A view, since a stateless call may give the handle other memory before it is undone. */
        struct journal_entry entry = {.state = tensor_view(state), .old_state = tensor_copy(state)};
        entry.outlives_capture = is_resident(state) && !state->is_scratch_state;
        entry.copied_at = transcript_position(ctx);
        if (!is_healthy(ctx) || !append(ctx, entry))
            return;
    }
    tensor_assign(state, value);
}

void neap_update_state(neap_tensor state, neap_tensor value) {
    struct call call = {.op = "update_state"};
    struct tensor *to = call_operand(&call, state);
    const struct tensor *from = call_operand(&call, value);
    if (call_begin(&call))
        update_state(to, from);
    call_end_status(&call);
}

bool neap_is_rerun(const neap_ctx *ctx) {
    if (ctx)
        digest_excuse(ctx);
    return ctx && (ctx->frame->replaying || ctx->frame->retrying || ctx->rehearsal);
}
