/* neap evaluate: each kind of model loads itself and its data. Each function returns the exit
 * status. */
#ifndef NEAP_CLI_EVALUATE_H
#define NEAP_CLI_EVALUATE_H

#include "command.h"

int evaluate_lm(neap_ctx *ctx, struct settings *settings);
int evaluate_seq2seq(neap_ctx *ctx, struct settings *settings);
int evaluate_images(neap_ctx *ctx, struct settings *settings);
int evaluate_flow(neap_ctx *ctx, struct settings *settings);

/* Scores a task's validation batches, and prints that. Takes NULL, after an error. */
int print_evaluation(neap_ctx *ctx, const neap_task *task, const struct settings *settings);

/* The last line. */
void print_total(neap_score score, const char *unit, const struct settings *settings);

/* Its --batch, or that one. */
int64_t batch_or(const struct settings *settings, int64_t usual);

#endif
