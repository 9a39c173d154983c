/* What an optimizer does in a team. Each function does nothing for a process that is alone. */
#ifndef NEAP_DISTRIBUTED_EXCHANGE_H
#define NEAP_DISTRIBUTED_EXCHANGE_H

#include "distributed/all_reduce.h"
#include "optim/optim.h"

struct exchange {
    struct bucket bucket;
    int64_t *numbers; /* room for one from each rank, and one more */

    /* The optimizer's order starts with the trainees whose gradients go on the conveyor. */
    struct conveyor gradients;
    int dense_count, arrived;
    uint8_t *has_gradient; /* for each of those: on this rank, and once it is sent, on any */
    double batch_ratio;    /* the batch's examples for each of this rank's */

    uint64_t versions; /* of the weights and moments, when the ranks last held the same */
    bool are_devices_unlike;
};

/* agreement.c: keeps the ranks' weights, statistics and ranges the same. All but the last two are
 * meetings. agree_on_start takes the batch's size, or 0 if that is not known. */
void agree_on_optimizer(neap_optim *optim);
void agree_on_start(neap_optim *optim, int64_t total);
void agree_on_end(neap_optim *optim);
void agreement_note_update(neap_optim *optim);
void exchange_free(struct exchange *exchange);

/* exchange.c: sums the ranks' gradients, between update_prepare and update_launch. It starts before
 * backward if it is to overlap with it, and must be finished, even under an error. */
void exchange_start(neap_optim *optim, bool during_backward);
void exchange_finish(neap_optim *optim);

/* Sums a dense tensor over the ranks, in place and outside those two. It is a meeting. */
void exchange_sum(struct exchange *exchange, const struct tensor *x);

#endif
