/* What the losses share: reducing their terms to one number. */
#ifndef NEAP_AUTODIFF_OPS_LOSSES_LOSS_H
#define NEAP_AUTODIFF_OPS_LOSSES_LOSS_H

#include "neap/nn.h"

bool check_reduction(neap_ctx *ctx, neap_reduction reduction);

/* The terms themselves for NEAP_REDUCE_NONE, and otherwise their sum. */
neap_tensor terms_or_sum(neap_tensor terms, neap_reduction reduction);

/* sum / weight, or 0 with no gradient where there is no weight. */
neap_tensor weighted_mean(neap_tensor sum, neap_tensor weight);

/* The same for a sum of `terms` that come from examples, so that a training step learns how much
 * they count in their batch. */
neap_tensor mean_of_batch(neap_tensor sum, neap_tensor weight, int64_t terms);

#endif
