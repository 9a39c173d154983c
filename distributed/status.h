/* The status all-reduce, which is why no rank waits for ever.
 *
 * Before each transfer, the ranks exchange a small status message, so that a failure on one stops
 * them all. The message always has the same size, so a rank that has failed or is leaving need not
 * know what the others expect. What follows a good status must not depend on anything that can
 * fail on one rank alone, so it allocates nothing and goes on under an error. */
#ifndef NEAP_DISTRIBUTED_STATUS_H
#define NEAP_DISTRIBUTED_STATUS_H

#include "distributed/team.h"

enum stage {
    STAGE_SUM,
    STAGE_OPTIMIZER,
    STAGE_WEIGHTS,
    STAGE_STEP_START,
    STAGE_BUCKET,
    STAGE_ROWS,
    STAGE_STEP_END,
    STAGE_FAILURE,
    STAGE_CLOSING,
    STAGE_LEAVING
};

/* Something on which the ranks must agree, often as a hash: "the ranks differ in <subject>". */
struct term {
    const char *subject;
    uint64_t value;
};

enum { MOST_TERMS = 4 };

struct rank_status {
    enum stage stage;
    struct term terms[MOST_TERMS];
};

/* Returns true on every rank, or fails on every rank. One whose error the others know already stays
 * away, and so does one whose tensors lack values. */
bool status_all_reduce(neap_ctx *ctx, const struct rank_status *status);

/* Tells the others of an error that is news to them, unless a layer or a loss is running. */
void share_error(neap_ctx *ctx);

/* Goes to status exchanges until all are closing, or leaving, too. False if the transport has
 * broken. */
bool status_all_reduce_until(neap_team *team, enum stage stage);

/* The transport's calls, for use after a good status exchange. They do nothing without values, and
 * return false if the transport has broken. */
bool combine(neap_ctx *ctx, struct combination combination);
bool combine_start(neap_ctx *ctx, struct combination combination);
bool combine_advance(neap_ctx *ctx);
bool combine_finish(neap_ctx *ctx);

static inline bool combine_largest(neap_ctx *ctx, int64_t *values, int count) {
    return combine(ctx, (struct combination){COMBINE_MAX, NEAP_I64, values, count});
}

#endif
