/* A workload: a model's task and its run, as real training and a forecast both set them up. */
#ifndef NEAP_CLI_TRAINING_WORKLOAD_H
#define NEAP_CLI_TRAINING_WORKLOAD_H

#include "options/options.h"

#include <neap.h>

enum { DESCRIPTION_BYTES = 192 };

struct workload {
    neap_ctx *ctx;
    const neap_task *task;               /* NULL if the context has an error */
    neap_lm *pretrained;                 /* which is loaded and saved as a folder, or NULL */
    const char *init_weights;            /* the file that it loads */
    bool has_parts;                      /* the task cuts its batches */
    char description[DESCRIPTION_BYTES]; /* of the model and its data */
    const char *unit;                    /* what speed is counted in */
    int64_t units_per_example;
    int64_t steps;

    /* Made by set_up. */
    neap_optim *optim; /* NULL if there are no steps */
    neap_run *run;

    neap_standing standing; /* of the evaluations of --eval-every */
};

/* Builds the model and its task in `ctx`, from data that is already read. Planning calls it again
 * in other contexts, with other settings, so it leaves any trouble in the context. */
typedef struct workload workload_builder(neap_ctx *ctx, const struct settings *settings,
                                         void *data);

struct recipe {
    workload_builder *build;
    void *data;
};

/* What --steps or --epochs comes to, for `count` examples. */
int64_t steps_over_examples(const struct settings *settings, int64_t count);

/* Builds the workload, loads --init, and makes the optimizer and the run. Returns the exit status
 * for a fault in the options, and leaves any other trouble in the context. */
int set_up(neap_ctx *ctx, const struct settings *settings, struct recipe recipe,
           struct workload *workload);

#endif
