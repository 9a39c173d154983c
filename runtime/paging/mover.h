/* The mover: a thread that carries bytes between the arena and their homes, beside the arithmetic.
 * It makes the moves one at a time, in the order in which they began. */
#ifndef NEAP_RUNTIME_PAGING_MOVER_H
#define NEAP_RUNTIME_PAGING_MOVER_H

#include "runtime/paging/source.h"
#include "runtime/paging/store.h"

/* Into the arena from a source or a store, or out of it to a store. */
struct route {
    char *data;
    size_t bytes;
    bool is_inward;
    const struct source *source; /* or NULL */
    const struct store *store;
    size_t offset;
};

struct move;
struct mover;

/* The move starts after the kernels that have been launched. NULL on failure. */
struct move *move_begin(neap_ctx *ctx, struct mover **place, struct route route);

/* Waits for it, also while an error sticks, and frees it. False, with the error set, if the bytes
 * have not arrived. */
bool move_end(neap_ctx *ctx, struct mover *mover, struct move *move);

/* Both are for a mover whose moves have all ended, and accept NULL. One that rests has no thread
 * until its next move, so the process may fork. */
void mover_rest(struct mover *mover);
void mover_close(neap_ctx *ctx, struct mover *mover);

#endif
