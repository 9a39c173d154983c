/* Changes to layers' state that count once. */
#include "neap/layers.h"

#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/digest.h"
#include "tensor/values.h"

static void revert_state(neap_ctx *ctx, const struct undo *undo) {
    const struct tensor *state = undo->subject, *old = undo->old;
    copy_regardless(ctx, state->buffer->data, old->buffer->data, state->buffer->bytes);
    state->buffer->version++;
}

static void release_state(const struct undo *undo) {
    tensor_release(undo->subject);
    tensor_release(undo->old);
}

/* Keeps a view, since a stateless call may give the handle other memory before it is undone. */
static bool back_up(const struct tensor *state) {
    neap_ctx *ctx = state->ctx;
    struct tensor *view = tensor_view(state), *old = tensor_copy(state);
    if (!is_healthy(ctx) ||
        !undo_add(ctx, (struct undo){revert_state, release_state, view, old, 0}))
        return false;
    tensor_adopt(view);
    tensor_adopt(old);
    struct backup backup = {handle_of(state), state->buffer->data, old->buffer->data,
                            state->buffer->bytes};
    if (!state->is_scratch_state) {
        NOTIFY(ctx, backup, &backup);
    }
    return true;
}

static void update_state(struct tensor *state, const struct tensor *value) {
    neap_ctx *ctx = state->ctx;
    if (state->owner != OWNER_LIBRARY || state->origin) {
        fail_op(ctx, NEAP_ERROR_ARGUMENT, "wants a tensor that neap_state made");
        return;
    }
    if (ctx->frame->recomputing && !state->is_scratch_state)
        return;
    if (ctx->undo.depth == 0 || back_up(state))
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
    return ctx && (ctx->frame->recomputing || ctx->frame->retrying || ctx->sandbox);
}
