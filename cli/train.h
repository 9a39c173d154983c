/* The training loop that every model shares. A model's file checks the settings with
 * check_training, fills in a workload, and hands it to train. */
#ifndef NEAP_CLI_TRAIN_H
#define NEAP_CLI_TRAIN_H

#include "options.h"

#include <neap.h>

/* Sums over the predictions that were scored. */
struct score {
    double loss;
    int64_t correct, count;
};

struct workload {
    neap_ctx *ctx;
    neap_layer *root;
    const char *description; /* of the model and its data, for the first line of output */
    const char *unit;        /* what speed is counted in */
    int64_t units_per_example;
    int64_t steps;
    neap_batcher *training;
    neap_batcher *validation; /* NULL for no evaluation */
    const neap_metadata *metadata;
    int metadata_count;

    /* The mean loss of the current training batch, and the score of the current validation batch.
     */
    neap_loss_function *loss;
    struct score (*score)(void *user);
    void *user;
};

/* What can be refused before any work is done. Returns the exit status, like a command's run. */
int check_training(neap_ctx *ctx, const struct settings *settings);

/* Refuses a --save that would overwrite this file of the data. Returns the exit status. */
int check_save_spares(const struct settings *settings, const char *path);

/* What the weights take with their gradients and the optimizer's state. */
double training_bytes(const struct settings *settings, double parameters);

/* Refuses a run that needs more bytes than the device has, and names the options that would help.
 * Returns the exit status. */
int check_fit(neap_ctx *ctx, double bytes, const char *advice);

/* The cross-entropy and the hits of logits [.., classes] against targets [..]. */
struct score score_classes(neap_tensor logits, neap_tensor targets);

/* Loads --init, trains, evaluates, saves and reports. Returns the exit status, likewise. */
int train(const struct workload *workload, const struct settings *settings);

#endif
