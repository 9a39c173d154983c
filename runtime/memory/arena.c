/* The arena's best-fit allocator. */
#include "runtime/memory/arena.h"

#include <stdlib.h>

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define HAS_ADDRESS_SANITIZER
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(HAS_ADDRESS_SANITIZER)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
#endif

/* Bounds the search in a bin, so that a long tape with many gaps does not take quadratic time. */
enum { MOST_CANDIDATES = 32 };

/* Queued kernels run after their extents were freed. */
static bool is_host_memory(const struct arena *arena) {
    return !arena->device->queued && !arena->device->stand_in;
}

/* Lets AddressSanitizer see the extents. */
static void poison(const struct arena *arena, size_t offset, size_t bytes) {
    if (is_host_memory(arena))
        ASAN_POISON_MEMORY_REGION(arena->base + offset, bytes);
}

static void unpoison(const struct arena *arena, size_t offset, size_t bytes) {
    if (is_host_memory(arena))
        ASAN_UNPOISON_MEMORY_REGION(arena->base + offset, bytes);
}

static size_t round_up(size_t bytes, size_t power_of_two) {
    return (bytes + power_of_two - 1) & ~(power_of_two - 1);
}

bool arena_open(struct arena *arena, struct device *device, size_t limit) {
    size_t reserved = round_up(limit, device->granule);
    char *base = device->backend->reserve(device, &reserved);
    if (!base)
        return false;
    *arena = (struct arena){
        .device = device, .base = base, .capacity = reserved < limit ? reserved : limit};
    return true;
}

void arena_close(struct arena *arena) {
    if (arena->device)
        unpoison(arena, 0, arena->held);
}

static int bin_for(size_t bytes) {
    return ARENA_BINS - 1 - __builtin_clzll(bytes);
}

static void list_gap(struct arena *arena, struct extent *gap) {
    struct extent **bin = &arena->bins[bin_for(gap->bytes)];
    arena->filled_bins |= UINT64_C(1) << bin_for(gap->bytes);
    gap->is_gap = true;
    gap->previous = NULL;
    gap->next = *bin;
    if (*bin)
        (*bin)->previous = gap;
    *bin = gap;
}

static void unlist_gap(struct arena *arena, struct extent *gap) {
    int bin = bin_for(gap->bytes);
    if (gap->previous)
        gap->previous->next = gap->next;
    else
        arena->bins[bin] = gap->next;
    if (!arena->bins[bin])
        arena->filled_bins &= ~(UINT64_C(1) << bin);
    if (gap->next)
        gap->next->previous = gap->previous;
    gap->is_gap = false;
}

/* The lower of two equal gaps, so that the choice depends on the layout and not on its history. */
static bool is_better(const struct extent *gap, const struct extent *best) {
    return !best || gap->bytes < best->bytes ||
           (gap->bytes == best->bytes && gap->offset < best->offset);
}

