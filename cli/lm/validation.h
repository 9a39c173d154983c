/* Data on which a language model is only scored: --val-data, or what neap evaluate reads. */
#ifndef NEAP_CLI_LM_VALIDATION_H
#define NEAP_CLI_LM_VALIDATION_H

#include "lm/corpus.h"
#include "options/options.h"

/* One of the first two, or all zeros without any. Its owner frees the corpus's bytes. */
struct lm_validation {
    struct corpus corpus;
    const neap_dataset *dataset;
    int64_t context;
};

/* For a model of the settings' sizes, which is that pretrained one unless it is NULL. Adds it to
 * the fingerprint, and returns the exit status. The path may be NULL. */
int read_lm_validation(neap_ctx *ctx, const char *path, const neap_pretrained *model,
                       struct settings *settings, struct lm_validation *validation);

/* The task with that validation, if there is any. */
const neap_task *with_lm_validation(const neap_task *task, neap_lm *lm,
                                    const struct lm_validation *validation,
                                    const struct settings *settings);

#endif
