/* The inside of an optimizer. */
#ifndef NEAP_OPTIM_OPTIM_H
#define NEAP_OPTIM_OPTIM_H

#include "neap/optim.h"
#include "tensor/context.h"

/* One parameter under the optimizer's care. */
struct trainee {
    char *name;
    struct tensor *weight, *first_moment, *second_moment;
    double lr_scale, weight_decay;
    int64_t updates; /* a frozen or unused parameter falls behind the others */
};

struct neap_optim {
    struct resource resource;
    neap_ctx *ctx;
    neap_optim_options options;
    struct trainee *trainees;
    struct update_item *items; /* room for one per trainee */
    int trainee_count;

    struct mirror mirror;
    double square_sum, gradient_norm;
    int64_t applied, skipped;

    int micro_batches; /* whose gradients are waiting, as long as the tape is in this epoch */
    uint64_t epoch;
};

/* Fails on a senseless option. */
bool optim_read_options(neap_ctx *ctx, const neap_optim_options *given,
                        neap_optim_options *options);

/* Allocates what the trainee lacks of its gradient and moments. */
bool trainee_reserve(const neap_optim *optim, struct trainee *trainee);

/* An update has two parts, with a synchronisation between. The first queues the kernels, which do
 * nothing after a fault. The second does the host's bookkeeping, and is for a healthy context only.
 */
void update_launch(neap_optim *optim);
void update_finish(neap_optim *optim);

/* After the synchronisation: whether the kernels found a gradient that is not finite. */
bool update_was_skipped(const neap_optim *optim);

/* Fails inside a layer or a loss, where weights and the step must hold still. */
bool require_top_level(neap_ctx *ctx, const char *function);

#endif
