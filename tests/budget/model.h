/* A small model with every kind of block: marked, reversible and recurrent. */
#ifndef NEAP_TESTS_BUDGET_MODEL_H
#define NEAP_TESTS_BUDGET_MODEL_H

#include "tests/support/support.h"

struct model {
    neap_ctx *ctx;
    neap_layer *net;
    neap_optim *optim;
    int64_t batch;
    int real_calls, dry_calls; /* of the loss */
};

/* NULL options are AdamW's. */
struct model build_model(neap_ctx *ctx, const neap_optim_options *options);
neap_loss_function model_loss;

/* A context whose budget is one granule of any device, and a filler that leaves `room` bytes of it.
 * So any room can be tried, although a GPU's arena grows by 2 MiB at a time. */
#define GRANULE_BUDGET NEAP_MIB(2)
neap_ctx *open_with_room(int64_t room);

#endif
