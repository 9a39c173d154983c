/* The planner: makes plans, and remembers one for each set of shapes that training has met. */
#ifndef NEAP_BUDGET_PLANNER_H
#define NEAP_BUDGET_PLANNER_H

#include "budget/measure.h"

/* neap_plan_work for work that passes the user's pointer on inside its own. */
const neap_plan *planner_plan(const struct planned_work *work, const neap_plan_options *options);

/* Fills in the defaults, and fails on a senseless option. */
bool planner_read_options(neap_ctx *ctx, const neap_plan_options *given,
                          neap_plan_options *options);

/* Before a training step, puts in force the plan that auto has for it, or fails if none fits.
 * `forward` is the work's forward pass alone, from which it tells whether the shapes are new. */
void planner_prepare(const struct planned_work *work, neap_work *forward);

#endif
