/* Loans. A borrower's thread never touches the arena: it leaves its loan on a list, from which the
 * context's own thread collects it. */
#include "runtime/memory/loan.h"

#include "runtime/context.h"

#include <stdlib.h>

void keeper_let_go(struct keeper *keeper) {
    if (atomic_fetch_sub(&keeper->holders, 1) == 1)
        keeper->release(keeper);
}

void loan_open(neap_ctx *ctx, struct loan *loan, struct buffer *buffer) {
    if (buffer->keeper) {
        *loan = (struct loan){.keeper = buffer->keeper};
    } else {
        *loan = (struct loan){.keeper = &ctx->lender.keeper, .buffer = buffer};
        buffer->references++;
        buffer->loans++;
    }
    atomic_fetch_add(&loan->keeper->holders, 1);
}

void loan_return(struct loan *loan) {
    struct keeper *keeper = loan->keeper;
    if (loan->buffer) {
        struct lender *lender = CONTAINER_OF(keeper, struct lender, keeper);
        struct loan *first = atomic_load(&lender->returned);
        do
            loan->next = first;
        while (!atomic_compare_exchange_weak(&lender->returned, &first, loan));
    } else {
        free(loan);
    }
    keeper_let_go(keeper);
}

void loans_collect(neap_ctx *ctx) {
    if (!atomic_load(&ctx->lender.returned) || observer_needs(ctx).still_arena)
        return;
    struct loan *loan = atomic_exchange(&ctx->lender.returned, NULL);
    while (loan) {
        struct loan *next = loan->next;
        loan->buffer->loans--;
        buffer_release(ctx, loan->buffer);
        free(loan);
        loan = next;
    }
}

struct buffer *buffer_borrow(neap_ctx *ctx, void *data, struct keeper *keeper, bool is_read_only) {
    struct buffer *buffer = buffer_new(ctx, 0, NEAP_MEMORY_ACTIVATIONS);
    if (!buffer)
        return NULL;
    atomic_fetch_add(&keeper->holders, 1);
    buffer->data = data;
    buffer->keeper = keeper;
    buffer->is_read_only = is_read_only;
    return buffer;
}

static void finish_queued_work(neap_ctx *ctx) {
    if (!ctx->device->queued)
        return;
    ctx->device->backend->synchronize(ctx->device);
    device_check(ctx);
}

void buffer_give_back(neap_ctx *ctx, const struct buffer *buffer) {
    finish_queued_work(ctx);
    keeper_let_go(buffer->keeper);
}

void lender_close(neap_ctx *ctx) {
    if (atomic_load(&ctx->lender.keeper.holders) > 1)
        finish_queued_work(ctx);
    keeper_let_go(&ctx->lender.keeper);
}
