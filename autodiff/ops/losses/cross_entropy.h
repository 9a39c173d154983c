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

/* What is found of each row, all dense. */
struct scores {
    struct tensor *losses, *row_weights; /* the latter for the mean */
    struct tensor *statistics;           /* for the derivative */
};

/* The kernels' arguments for logits of the classes from `first_class` on. The backward kernel also
 * needs dlosses and dlogits, and no losses or row_weights. */
struct cross_entropy_args score_arguments(const struct tensor *logits, int64_t first_class,
                                          int64_t all_classes, struct labels labels,
                                          struct scores scores);

/* The op, on prepared labels. */
neap_tensor cross_entropy(const struct tensor *logits, struct labels labels,
                          neap_reduction reduction);

/* neap_linear_cross_entropy's .chunk_rows for that weight, if it is given none. */
int64_t default_logit_rows(const struct tensor *weight);

/* The most classes whose logits it makes at once. */
int64_t logit_tile_classes(const struct tensor *weight);

#endif
