/* A model's stand-in, for checks. Callbacks hold handles to their weights, so the handles stay and
 * what lies behind them is exchanged for copies. */
#ifndef NEAP_LAYERS_CHECK_REPLICA_H
#define NEAP_LAYERS_CHECK_REPLICA_H

#include "autodiff/check/check.h"

/* A zeroed one is closed. */
struct replica {
    struct check *check;
    struct exchange *exchanges;
    struct target *targets; /* the trainable parameters */
    int exchange_count, target_count;
    size_t undo_mark;
};

/* Puts copies in place of the weights at or below the check's model, if it has one, and gives the
 * check its targets. replica_close must follow either way. */
bool replica_open(struct replica *replica, struct check *check);

/* Puts everything back, streams' ranges included, also while an error sticks. */
void replica_close(struct replica *replica);

#endif
