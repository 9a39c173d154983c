/* A workload: a model with its batches, as a real run and a forecast both use it. */
#ifndef NEAP_CLI_TRAINING_WORKLOAD_H
#define NEAP_CLI_TRAINING_WORKLOAD_H

#include "options/options.h"
#include "training/fine_tuning.h"

#include <neap.h>

enum { DESCRIPTION_BYTES = 192, MOST_BATCH_TENSORS = 2 };

/* Sums over the predictions that were scored. */
struct score {
    double loss;
    int64_t correct, count;
};

struct workload {
    neap_ctx *ctx;
    neap_layer *root;
    char description[DESCRIPTION_BYTES]; /* of the model and its data */
    const char *unit;                    /* what speed is counted in */
    int64_t units_per_example;
    int64_t steps;
    neap_batcher *training;
    neap_batcher *validation; /* NULL for no evaluation */
    const neap_metadata *metadata;
    int metadata_count;
    struct weights_file weights;
    const struct gpt2 *gpt2; /* which can be saved as a folder; NULL for any other model */

    /* The current training batch as tensors, and its mean loss. They are apart because --capture
     * replays the loss without calling it. */
    void (*fetch)(void *user, neap_tensor batch[MOST_BATCH_TENSORS]);
    neap_captured_loss *loss;
    /* The score of the current validation batch. */
    struct score (*score)(void *user);
    void *user;

    neap_optim *optim;     /* made by set_up, unless there are no steps */
    neap_capture *capture; /* likewise, under --capture */
};

/* Builds the model and its batchers in `ctx`, from data that is already read. Planning calls it
 * again in dry contexts, with other settings, so it prints nothing but failures. Returns the exit
 * status, like a command's run. */
typedef int workload_builder(neap_ctx *ctx, const struct settings *settings, void *data,
                             struct workload *workload);

struct recipe {
    workload_builder *build;
    void *data;
};

/* Gives the workload its batchers and its steps, for `count` examples to train on and `held_out`
 * to score. An epoch keeps its short last batch. */
void deal_examples(struct workload *workload, const struct settings *settings, int64_t count,
                   int64_t held_out);

/* Builds the workload, loads --init and makes the optimizer. Returns the builder's exit status, and
 * leaves any other trouble in the context. */
int set_up(neap_ctx *ctx, const struct settings *settings, struct recipe recipe,
           struct workload *workload);

/* An update from the current training batch, and the score of the current validation batch. Each
 * rank takes its share, and gets the loss or the score of the whole. */
double train_on_current(const struct workload *workload, const struct settings *settings);
struct score score_current(const struct workload *workload, const struct settings *settings);

/* The cross-entropy and the hits of logits [.., classes] against targets [..]. */
struct score score_classes(neap_tensor logits, neap_tensor targets);

/* The same from their mean loss, and the likeliest classes as int64 [..]. */
struct score score_guesses(neap_tensor loss, neap_tensor guesses, neap_tensor targets);

void add_score(struct score *total, struct score score);

#endif
