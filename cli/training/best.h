/* --keep-best: a second --save, which follows the least validation loss. */
#ifndef NEAP_CLI_TRAINING_BEST_H
#define NEAP_CLI_TRAINING_BEST_H

#include "training/workload.h"

struct best {
    struct settings settings; /* the run's, with --keep-best as rank 0's --save */
    double kept_loss;         /* of what is there, or infinity */
};

/* Refuses a place that holds other work, or that could not be written. Returns the exit status. */
int best_begin(struct best *best, const struct workload *workload, const struct settings *settings);

/* Saves the workload if its validation loss beats what is kept. Trouble is left in the context. */
void best_offer(struct best *best, const struct workload *workload, double loss);

#endif
