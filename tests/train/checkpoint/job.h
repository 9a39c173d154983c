/* A small training run with state of every kind: moments, running statistics, a stream's range, a
 * moving average, dropout, and epochs of three batches whose last is short. */
#ifndef NEAP_TESTS_TRAIN_CHECKPOINT_JOB_H
#define NEAP_TESTS_TRAIN_CHECKPOINT_JOB_H

#include "tests/support/folder.h"

/* Recipes change the defaults of options that are not part of a call. */
#pragma GCC diagnostic ignored "-Woverride-init"

enum { JOB_EXAMPLES = 11, JOB_BATCH = 4, JOB_WIDTH = 6 };

struct recipe {
    const char *name;
    const neap_optim_options *optim;
    int64_t lora;
    bool is_sparse, captures;
    bool has_two_optimizers;
    bool meddles; /* changes rates, freezes, thaws and spoils a gradient on the way */
};

struct job {
    struct recipe recipe;
    neap_ctx *ctx;
    neap_layer *net, *body, *average;
    neap_batcher *batcher;
    neap_optim *optim, *second_optim;
    neap_capture *capture;
};

/* The job must stay where it is. */
void job_open(struct job *job, neap_ctx *ctx, struct recipe recipe);

/* One call of the training step, which is an update unless the optimizer accumulates. */
double job_call(struct job *job);

/* The loss of each update's last call. */
struct values job_train(struct job *job, int updates);

/* Both take a name in the test's folder. */
neap_status job_save(const struct job *job, const char *name);
neap_status job_resume(const struct job *job, const char *name);

/* All that a checkpoint of the job would now hold. */
struct bytes job_state(const struct job *job);

#endif
