/* The candidate plans in which buffers leave the arena. They recompute every block that is under
 * auto, so that a larger budget never costs more arithmetic. */
#ifndef NEAP_BUDGET_STREAMING_H
#define NEAP_BUDGET_STREAMING_H

#include "budget/measure.h"
#include "runtime/context.h"

/* The smallest peak of any of them, or NEAP_MAX_BUDGET on an error. */
int64_t streaming_least_peak(const struct planned_work *work);

/* Finds the fastest that fits, and its figures. False if there is none. */
bool streaming_fit(const struct planned_work *work, int64_t budget, struct paging *paging,
                   neap_plan *plan);

/* Takes what the plan needs of the host's memory and of the disk, or fails. */
bool streaming_reserve(neap_ctx *ctx, const neap_plan *plan);

#endif
