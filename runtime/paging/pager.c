/* Chooses what is kept, and takes the turns. */
#include "runtime/paging/pager.h"

#include "runtime/context.h"

#include <stdlib.h>

bool homes_add(neap_ctx *ctx, struct homes *homes, struct home *home) {
    if (homes->count == homes->room) {
        struct home **at = host_grow(ctx, homes->at, homes->count, sizeof(struct home *));
        if (!at)
            return false;
        homes->at = at;
        homes->room = homes->count ? 2 * homes->count : 1;
    }
    homes->at[homes->count++] = home;
    return true;
}

void pager_close(neap_ctx *ctx) {
    struct pager *pager = &ctx->pager;
    while (pager->newest) /* of buffers that are still lent */
        home_close(ctx, pager->newest);
    mover_close(ctx, pager->mover);
    for (int kind = 0; kind < STORE_KINDS; kind++)
        store_close(ctx, &pager->stores[kind]);
    free(pager->visitors.at);
    free(pager->wishes.at);
    *pager = (struct pager){0};
}

void pager_set_paging(neap_ctx *ctx, struct paging paging) {
    struct pager *pager = &ctx->pager;
    pager->is_settled &= paging.is_planned == pager->paging.is_planned &&
                         paging.kept_bytes == pager->paging.kept_bytes &&
                         paging.kept_input_bytes == pager->paging.kept_input_bytes;
    pager->paging = paging;
}

static bool is_input(const struct home *home) {
    return home->kind == NEAP_MEMORY_ACTIVATIONS;
}

struct homed_bytes pager_count(const neap_ctx *ctx) {
    struct homed_bytes count = {0};
    for (const struct home *home = ctx->pager.oldest; home; home = home->newer) {
        int64_t bytes = is_input(home) ? 0 : (int64_t)home->buffer->bytes;
        count.all += bytes;
        count.able_to_leave += home_can_leave(ctx, home) ? bytes : 0;
        count.largest = bytes > count.largest ? bytes : count.largest;
    }
    return count;
}

/* Those that cost the most traffic for their bytes are the first to be kept. */
enum priority {
    PRIORITY_HOMELESS,
    PRIORITY_TRAINED,
    PRIORITY_GRADIENT,
    PRIORITY_STATE,
    PRIORITY_FROZEN,
    PRIORITY_INPUT
};

static enum priority priority_of(const neap_ctx *ctx, const struct home *home) {
    if (is_input(home))
        return PRIORITY_INPUT;
    if (!home_can_leave(ctx, home))
        return PRIORITY_HOMELESS;
    if (home->kind == NEAP_MEMORY_WEIGHTS)
        return home->is_trained ? PRIORITY_TRAINED : PRIORITY_FROZEN;
    return home->kind == NEAP_MEMORY_GRADIENTS ? PRIORITY_GRADIENT : PRIORITY_STATE;
}

/* Without a plan. If not all fits, it leaves room for two of the largest and for activations, so
 * that these stay together at the top, and do not cut up the room that evicting would free. */
static int64_t bytes_likely_to_fit(const neap_ctx *ctx) {
    struct homed_bytes homed = pager_count(ctx);
    int64_t room = (int64_t)ctx->arena.capacity;
    room = ctx->budget < room ? ctx->budget : room;
    if (homed.all < room)
        return ALL_BYTES;
    room -= homed.all - homed.able_to_leave + 2 * homed.largest;
    return room / 4 * 3;
}

static void choose_kept(neap_ctx *ctx) {
    struct pager *pager = &ctx->pager;
    int64_t left = pager->paging.is_planned ? pager->paging.kept_bytes : bytes_likely_to_fit(ctx);
    pager->is_streaming = left != ALL_BYTES;
    int64_t alignment = (int64_t)ctx->device->alignment;
    for (enum priority priority = PRIORITY_HOMELESS; priority < PRIORITY_INPUT; priority++) {
        for (struct home *home = pager->oldest; home; home = home->newer) {
            if (priority_of(ctx, home) != priority)
                continue;
            int64_t bytes = ((int64_t)home->buffer->bytes + alignment - 1) & -alignment;
            home_keep(ctx, home, priority == PRIORITY_HOMELESS || bytes <= left);
            left -= home->is_kept && priority != PRIORITY_HOMELESS ? bytes : 0;
        }
    }
}

/* An input stays while anyone else can see it. */
static bool may_go(const neap_ctx *ctx, const struct home *home) {
    return home->buffer->extent && home->used_in != ctx->pager.op && home_can_leave(ctx, home) &&
           (!is_input(home) || home->buffer->references == 1);
}

static bool is_unwanted(const neap_ctx *ctx, const struct home *home) {
    return home->wished_for != ctx->pager.turn && may_go(ctx, home);
}

/* With `lets_linger`, those that have to be written keep their room until the next time. */
static void send_away(neap_ctx *ctx, bool lets_linger) {
    struct homes *visitors = &ctx->pager.visitors;
    ctx->pager.turn++;
    for (size_t i = visitors->count; i-- > 0;)
        if (visitors->at[i]->is_leaving && is_unwanted(ctx, visitors->at[i]))
            home_leave(ctx, visitors->at[i]);
    for (size_t i = visitors->count; i-- > 0;)
        if (is_unwanted(ctx, visitors->at[i]))
            home_start_leaving(ctx, visitors->at[i]);
    for (size_t i = visitors->count; i-- > 0;) {
        struct home *home = visitors->at[i];
        if (is_unwanted(ctx, home) && !(lets_linger && home->is_leaving && !home->is_fresh))
            home_leave(ctx, home);
    }
}

