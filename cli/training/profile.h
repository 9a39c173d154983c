/* What --profile measures and prints. */
#ifndef NEAP_CLI_TRAINING_PROFILE_H
#define NEAP_CLI_TRAINING_PROFILE_H

#include "training/workload.h"

/* As neap_next_step, for the step after `steps_taken` others of this process. */
void train_and_profile(const struct workload *workload, const struct settings *settings,
                       int64_t steps_taken);

/* A failure is left as the context's error. */
void print_profile(neap_ctx *ctx, int64_t steps_taken, bool json);

#endif
