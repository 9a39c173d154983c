/* What the planner knows about each layer, and which blocks it has chosen to store. */
#ifndef NEAP_BUDGET_SURVEY_H
#define NEAP_BUDGET_SURVEY_H

#include "layers/tree/tree.h"

/* The first three are from the latest dry run. */
struct survey {
    neap_policy policy; /* what it did as a block, or NEAP_POLICY_INHERIT if it was none */
    double flops;       /* of its forward calls */
    int64_t bytes;      /* that they left in use, besides their outputs */
    bool is_stored;     /* should its policy be auto */
};

/* Makes a blank survey for every layer, and fills them in until surveys_end. Layers may be called
 * only in a dry run meanwhile. */
bool surveys_begin(neap_ctx *ctx);
void surveys_end(neap_ctx *ctx);

/* NULL for a layer that is newer than the latest dry run. */
struct survey *survey_of(const neap_layer *layer);

#endif
