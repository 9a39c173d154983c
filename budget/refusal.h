/* The error for a training step that no plan fits. */
#ifndef NEAP_BUDGET_REFUSAL_H
#define NEAP_BUDGET_REFUSAL_H

#include "budget/measure.h"

/* `plan` is the least one, which is in force, and `room` is what it had to fit. */
void refuse_step(const struct planned_work *work, const neap_plan *plan, int64_t room);

#endif
