/* The arena's best-fit allocator. */
#include "tensor/arena.h"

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

/* Lets AddressSanitizer see the blocks. Queued kernels run after their blocks were freed. */
static void poison(const struct arena *arena, size_t offset, size_t bytes) {
    if (!arena->device->queued)
        ASAN_POISON_MEMORY_REGION(arena->base + offset, bytes);
}

static void unpoison(const struct arena *arena, size_t offset, size_t bytes) {
    if (!arena->device->queued)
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

static void list_gap(struct arena *arena, struct block *gap) {
    struct block **bin = &arena->bins[bin_for(gap->bytes)];
    gap->is_gap = true;
    gap->previous = NULL;
    gap->next = *bin;
    if (*bin)
        (*bin)->previous = gap;
    *bin = gap;
}

static void unlist_gap(struct arena *arena, struct block *gap) {
    if (gap->previous)
        gap->previous->next = gap->next;
    else
        arena->bins[bin_for(gap->bytes)] = gap->next;
    if (gap->next)
        gap->next->previous = gap->previous;
    gap->is_gap = false;
}

static struct block *best_gap(const struct arena *arena, size_t bytes) {
    struct block *best = NULL;
    for (int bin = bin_for(bytes); bin < ARENA_BINS && !best; bin++) {
        struct block *gap = arena->bins[bin];
        for (int seen = 0; gap && seen < MOST_CANDIDATES; seen++, gap = gap->next)
            if (gap->bytes >= bytes && (!best || gap->bytes < best->bytes))
                best = gap;
    }
    return best;
}

static void remove_block(struct arena *arena, struct block *block) {
    if (block->below)
        block->below->above = block->above;
    if (block->above)
        block->above->below = block->below;
    else
        arena->top = block->below;
    free(block);
}

static void place_in_gap(struct arena *arena, struct block *block, struct block *gap) {
    unlist_gap(arena, gap);
    block->offset = gap->offset;
    block->below = gap->below;
    block->above = gap;
    if (gap->below)
        gap->below->above = block;
    gap->below = block;
    gap->offset += block->bytes;
    gap->bytes -= block->bytes;
    if (gap->bytes > 0)
        list_gap(arena, gap);
    else
        remove_block(arena, gap);
}

static bool place_on_top(struct arena *arena, struct block *block, size_t *needed) {
    struct device *device = arena->device;
    block->offset = arena->top ? arena->top->offset + arena->top->bytes : 0;
    *needed = round_up(block->offset + block->bytes, device->granule);
    if (*needed > arena->held) {
        if (*needed > arena->capacity || !device->backend->commit(device, *needed))
            return false;
        poison(arena, arena->held, *needed - arena->held);
        arena->held = *needed;
    }
    block->below = arena->top;
    if (arena->top)
        arena->top->above = block;
    arena->top = block;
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

struct block *arena_allocate(struct arena *arena, size_t bytes, neap_memory_kind kind,
                             size_t *needed) {
    *needed = 0;
    struct block *block = malloc(sizeof *block);
    if (!block)
        return NULL;
    *block = (struct block){
        .bytes = round_up(bytes, arena->device->alignment), .requested = bytes, .kind = kind};
    struct block *gap = best_gap(arena, block->bytes);
    if (gap) {
        place_in_gap(arena, block, gap);
    } else if (!place_on_top(arena, block, needed)) {
        free(block);
        return NULL;
    }
    unpoison(arena, block->offset, bytes);
    tally(arena, kind, (int64_t)bytes);
    return block;
}

static void absorb_if_gap(struct arena *arena, struct block *block, struct block *neighbour) {
    if (!neighbour || !neighbour->is_gap)
        return;
    unlist_gap(arena, neighbour);
    if (neighbour->offset < block->offset)
        block->offset = neighbour->offset;
    block->bytes += neighbour->bytes;
    remove_block(arena, neighbour);
}

void arena_free(struct arena *arena, struct block *block) {
    tally(arena, block->kind, -(int64_t)block->requested);
    poison(arena, block->offset, block->bytes);
    absorb_if_gap(arena, block, block->below);
    absorb_if_gap(arena, block, block->above);
    if (block == arena->top)
        remove_block(arena, block);
    else
        list_gap(arena, block);
}
