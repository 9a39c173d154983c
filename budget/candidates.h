/* The candidate plans that keep everything in the arena, by level. Level 0 stores every block that
 * is under auto, and each later one recomputes more, those first that save a byte for the least
 * arithmetic. They follow from the shapes alone, so a larger budget never takes a higher level. */
#ifndef NEAP_BUDGET_CANDIDATES_H
#define NEAP_BUDGET_CANDIDATES_H

#include "budget/measure.h"

struct candidates {
    struct candidate_block *blocks; /* in the order in which they are recomputed */
    int64_t block_count;
    int top; /* the last level */
    double stored_flops;
};

/* Surveys the work's blocks. False on an error. The candidates must be freed either way. */
bool candidates_build(struct candidates *candidates, const struct planned_work *work);
void candidates_free(struct candidates *candidates);

/* Has the context's blocks follow that level. Any that it does not list are recomputed. */
void candidates_apply(const struct candidates *candidates, neap_ctx *ctx, int level);

/* The first level that fits, whose figures it leaves in `plan`, or -1. */
int candidates_first_fit(const struct candidates *candidates, const struct planned_work *work,
                         int64_t budget, neap_plan *plan);

/* The smallest peak of any level, unless `least` is smaller. It need not be the last level's, since
 * recomputation has its own costs. */
int64_t candidates_least_peak(const struct candidates *candidates, const struct planned_work *work,
                              int64_t least);

#endif
