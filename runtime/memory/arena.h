/* The arena: every tensor byte of a context, in one range of device addresses. An extent goes to
 * the best-fitting gap, or else to the top. Placement never depends on the budget, which only
 * refuses. The bookkeeping stays on the host, because a GPU's memory is not ours to read. */
#ifndef NEAP_RUNTIME_MEMORY_ARENA_H
#define NEAP_RUNTIME_MEMORY_ARENA_H

#include "backends/backend.h"
#include "neap/context.h"

enum { ARENA_BINS = 64, ARENA_TALLIES = NEAP_MEMORY_WORKING + 1 };

struct extent {
    size_t offset, bytes;
    size_t requested;               /* before rounding up to the alignment */
    struct extent *below, *above;   /* neighbours by address */
    struct extent *previous, *next; /* gaps of the same bin */
    neap_memory_kind kind;
    bool is_gap;
};

struct arena {
    struct device *device;
    char *base;
    size_t capacity, held;
    struct extent *top;              /* never a gap */
    struct extent *bins[ARENA_BINS]; /* gaps, by the logarithm of their size */
    uint64_t filled_bins;            /* a bit for each that has a gap */
    int64_t live[ARENA_TALLIES], peak[ARENA_TALLIES];
};

/* Reserves up to `limit` bytes. False if the device has no addresses to give. */
bool arena_open(struct arena *arena, struct device *device, size_t limit);
void arena_close(struct arena *arena);

/* NULL on failure, with *needed set to what the arena would have had to hold, or to 0 if it was the
 * host that ran out. */
struct extent *arena_allocate(struct arena *arena, size_t bytes, neap_memory_kind kind,
                              size_t *needed);

/* At an offset that the arena has held before. NULL unless the bytes are free and the host has
 * memory. What is only set aside counts as no kind of memory. */
struct extent *arena_allocate_at(struct arena *arena, size_t offset, size_t bytes,
                                 neap_memory_kind kind);
struct extent *arena_set_aside(struct arena *arena, size_t offset, size_t bytes);

/* Lends up to `most` of the bytes that are held above the top, until they are given back. Nothing
 * may be allocated in between. There are none unless this is the host's memory. */
struct idle_memory arena_lend_idle(const struct arena *arena, size_t most);
void arena_take_back_idle(const struct arena *arena, struct idle_memory *idle);

void arena_free(struct arena *arena, struct extent *extent);

#endif
