/* Meetings, which are why no rank waits for ever.
 *
 * All that ranks do together starts with a meeting, and every meeting is the same call of the
 * transport. A rank that has failed or is leaving need not know where the others are: it goes to
 * one, and finds them at their next. What follows a good meeting must not depend on anything that
 * can fail on one rank alone, so it allocates nothing and goes on under an error. */
#ifndef NEAP_DISTRIBUTED_STATUS_H
#define NEAP_DISTRIBUTED_STATUS_H

#include "distributed/team.h"

enum occasion {
    OCCASION_SUM,
    OCCASION_OPTIMIZER,
    OCCASION_STEP_START,
    OCCASION_BUCKET,
    OCCASION_ROWS,
    OCCASION_STEP_END,
    OCCASION_FAILURE,
    OCCASION_CLOSING,
    OCCASION_LEAVING
};

/* Something on which the ranks must agree, often as a hash: "the ranks differ in <subject>". */
struct term {
    const char *subject;
    uint64_t value;
};

enum { MOST_TERMS = 4 };

struct agenda {
    enum occasion occasion;
    struct term terms[MOST_TERMS];
};

/* Returns true on every rank, or fails on every rank. One whose error the others know already stays
 * away, and so does a dry run. */
bool meet(neap_ctx *ctx, const struct agenda *agenda);

/* Tells the others of an error that is news to them, unless a layer or a loss is running. */
void share_error(neap_ctx *ctx);

/* Goes to meetings until all are closing, or leaving, too. False if the transport has broken. */
bool meet_to_part(neap_team *team, enum occasion occasion);

/* The transport's calls, for use after a good meeting. They do nothing in a dry run, and return
 * false if the transport has broken. */
bool combine(neap_ctx *ctx, struct combination combination);
bool combine_start(neap_ctx *ctx, struct combination combination);
bool combine_advance(neap_ctx *ctx);
bool combine_finish(neap_ctx *ctx);

static inline bool combine_largest(neap_ctx *ctx, int64_t *values, int count) {
    return combine(ctx, (struct combination){COMBINE_MAX, NEAP_I64, values, count});
}

#endif
