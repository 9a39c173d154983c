/* The command's side of pretrained models. Each function that returns an int returns the exit
 * status. */
#ifndef NEAP_CLI_LM_PRETRAINED_H
#define NEAP_CLI_LM_PRETRAINED_H

#include "training/workload.h"

/* Opens --init, takes its sizes, and checks the options against it. */
int open_init(neap_ctx *ctx, struct settings *settings, const neap_pretrained **model);

/* Refuses the options that are only for such a model. */
int check_not_pretrained(const struct settings *settings);

/* The defaults for fine-tuning: of a window of text, and of a run of that many steps. */
int64_t text_context(const struct settings *settings);
void settle_defaults(struct settings *settings, int64_t steps);

/* With the weights frozen that the run will not train. */
neap_lm *build_pretrained(neap_ctx *ctx, const neap_pretrained *model,
                          const struct settings *settings, int64_t steps);

/* neap train lm, on text or on conversations. */
int train_on_dataset(neap_ctx *ctx, struct settings *settings, const neap_pretrained *model);

/* --model with any --adapter, frozen. NULL leaves the error in the context. */
neap_lm *load_model(neap_ctx *ctx, const struct settings *settings);

#endif
