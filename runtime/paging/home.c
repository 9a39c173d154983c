/* Brings one buffer into the arena, and takes it out. Where tensors have no values, all is the same
 * but that no bytes move. */
#include "runtime/paging/home.h"

#include "runtime/context.h"

#include <stdlib.h>
#include <string.h>

static void set_visitor(neap_ctx *ctx, struct home *home, bool is_visitor) {
    struct homes *visitors = &ctx->pager.visitors;
    if (is_visitor && !home->is_visitor) {
        home->is_visitor = homes_add(ctx, visitors, home);
    } else if (!is_visitor && home->is_visitor) {
        size_t i = --visitors->count;
        while (visitors->at[i] != home)
            i--;
        memmove(visitors->at + i, visitors->at + i + 1,
                (visitors->count - i) * sizeof(struct home *));
        home->is_visitor = false;
    }
}

void home_keep(neap_ctx *ctx, struct home *home, bool is_kept) {
    home->is_kept = is_kept;
    set_visitor(ctx, home, home->buffer->extent && !is_kept);
}

struct home *home_open(neap_ctx *ctx, struct buffer *buffer, neap_memory_kind kind,
                       struct source *source) {
    struct pager *pager = &ctx->pager;
    struct home *home = host_allocate(ctx, 1, sizeof *home);
    if (!home) {
        source_release(source);
        return NULL;
    }
    *home = (struct home){.buffer = buffer,
                          .older = pager->newest,
                          .source = source,
                          .used_in = pager->op,
                          .wished_for = pager->turn,
                          .kind = kind & 7U,
                          .copy = source           ? COPY_IN_SOURCE
                                  : buffer->extent ? COPY_LACKING
                                                   : COPY_NEEDLESS,
                          .is_kept = true};
    *(pager->newest ? &pager->newest->newer : &pager->oldest) = home;
    return buffer->home = pager->newest = home;
}

static void vacate(neap_ctx *ctx, struct home *home) {
    buffer_vacate(ctx, home->buffer);
    set_visitor(ctx, home, false);
    NOTIFY(ctx, host_access, home);
}

void home_await(neap_ctx *ctx, struct home *home) {
    bool has_arrived = !home->move || move_end(ctx, ctx->pager.mover, home->move);
    home->move = NULL;
    if (home->is_leaving) {
        home->is_leaving = false;
        home->copy = has_arrived ? COPY_IN_STORE : COPY_LACKING;
    } else if (!has_arrived) {
        vacate(ctx, home);
    } else if (home->buffer->extent && home->copy == COPY_IN_SOURCE && home->source->is_costly) {
        home_set_source(ctx, home, NULL);
        home->is_fresh = true;
    }
}

void home_close(neap_ctx *ctx, struct home *home) {
    struct pager *pager = &ctx->pager;
    home_await(ctx, home);
    set_visitor(ctx, home, false);
    *(home->older ? &home->older->newer : &pager->oldest) = home->newer;
    *(home->newer ? &home->newer->older : &pager->newest) = home->older;
    if (home->kind == NEAP_MEMORY_ACTIVATIONS && home->is_kept)
        pager->kept_input_bytes -= (int64_t)home->buffer->bytes;
    if (home->bookmark)
        pager->bookmark->entries[home->bookmark - 1].home = NULL;
    if (home->place)
        arena_free(&pager->stores[home->store].places, home->place);
    source_release(home->source);
    home->buffer->home = NULL;
    free(home);
}

void home_set_source(neap_ctx *ctx, struct home *home, struct source *source) {
    if (source || !home->bookmark) { /* or it will be needed again */
        source_release(home->source);
        home->source = source;
    }
    home->copy = source ? COPY_IN_SOURCE : COPY_LACKING;
    home->is_fresh = false;
}

/* A frozen bias of zeros is no reason to stream. */
enum { SMALLEST_TO_MAKE_AGAIN = 1 << 16 };

static bool can_come_from_source(const struct home *home) {
    return home->kind == NEAP_MEMORY_WEIGHTS && !home->is_trained && home->copy == COPY_IN_SOURCE &&
           !home->source->is_costly &&
           (home->source->type->read || home->buffer->bytes >= SMALLEST_TO_MAKE_AGAIN);
}

bool home_can_leave(const neap_ctx *ctx, const struct home *home) {
    return home->buffer->loans == 0 && (pager_has_store(&ctx->pager) || can_come_from_source(home));
}

static bool begin_move(neap_ctx *ctx, struct home *home, bool is_inward) {
    struct route route = {home->buffer->data, home->buffer->bytes, is_inward, NULL, NULL, 0};
    if (is_inward && home->copy == COPY_IN_SOURCE) {
        route.source = home->source;
    } else {
        route.store = &ctx->pager.stores[home->store];
        route.offset = home->place->offset;
    }
    if (lacks_values(ctx))
        return true;
    home->move = move_begin(ctx, &ctx->pager.mover, route);
    return home->move != NULL;
}

void home_fetch(neap_ctx *ctx, struct home *home, bool is_needed) {
    struct buffer *buffer = home->buffer;
    if (buffer->extent || !buffer_occupy(ctx, buffer, home->kind, is_needed))
        return;
    NOTIFY(ctx, host_access, home);
    set_visitor(ctx, home, !home->is_kept);
    if (home->copy == COPY_IN_SOURCE && home->source->type->make)
        home->source->type->make(ctx, home->source, buffer);
    else if (home->copy != COPY_NEEDLESS && is_healthy(ctx))
        begin_move(ctx, home, true);
    if (!is_healthy(ctx) && !home->move)
        vacate(ctx, home);
    else if (home->copy != COPY_NEEDLESS && !home->is_kept)
        ctx->pager.traffic.read_bytes += (int64_t)buffer->bytes;
}

/* In the first store that has room, or else in the last. */
static bool find_place(neap_ctx *ctx, struct home *home) {
    struct store *stores = ctx->pager.stores;
    for (unsigned kind = 0; kind < STORE_KINDS && !home->place && is_healthy(ctx); kind++) {
        if (!store_is_open(&stores[kind]))
            continue;
        home->store = kind & 1U;
        home->place = store_place(ctx, &stores[kind], home->buffer->bytes, home->kind);
        if (home->place && home->place->offset + home->place->bytes > stores[kind].most_bytes &&
            store_is_open(&stores[STORE_DISK])) {
            arena_free(&stores[kind].places, home->place);
            home->place = NULL;
        }
    }
    if (!home->place)
        return false;
    struct store *store = &stores[home->store];
    size_t end = home->place->offset + home->place->bytes;
    store->reach = end > store->reach ? end : store->reach;
    return lacks_values(ctx) || store_back(ctx, store, end);
}

void home_start_leaving(neap_ctx *ctx, struct home *home) {
    if (!home->is_leaving)
        home_await(ctx, home);
    if (home->is_leaving || home->copy != COPY_LACKING || !is_healthy(ctx))
        return;
    home->is_leaving = find_place(ctx, home) && begin_move(ctx, home, false);
    if (!home->is_fresh)
        ctx->pager.traffic.written_bytes += (int64_t)home->buffer->bytes;
}

void home_leave(neap_ctx *ctx, struct home *home) {
    home_await(ctx, home);
    if (home->buffer->extent && home->copy != COPY_LACKING)
        vacate(ctx, home);
}
