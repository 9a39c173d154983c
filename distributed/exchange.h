/* What an optimizer does in a team. A process that is alone has NULL, and each call does
 * nothing. */
#ifndef NEAP_DISTRIBUTED_EXCHANGE_H
#define NEAP_DISTRIBUTED_EXCHANGE_H

#include "distributed/all_reduce.h"
#include "optim/optim.h"

struct exchange {
    neap_optim *optim;
    struct backward_listener listener;
    struct bucket bucket;
    int64_t *numbers; /* room for one from each rank, and one more */

    /* The optimizer's order starts with the parameters whose gradients go in buckets. */
    struct all_reduce gradients;
    int dense_count, arrived;
    uint8_t *has_gradient; /* for each of those: on this rank, and once it is sent, on any */
    double batch_ratio;    /* the batch's examples for each of this rank's */

    uint64_t versions; /* of the weights and moments, when the ranks last held the same */
    bool are_devices_unlike;
};

/* agreement.c: keeps the ranks' weights, statistics and ranges the same. All but the last two
 * exchange a status. agree_on_start takes the batch's size, or 0 if that is not known. */
struct exchange *agree_on_optimizer(neap_optim *optim);
void agree_on_start(struct exchange *exchange, int64_t total);
void agree_on_end(struct exchange *exchange);
void agreement_note_update(struct exchange *exchange);
void exchange_free(struct exchange *exchange);

/* exchange.c: sums the ranks' gradients, between update_prepare and update_launch. It starts before
 * backward if it is to overlap with it, and must be finished, even under an error. */
void exchange_start(struct exchange *exchange, bool during_backward);
void exchange_finish(struct exchange *exchange);

/* Sums a dense tensor over the ranks, in place and outside those two. It exchanges a status. */
void exchange_sum(struct exchange *exchange, const struct tensor *x);

#endif