/* One at a time, so that no long queue of moves takes the host's memory. */
static void settle(neap_ctx *ctx) {
    struct pager *pager = &ctx->pager;
    choose_kept(ctx);
    send_away(ctx, false);
    for (enum priority priority = PRIORITY_HOMELESS; priority < PRIORITY_INPUT; priority++) {
        for (struct home *home = pager->oldest; home && is_healthy(ctx); home = home->newer) {
            if (home->is_kept && priority_of(ctx, home) == priority) {
                home_fetch(ctx, home, false);
                home_await(ctx, home);
            }
        }
    }
    mover_rest(pager->visitors.count == 0 ? pager->mover : NULL);
    pager->is_settled = is_healthy(ctx);
}

void pager_settle(neap_ctx *ctx) {
    struct pager *pager = &ctx->pager;
    pager_begin_op(pager);
    if (is_healthy(ctx) && pager->gives_homes && (!pager->is_settled || pager->is_streaming))
        settle(ctx);
}

bool pager_is_streaming(neap_ctx *ctx) {
    if (!ctx->pager.is_settled)
        pager_settle(ctx);
    return ctx->pager.is_streaming && is_healthy(ctx);
}

void pager_wish(neap_ctx *ctx, const struct buffer *buffer) {
    struct pager *pager = &ctx->pager;
    struct home *home = buffer ? buffer->home : NULL;
    if (home && !home->is_kept && home->wished_for != pager->turn + 1 &&
        homes_add(ctx, &pager->wishes, home))
        home->wished_for = pager->turn + 1;
}

void pager_wish_ahead(neap_ctx *ctx, const struct buffer *buffer) {
    if (!ctx->pager.paging.is_frugal)
        pager_wish(ctx, buffer);
}

void pager_turn(neap_ctx *ctx) {
    struct pager *pager = &ctx->pager;
    pager_begin_op(pager);
    if (pager->is_streaming && is_healthy(ctx))
        send_away(ctx, !pager->paging.is_frugal);
    for (size_t i = 0; i < pager->wishes.count && is_healthy(ctx); i++)
        home_fetch(ctx, pager->wishes.at[i], false);
    pager->wishes.count = 0;
}

void pager_finish_moves(neap_ctx *ctx) {
    struct homes *visitors = &ctx->pager.visitors;
    for (size_t i = visitors->count; i-- > 0;)
        home_await(ctx, visitors->at[i]);
    mover_rest(ctx->pager.mover);
}

void pager_flush(neap_ctx *ctx) {
    pager_begin_op(&ctx->pager);
    if (ctx->pager.visitors.count > 0 && is_healthy(ctx))
        send_away(ctx, false);
    pager_finish_moves(ctx);
}

static bool evict(neap_ctx *ctx, struct home *home) {
    home_start_leaving(ctx, home);
    home_leave(ctx, home);
    return !home->buffer->extent;
}

void pager_dismiss(neap_ctx *ctx, const struct buffer *buffer) {
    if (buffer->home && buffer->home->is_visitor && home_can_leave(ctx, buffer->home))
        evict(ctx, buffer->home);
}

/* In the opposite order to settling, so that the room that it makes is in one piece. */
bool pager_make_room(neap_ctx *ctx) {
    struct pager *pager = &ctx->pager;
    for (size_t i = pager->visitors.count; i-- > 0;)
        if (may_go(ctx, pager->visitors.at[i]))
            return evict(ctx, pager->visitors.at[i]);
    struct home *last = NULL;
    for (struct home *home = pager->oldest; home; home = home->newer)
        if (may_go(ctx, home) && (!last || priority_of(ctx, home) >= priority_of(ctx, last)))
            last = home;
    if (!last)
        return false;
    pager->kept_input_bytes -= is_input(last) ? (int64_t)last->buffer->bytes : 0;
    pager->is_streaming = true;
    home_keep(ctx, last, false);
    return evict(ctx, last);
}

void pager_use(neap_ctx *ctx, struct home *home) {
    home->used_in = ctx->pager.op;
    if (!home->buffer->extent && !ctx->pager.is_settled && is_healthy(ctx))
        settle(ctx);
    home_fetch(ctx, home, true);
    home_await(ctx, home);
}

void pager_admit_input(neap_ctx *ctx, struct buffer *buffer) {
    struct pager *pager = &ctx->pager;
    if (!pager->gives_homes || !pager_has_store(pager) || !buffer->extent || buffer->home ||
        buffer->extent->kind != NEAP_MEMORY_ACTIVATIONS ||
        !home_open(ctx, buffer, NEAP_MEMORY_ACTIVATIONS, NULL))
        return;
    int64_t bytes = (int64_t)buffer->bytes;
    home_keep(ctx, buffer->home,
              !pager->is_streaming ||
                  bytes <= pager->paging.kept_input_bytes - pager->kept_input_bytes);
    pager->kept_input_bytes += buffer->home->is_kept ? bytes : 0;
}

void pager_discharge_input(neap_ctx *ctx, struct buffer *buffer) {
    if (!buffer->home || !is_input(buffer->home))
        return;
    home_await(ctx, buffer->home);
    if (buffer->extent)
        home_close(ctx, buffer->home);
}
