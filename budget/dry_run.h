/* Rehearsals: dry runs inside a context, from the arena as it stands. The dry device takes the
 * place of the real one, and afterwards the context is as it was. */
#ifndef NEAP_BUDGET_DRY_RUN_H
#define NEAP_BUDGET_DRY_RUN_H

#include "runtime/context.h"

/* Host state that a rehearsal has changed, and how to put it back. */
struct undoing {
    void (*undo)(void *subject);
    void *subject;
};

struct rehearsal {
    struct dry_device dry;
    bool overflowed; /* the arena would have passed the limit */
    bool is_unforeseeable;
    uint64_t start_time; /* on the tape's clock */

    struct undoing *undoings;
    size_t undoing_count;
    int scope;
    struct arena arena;
    struct frame top_frame;
    bool unverified_grads;
};

/* For a healthy context with no layer running. The arena's peaks start afresh, and it may grow to
 * `limit`. rehearsal_end must follow. */
void rehearsal_begin(neap_ctx *ctx, struct rehearsal *rehearsal, size_t limit);

/* Clears an error that came from passing the limit, and leaves any other. */
void rehearsal_end(neap_ctx *ctx, struct rehearsal *rehearsal);

/* Has undo(subject) called when the running rehearsal ends. Does nothing outside one. */
void rehearsal_defer(neap_ctx *ctx, void (*undo)(void *subject), void *subject);

/* Fails in a loss or a layer that is running dry, where `event` would make the real run another. A
 * value would be zero, say, which could steer a loop anywhere and perhaps for ever. */
bool require_foreseeable(neap_ctx *ctx, const char *event);

/* Clears the error that a rehearsal has left, of which the real device knows nothing. */
void rehearsal_forgive(neap_ctx *ctx);

#endif
