/* The inside of a run. */
#ifndef NEAP_TRAIN_LOOP_RUN_H
#define NEAP_TRAIN_LOOP_RUN_H

#include "neap/train.h"
#include "runtime/context.h"

struct neap_run {
    struct resource resource;
    neap_ctx *ctx;
    neap_task task;
    neap_optim *optim;
    neap_capture *capture;
    neap_run_options options; /* `steps` is where it really ends, and the paths are copies */
    neap_metadata *required;  /* the task's metadata, and then the fingerprint if there is one */
    int64_t required_count;
    char fingerprint[24];
    neap_standing standing;
    double kept_loss; /* of the file at `keep_best`, or infinity */
};

/* Resumes the checkpoint, and checks that it and the best can be saved. */
bool run_open_files(neap_run *run, const char *checkpoint, const char *keep_best);

/* Saves the best, if the latest evaluation has beaten it. */
void run_keep_best(neap_run *run);

/* Narrows the batch to its next part, of at most `most` examples, and returns how many it has. */
int64_t run_next_part(const neap_run *run, neap_batcher *batcher, int64_t first, int64_t most);

/* An update from the current training batch, which returns the loss of all its parts and ranks. */
double run_train_batch(neap_run *run);

/* The score of the current validation batch, likewise. */
neap_score run_score_batch(neap_run *run);

#endif
