/* --save and --resume. Each function that returns an int returns the exit status. */
#ifndef NEAP_CLI_TRAINING_CHECKPOINT_H
#define NEAP_CLI_TRAINING_CHECKPOINT_H

#include "training/workload.h"

/* Completes the settings from the checkpoint that --resume names, before there is a context. The
 * model's sizes then come from it as they would from --init. Finish also after a failure. */
int begin_resuming(struct settings *settings);
void finish_resuming(struct settings *settings);

/* Each model adds all the data that it trains on, and then checks that it is the checkpoint's. */
void add_to_fingerprint(struct settings *settings, const void *bytes, size_t count);
int check_fingerprint(const struct settings *settings);

/* Whether the file is a checkpoint that stopped short of its end. */
bool is_unfinished_run(const char *path);

/* The validation loss of what --keep-best wrote there before this run was resumed, or NAN. */
double loss_kept_by_run(const char *path, const struct settings *settings);

/* Refuses before the first step what could not be saved after the last. */
int check_checkpoint(const struct workload *workload, const struct settings *settings,
                     const char *option);

/* Brings a workload that is set up to the checkpoint's step. */
int resume_run(struct workload *workload, const struct settings *settings);

/* Writes --save. The last call fills a pretrained model's folder. Trouble is left in the
 * context. */
void save_run(const struct workload *workload, const struct settings *settings, bool is_last);

#endif
