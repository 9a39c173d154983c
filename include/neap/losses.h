/* Losses that compare two float tensors of one shape. Both may get a gradient. Cross-entropy over
 * classes is in nn.h. Results and failures are as in ops.h. */
#ifndef NEAP_LOSSES_H
#define NEAP_LOSSES_H

#include "nn.h"

NEAP_BEGIN_DECLARATIONS

typedef struct neap_loss_options {
    size_t size;
    neap_tensor weights; /* shaped like the terms' leading axes: [batch] weighs examples */
    /* The mean divides by the terms' total weight, and is 0 when that is 0. */
    neap_reduction reduction;
} neap_loss_options;
#define NEAP_LOSS_OPTIONS(...) NEAP_OPTIONS_(neap_loss_options, __VA_ARGS__)
NEAP_API void neap_loss_defaults(neap_loss_options *options, size_t size);

/* neap_squared_error(prediction, target, options...) has a term d^2 for each difference d, and
 * neap_l1_loss has |d|. */
#define neap_squared_error(...) \
    NEAP_CALL2_(neap_squared_error_with, NEAP_LOSS_OPTIONS, __VA_ARGS__, )
#define neap_l1_loss(...) NEAP_CALL2_(neap_l1_loss_with, NEAP_LOSS_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_squared_error_with(neap_tensor prediction, neap_tensor target,
                                             const neap_loss_options *options);
NEAP_API neap_tensor neap_l1_loss_with(neap_tensor prediction, neap_tensor target,
                                       const neap_loss_options *options);

/* neap_huber_loss(prediction, target, delta, options...): d^2 / 2 while |d| is at most delta, and
 * a straight line beyond. */
#define neap_huber_loss(...) NEAP_CALL3_(neap_huber_loss_with, NEAP_LOSS_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_huber_loss_with(neap_tensor prediction, neap_tensor target, double delta,
                                          const neap_loss_options *options);

/* neap_kl_divergence(log_probabilities, target, options...), for two [.., classes]. The target is
 * probabilities, and each distribution gives one term: the sum of target * (log(target) -
 * log_probabilities) over the classes whose target is not 0. */
#define neap_kl_divergence(...) \
    NEAP_CALL2_(neap_kl_divergence_with, NEAP_LOSS_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_kl_divergence_with(neap_tensor log_probabilities, neap_tensor target,
                                             const neap_loss_options *options);

typedef struct neap_binary_cross_entropy_options {
    size_t size;
    neap_tensor weights;          /* as in neap_loss_options */
    neap_tensor positive_weights; /* class weights for the 1s; they broadcast to the target */
    double label_smoothing;       /* moves targets this fraction of the way to 1/2 */
    neap_reduction reduction;
    bool from_probabilities; /* the prediction has been through a sigmoid; logs stop at -100 */
} neap_binary_cross_entropy_options;
#define NEAP_BINARY_CROSS_ENTROPY_OPTIONS(...) \
    NEAP_OPTIONS_(neap_binary_cross_entropy_options, __VA_ARGS__)
NEAP_API void neap_binary_cross_entropy_defaults(neap_binary_cross_entropy_options *options,
                                                 size_t size);

/* neap_binary_cross_entropy(logits, target, options...), for targets from 0 to 1. */
#define neap_binary_cross_entropy(...) \
    NEAP_CALL2_(neap_binary_cross_entropy_with, NEAP_BINARY_CROSS_ENTROPY_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_binary_cross_entropy_with(
    neap_tensor logits, neap_tensor target, const neap_binary_cross_entropy_options *options);

NEAP_END_DECLARATIONS
#endif
