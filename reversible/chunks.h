/* Cuts a branch's input into chunks, so that the branch's interior is small and stays in cache. The
 * cut depends on shapes and on what the layer declares, and never on the policy or the budget. */
#ifndef NEAP_REVERSIBLE_CHUNKS_H
#define NEAP_REVERSIBLE_CHUNKS_H

#include "neap/layers.h"
#include "tensor/context.h"

/* `shape` is the input's, perhaps flattened to rows, and is cut along its first axis. */
struct chunks {
    neap_shape shape;
    int64_t count, size;
};

struct chunk {
    neap_shape shape;
    int64_t first;         /* along the first axis */
    int64_t first_element; /* in the flat stream */
};

/* `sides` may hold NULLs. */
struct chunks chunks_plan(neap_shape shape, neap_independence independent, int64_t chunk_rows,
                          const struct tensor *const *sides, int side_count);

struct chunk chunk_at(const struct chunks *chunks, int64_t index);

/* The chunk's part of the batch window, of a flat tensor, and of a side input or its gradient. */
struct window chunk_window(const struct chunks *chunks, struct chunk chunk, struct window whole);
struct tensor *chunk_of_flat(struct chunk chunk, const struct tensor *flat);
struct tensor *chunk_of_side(const struct chunks *chunks, struct chunk chunk,
                             const struct tensor *side);

#endif
