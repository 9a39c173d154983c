/* Cuts a branch's input into chunks, so that the branch's interior is small and stays in cache. The
 * cut depends on shapes and on what the layer declares, and never on the policy or the budget. */
#ifndef NEAP_REVERSIBLE_ENGINE_CHUNKS_H
#define NEAP_REVERSIBLE_ENGINE_CHUNKS_H

#include "neap/layers.h"
#include "tensor/context.h"

/* `count` chunks of `size` examples or rows, the last perhaps shorter, out of `total`. Or each
 * example is a sequence of `total` steps, which takes `per_sequence` chunks. */
struct chunks {
    neap_independence unit;
    int64_t count, size, total;
    int64_t per_sequence; /* or 0 */
};
#define ONE_CHUNK ((struct chunks){.count = 1})

/* The first of `streams` is the branch's first input. `sides` may hold NULLs. */
struct chunks chunks_plan(neap_independence independent, bool is_stepwise, int64_t chunk_rows,
                          const struct tensor *const *streams, int stream_count,
                          const struct tensor *const *sides, int side_count);

/* A chunk's view of a dense stream, of a side input, or of the gradient of either. */
struct tensor *chunk_of(const struct chunks *chunks, int64_t index, const struct tensor *x);
struct tensor *chunk_of_side(const struct chunks *chunks, int64_t index, const struct tensor *x);

/* Its first step, if sequences are cut. */
static inline int64_t chunk_first_step(const struct chunks *chunks, int64_t index) {
    return index % chunks->per_sequence * chunks->size;
}

/* The chunk's part of the batch. */
struct window chunk_window(const struct chunks *chunks, int64_t index, struct window whole);

#endif
