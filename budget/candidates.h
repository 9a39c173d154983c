/* The ladder of plans. Its first rung stores every block that is under auto, and each later one
 * replays more of them, those first that save a byte for the least arithmetic. It follows from the
 * shapes alone, so a larger budget never takes a higher rung. */
#ifndef NEAP_BUDGET_CANDIDATES_H
#define NEAP_BUDGET_CANDIDATES_H

#include "budget/measure.h"

struct ladder {
    struct ladder_block *blocks; /* in the order in which they are replayed */
    int64_t block_count;
    int top; /* the last rung */
    double stored_flops;
};

/* Surveys the job's blocks. False on an error. The ladder must be freed either way. */
bool ladder_build(struct ladder *ladder, const struct job *job);
void ladder_free(struct ladder *ladder);

/* Has the context's blocks follow that rung. Any that an empty ladder lacks are replayed. */
void ladder_apply(const struct ladder *ladder, neap_ctx *ctx, int rung);

/* The first rung that fits, whose figures it leaves in `plan`, or -1. */
int ladder_first_fit(const struct ladder *ladder, const struct job *job, int64_t budget,
                     neap_plan *plan);

/* The smallest peak of any rung. It need not be the last, since replay has its own costs. */
int64_t ladder_least_peak(const struct ladder *ladder, const struct job *job);

#endif
