/* Stores: room outside the arena for buffers that have changed. One is pinned host memory beside a
 * GPU, and the other a file without a name in the user's folder. */
#ifndef NEAP_RUNTIME_PAGING_STORE_H
#define NEAP_RUNTIME_PAGING_STORE_H

#include "runtime/error.h"
#include "runtime/memory/arena.h"

/* In the order in which they are filled. */
enum store_kind { STORE_HOST, STORE_DISK, STORE_KINDS };

/* Pinning is slow, so it is done in slabs of this size, which are kept. */
enum { SLAB_BYTES = 16 << 20 };

/* Whole pages of so many bytes or more go straight between the disk and memory. That takes no copy
 * by the CPU, and leaves nothing in the system's cache, which the budget cannot see. */
enum { DISK_PAGE_BYTES = 4096, SMALLEST_DIRECT_BYTES = 128 << 10 };

/* A zeroed one is not open. */
struct store {
    struct arena places; /* whose offsets stand for no device's memory */
    size_t most_bytes;
    size_t reach;  /* the highest end of any place */
    size_t backed; /* by slabs, or by the disk's blocks */
    char **slabs;  /* with room for all that there can be, since another thread reads it */
    char *folder;
    int descriptor;
};

static inline bool store_is_open(const struct store *store) {
    return store->places.device != NULL;
}

/* In the host's memory, or on a disk. */
void store_open(struct store *store, size_t most_bytes);
bool store_open_disk(neap_ctx *ctx, struct store *store, const char *folder);
void store_close(neap_ctx *ctx, struct store *store);

/* A place, which may lie past `most_bytes` and is not yet backed. NULL on failure. */
struct extent *store_place(neap_ctx *ctx, struct store *store, size_t bytes, neap_memory_kind kind);

/* Takes the first `bytes` from the host or the disk, or fails with what is lacking. */
bool store_back(neap_ctx *ctx, struct store *store, size_t bytes);

/* Between host memory and a disk's store. One thread at a time may call it. */
bool store_transfer(const struct store *store, size_t offset, size_t bytes, char *host,
                    bool is_read, char why[MESSAGE_BYTES]);

#endif
