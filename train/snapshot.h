/* Snapshots of the layers' state from before a batch, so that one which fails in a later part
 * leaves no trace. They are on the host, where they last from part to part without a place in the
 * plan.
 *
 * A snapshot learns which state a step changes by seeing it happen, and keeps that list. */
#ifndef NEAP_TRAIN_SNAPSHOT_H
#define NEAP_TRAIN_SNAPSHOT_H

#include "runtime/context.h"

/* A zeroed one is empty. */
struct snapshot {
    struct observer observer; /* during a part */
    struct saved_state *states;
    size_t count, latest; /* the one that was last looked for */
    bool is_mid_batch;
};

/* Around each part of a batch. A first part undoes a batch that was left unfinished. */
void snapshot_begin_part(neap_ctx *ctx, struct snapshot *snapshot, bool is_first);

enum part_outcome { BATCH_GOES_ON, BATCH_IS_APPLIED, BATCH_IS_LOST };
void snapshot_end_part(neap_ctx *ctx, struct snapshot *snapshot, enum part_outcome outcome);

void snapshot_free(struct snapshot *snapshot);

#endif
