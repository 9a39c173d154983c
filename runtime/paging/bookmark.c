/* Remembers where every buffer that has a home is, and puts it back there. */
#include "runtime/context.h"

#include <stdlib.h>
#include <string.h>

void bookmark_open(neap_ctx *ctx, struct page_bookmark *bookmark) {
    struct pager *pager = &ctx->pager;
    pager_finish_moves(ctx);
    size_t count = 0;
    for (const struct home *home = pager->oldest; home; home = home->newer)
        count++;
    *bookmark = (struct page_bookmark){
        .entries = count ? host_allocate(ctx, count, sizeof *bookmark->entries) : NULL,
        .paging = pager->paging,
        .is_settled = pager->is_settled,
        .is_streaming = pager->is_streaming,
        .traffic = pager->traffic};
    for (struct home *home = pager->oldest; home && bookmark->entries; home = home->newer) {
        const struct extent *extent = home->buffer->extent;
        bookmark->entries[bookmark->count++] =
            (struct bookmark_entry){.home = home,
                                    .offset = extent ? extent->offset : SIZE_MAX,
                                    .copy = home->copy,
                                    .is_kept = home->is_kept,
                                    .is_fresh = home->is_fresh,
                                    .has_place = home->place != NULL};
        home->bookmark = (uint32_t)bookmark->count;
    }
    bookmark->has_failed = bookmark->count < count;
    pager->bookmark = bookmark;
    pager->traffic = (struct traffic){0};
    for (struct store *store = pager->stores; store < pager->stores + STORE_KINDS; store++) {
        struct arena *places = &store->places;
        store->reach = places->top ? places->top->offset + places->top->bytes : 0;
        memcpy(places->peak, places->live, sizeof places->peak);
    }
}

/* All but its place in the arena, which it gives up unless that is the right one. */
static void put_back(neap_ctx *ctx, const struct bookmark_entry *entry) {
    struct home *home = entry->home;
    if (home->buffer->extent && home->buffer->extent->offset != entry->offset)
        buffer_vacate(ctx, home->buffer);
    if (home->place && !entry->has_place) {
        arena_free(&ctx->pager.stores[home->store].places, home->place);
        home->place = NULL;
    }
    home->bookmark = 0;
    home->copy = entry->copy;
    home->is_fresh = entry->is_fresh;
    home->is_leaving = false;
}

static int compare_offsets(const void *left, const void *right) {
    const struct bookmark_entry *a = left, *b = right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

bool bookmark_close(neap_ctx *ctx) {
    struct pager *pager = &ctx->pager;
    struct page_bookmark *bookmark = pager->bookmark;
    bool is_whole = !pager->newest || pager->newest->bookmark || bookmark->has_failed;
    for (size_t i = 0; i < bookmark->count; i++)
        if (bookmark->entries[i].home)
            put_back(ctx, &bookmark->entries[i]);
    if (bookmark->entries) /* the arena finds a place from its top */
        qsort(bookmark->entries, bookmark->count, sizeof *bookmark->entries, compare_offsets);
    for (size_t i = 0; i < bookmark->count; i++) {
        const struct bookmark_entry *entry = &bookmark->entries[i];
        if (!entry->home)
            continue;
        if (entry->offset != SIZE_MAX && !entry->home->buffer->extent)
            is_whole &=
                buffer_occupy_at(ctx, entry->home->buffer, entry->home->kind, entry->offset);
        home_keep(ctx, entry->home, entry->is_kept);
    }
    pager->paging = bookmark->paging;
    pager->is_settled = bookmark->is_settled;
    pager->is_streaming = bookmark->is_streaming;
    pager->traffic = bookmark->traffic;
    pager->bookmark = NULL;
    free(bookmark->entries);
    return is_whole;
}
