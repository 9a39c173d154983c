/* Measures some work in one dry run, with the blocks' policies as they are. */
#ifndef NEAP_BUDGET_MEASURE_H
#define NEAP_BUDGET_MEASURE_H

#include "neap/plan.h"

struct planned_work {
    neap_ctx *ctx;
    neap_work *step;
    neap_work *afterwards; /* or NULL */
    void *user;
    uint64_t identity; /* tells pieces of work apart whose forward passes are alike */
};

struct measurement {
    neap_plan plan;
    int64_t reach;       /* the peak, had the arena held nothing higher before */
    int64_t input_bytes; /* of blocks' inputs that left the arena, at the most */
};

/* Fills in the plan's figures, and each layer's survey. False if the arena would pass `limit`,
 * which ends the run early, or on an error. No gradients may be waiting. */
bool measure(const struct planned_work *work, int64_t limit, struct measurement *measurement);

/* Runs `forward` dry, and returns a hash of all that the work's plan depends on: the arena's
 * layout, the size and place of each tensor, the policies, and what is frozen. */
uint64_t measure_fingerprint(const struct planned_work *work, neap_work *forward,
                             bool *is_unforeseeable);

#endif
