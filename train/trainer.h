/* An optimizer together with what its training steps keep. */
#ifndef NEAP_TRAIN_TRAINER_H
#define NEAP_TRAIN_TRAINER_H

#include "distributed/exchange.h"
#include "tensor/digest.h"
#include "train/snapshot.h"

struct trainer {
    neap_optim optim;
    struct exchange *exchange; /* NULL unless there are other ranks */

    int64_t examples; /* whose gradients are waiting, as long as the tape is in this epoch */
    uint64_t epoch;
    struct tensor *sums;      /* over those examples, for weighting.h */
    struct snapshot snapshot; /* of the layers' state before them */
    double batch_loss;        /* of the last whole batch */

    /* Of the running step. Downloads and effects write them, so they cannot be on the stack. */
    double loss, mean_loss; /* the part's, and the batch's once its last part has run */
    bool has_run_backward;
};

static inline struct trainer *trainer_of(const neap_optim *optim) {
    return CONTAINER_OF(optim, struct trainer, optim);
}

/* Fails inside a layer or a loss, where weights and the step must hold still. */
bool require_top_level(neap_ctx *ctx, const char *function);

/* The host's part of an update that has been applied or skipped. */
void finish_update(neap_optim *optim);

/* How many of this process's examples have their gradients waiting. Accepts NULL. */
int64_t examples_done(const neap_optim *optim);

/* The parts of neap_train_step: how many a batch has, and which is next. Both accept NULL. */
int64_t equal_parts(const neap_optim *optim);
int64_t next_equal_part(const neap_optim *optim);

/* A call of neap_train_part. */
struct step {
    neap_optim *optim;
    neap_loss_function *function;
    void *user;
    int64_t first, count, total;
    /* Does the step's work in its own way, unless NULL. */
    void (*perform)(const struct step *step, const struct transaction *work);
    struct digest digest; /* of the loss's latest call in this step, or all zeros */
};

double take_step(struct step *step);

#endif
