/* The parts of cross-entropy that the op shares with its fused form. */
#ifndef NEAP_AUTODIFF_OPS_LOSSES_CROSS_ENTROPY_H
#define NEAP_AUTODIFF_OPS_LOSSES_CROSS_ENTROPY_H

#include "backends/kernels/kernels.h"
#include "neap/nn.h"
#include "tensor/tensor.h"

/* What logits are scored against. */
struct labels {
    const struct tensor *targets, *class_weights; /* the latter may be NULL */
    int64_t ignore_index;
    double smoothing;
};

/* Checks labels for logits of that shape, in the dtype of `like`, and makes their tensors dense. */
bool prepare_labels(struct labels *labels, const struct tensor *like, neap_shape logits);

/* Writes each row's loss and its weight in the mean, all dense. Returns the launch's arguments, to
 * which the backward kernel needs only dlosses and dlogits added, and `statistics` kept alive. */
struct cross_entropy_args score_rows(const struct tensor *logits, struct labels labels,
                                     struct tensor *losses, struct tensor *row_weights,
                                     struct tensor **statistics);

/* The op, on prepared labels. */
neap_tensor cross_entropy(const struct tensor *logits, struct labels labels,
                          neap_reduction reduction);

/* neap_linear_cross_entropy's .chunk_rows for that weight, if it is given none. */
int64_t default_logit_rows(const struct tensor *weight);

#endif