static struct extent *best_gap(const struct arena *arena, size_t bytes) {
    struct extent *best = NULL;
    uint64_t bins = arena->filled_bins & UINT64_MAX << bin_for(bytes);
    for (; bins != 0 && !best; bins &= bins - 1) {
        struct extent *gap = arena->bins[__builtin_ctzll(bins)];
        for (int seen = 0; gap && seen < MOST_CANDIDATES; seen++, gap = gap->next)
            if (gap->bytes >= bytes && is_better(gap, best))
                best = gap;
    }
    return best;
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not know that neighbours point at each other */
static void remove_extent(struct arena *arena, struct extent *extent) {
    if (extent->below)
        extent->below->above = extent->above;
    if (extent->above)
        extent->above->below = extent->below;
    else
        arena->top = extent->below;
    free(extent);
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */

static void place_in_gap(struct arena *arena, struct extent *extent, struct extent *gap) {
    unlist_gap(arena, gap);
    extent->offset = gap->offset;
    extent->below = gap->below;
    extent->above = gap;
    if (gap->below)
        gap->below->above = extent;
    gap->below = extent;
    gap->offset += extent->bytes;
    gap->bytes -= extent->bytes;
    if (gap->bytes > 0)
        list_gap(arena, gap);
    else
        remove_extent(arena, gap);
}

static bool place_on_top(struct arena *arena, struct extent *extent, size_t *needed) {
    struct device *device = arena->device;
    extent->offset = arena->top ? arena->top->offset + arena->top->bytes : 0;
    *needed = round_up(extent->offset + extent->bytes, device->granule);
    if (*needed > arena->held) {
        if (*needed > arena->capacity || !device->backend->commit(device, *needed))
            return false;
        poison(arena, arena->held, *needed - arena->held);
        arena->held = *needed;
    }
    extent->below = arena->top;
    if (arena->top)
        arena->top->above = extent;
    arena->top = extent;
    return true;
}

static void tally_one(struct arena *arena, neap_memory_kind kind, int64_t change) {
    arena->live[kind] += change;
    if (arena->live[kind] > arena->peak[kind])
        arena->peak[kind] = arena->live[kind];
}

static void tally(struct arena *arena, neap_memory_kind kind, int64_t change) {
    tally_one(arena, kind, change);
    if (kind == NEAP_MEMORY_ACTIVATIONS || kind == NEAP_MEMORY_WORKSPACE)
        tally_one(arena, NEAP_MEMORY_WORKING, change);
}

struct extent *arena_allocate(struct arena *arena, size_t bytes, neap_memory_kind kind,
                              size_t *needed) {
    *needed = 0;
    struct extent *extent = malloc(sizeof *extent);
    if (!extent)
        return NULL;
    *extent = (struct extent){
        .bytes = round_up(bytes, arena->device->alignment), .requested = bytes, .kind = kind};
    struct extent *gap = best_gap(arena, extent->bytes);
    if (gap) {
        place_in_gap(arena, extent, gap);
    } else if (!place_on_top(arena, extent, needed)) {
        free(extent);
        return NULL;
    }
    unpoison(arena, extent->offset, bytes);
    tally(arena, kind, (int64_t)bytes);
    return extent;
}

static void link_above(struct arena *arena, struct extent *extent, struct extent *below) {
    extent->below = below;
    extent->above = below ? below->above : NULL;
    if (below)
        below->above = extent;
    if (extent->above)
        extent->above->below = extent;
    else
        arena->top = extent;
}

/* Has the free bytes at `offset` start a gap, which it returns in *gap, or be the top's end. */
static bool cut_at(struct arena *arena, size_t offset, size_t bytes, struct extent **gap) {
    struct extent *below = arena->top;
    while (below && below->offset > offset)
        below = below->below;
    size_t end = below ? below->offset + below->bytes : 0;
    bool is_inside = offset < end;
    *gap = is_inside ? below : NULL;
    if (is_inside ? !below->is_gap || offset + bytes > end : offset + bytes > arena->held)
        return false;
    if (offset == (is_inside ? below->offset : end))
        return true;
    struct extent *part = malloc(sizeof *part);
    if (!part)
        return false;
    *part = is_inside ? (struct extent){.offset = offset, .bytes = end - offset}
                      : (struct extent){.offset = end, .bytes = offset - end};
    link_above(arena, part, below);
    list_gap(arena, part);
    if (is_inside) {
        unlist_gap(arena, below);
        below->bytes -= part->bytes;
        list_gap(arena, below);
        *gap = part;
    }
    return true;
}

struct extent *arena_set_aside(struct arena *arena, size_t offset, size_t bytes) {
    struct extent *extent = malloc(sizeof *extent), *gap;
    if (!extent)
        return NULL;
    *extent = (struct extent){.offset = offset, .bytes = round_up(bytes, arena->device->alignment)};
    if (!cut_at(arena, offset, extent->bytes, &gap)) {
        free(extent);
        return NULL;
    }
    if (gap)
        place_in_gap(arena, extent, gap);
    else
        link_above(arena, extent, arena->top);
    unpoison(arena, offset, bytes);
    return extent;
}

struct extent *arena_allocate_at(struct arena *arena, size_t offset, size_t bytes,
                                 neap_memory_kind kind) {
    struct extent *extent = arena_set_aside(arena, offset, bytes);
    if (!extent)
        return NULL;
    extent->requested = bytes;
    extent->kind = kind;
    tally(arena, kind, (int64_t)bytes);
    return extent;
}

struct idle_memory arena_lend_idle(const struct arena *arena, size_t most) {
    size_t used = arena->top ? arena->top->offset + arena->top->bytes : 0;
    size_t bytes = is_host_memory(arena) ? arena->held - used : 0;
    bytes = bytes < most ? bytes : most;
    unpoison(arena, arena->held - bytes, bytes);
    return (struct idle_memory){arena->base + arena->held, bytes};
}

void arena_take_back_idle(const struct arena *arena, struct idle_memory *idle) {
    poison(arena, arena->held - idle->bytes, idle->bytes);
    idle->bytes = 0;
}

static void absorb_if_gap(struct arena *arena, struct extent *extent, struct extent *neighbour) {
    if (!neighbour || !neighbour->is_gap)
        return;
    unlist_gap(arena, neighbour);
    if (neighbour->offset < extent->offset)
        extent->offset = neighbour->offset;
    extent->bytes += neighbour->bytes;
    remove_extent(arena, neighbour);
}

void arena_free(struct arena *arena, struct extent *extent) {
    tally(arena, extent->kind, -(int64_t)extent->requested);
    poison(arena, extent->offset, extent->bytes);
    absorb_if_gap(arena, extent, extent->below);
    absorb_if_gap(arena, extent, extent->above);
    if (extent == arena->top)
        remove_extent(arena, extent);
    else
        list_gap(arena, extent);
}
