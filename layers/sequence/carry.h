/* A long sequence goes through a block in chunks of steps. A carry holds what the earlier chunks
 * have left for the later ones to look back at, such as attention's keys and values.
 *
 * Backward must take the chunks from last to first, since each adds to the gradients of those
 * before it. */
#ifndef NEAP_LAYERS_SEQUENCE_CARRY_H
#define NEAP_LAYERS_SEQUENCE_CARRY_H

#include "tensor/tensor.h"

/* A zeroed one is empty. Its owner sets the first three fields. */
struct carry {
    int64_t first, steps; /* the running chunk's first step, and the sequence's length */
    /* If not 0, the chunk runs only to fill the carry, and ends after so many appends. */
    size_t stops_after;

    struct carried **list;
    size_t count, next;
    bool has_stopped;
};

/* Puts a chunk's x after those of the earlier chunks, and returns the latest `reach` of their steps
 * followed by its own. Every chunk must make the same appends, in the same order. */
neap_tensor carry_append(struct carry *carry, neap_tensor x, int axis, int64_t reach);

/* Whether nothing matters but so many more appends. Accepts NULL. */
static inline bool carry_stops_within(const struct carry *carry, size_t appends) {
    return carry && carry->stops_after > 0 && carry->stops_after <= carry->next + appends;
}

/* After a chunk's call. One that only fills the carry ends in an error, which carry_resume clears.
 */
void carry_end_call(struct carry *carry, neap_ctx *ctx);
void carry_resume(struct carry *carry, neap_ctx *ctx);

/* Nodes on the tape keep what they still need. */
void carry_clear(struct carry *carry);

#endif
