/* Weights each part of a batch, on this rank or another, by its loss's denominator D. The batch's
 * gradient is then that of sum(D * loss) / sum(D), which is its mean when it is taken whole.
 *
 * The sum of D is known only at the last part. Until then the parts use the sum that they would
 * have with no target ignored, and the last one rescales their gradients. All of this happens on
 * the device, so a GPU is not waited for. */
#ifndef NEAP_TRAIN_WEIGHTING_H
#define NEAP_TRAIN_WEIGHTING_H

#include "autodiff/denominators.h"
#include "train/trainer.h"

/* What an optimizer keeps from part to part. */
struct tensor *weighting_new_sums(neap_ctx *ctx);

struct part {
    int64_t count, total;
    bool is_first, is_last;    /* on this rank */
    const struct tensor *loss; /* NULL if the part is empty */
    struct denominators *denominators;
};

/* Returns the gradient that the part's backward pass starts from, or NULL for an empty part. The
 * last part exchanges a status, and downloads the batch's loss to the trainer's mean_loss. */
struct tensor *weigh_part(neap_optim *optim, const struct part *part);

#endif
