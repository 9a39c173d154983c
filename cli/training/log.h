/* --log. It has a context of its own, so that its trouble cannot stop the training. */
#ifndef NEAP_CLI_TRAINING_LOG_H
#define NEAP_CLI_TRAINING_LOG_H

#include "training/workload.h"

/* Both are NULL without --log, and on other ranks than the first. */
struct log {
    neap_ctx *ctx;
    neap_logger *logger;
};

/* Returns the exit status. End it also after a failure. */
int log_begin(struct log *log, const struct workload *workload, const struct settings *settings);

/* Call after each use. A log that has failed ends, with a warning. */
void log_check(struct log *log);

void log_end(struct log *log);

#endif
