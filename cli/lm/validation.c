/* Reads what a language model is scored on, and does that for neap evaluate. */
#include "lm/validation.h"

#include "evaluate.h"
#include "lm/pretrained.h"
#include "lm/sizes.h"
#include "output/output.h"
#include "training/checkpoint.h"

#include <stdlib.h>

enum { USUAL_BATCH = 8 };

static int read_dataset(neap_ctx *ctx, const char *path, const neap_pretrained *model,
                        struct settings *settings, struct lm_validation *validation) {
    const neap_dataset *dataset = validation->dataset = neap_open_dataset(
        neap_pretrained_tokenizer(model), path,
        .context = is_given(settings, &settings->context) ? settings->context : model->context);
    if (!dataset)
        return failure("%s", neap_message(ctx));
    add_to_fingerprint(settings, &dataset->fingerprint, sizeof dataset->fingerprint);
    return 0;
}

static int read_tokens(neap_ctx *ctx, const char *path, bool is_pretrained,
                       struct settings *settings, struct corpus *corpus) {
    int status = read_lm_tokens(ctx, path, lm_options(settings).vocabulary, is_pretrained, corpus);
    if (status != 0)
        return status;
    drop_mark(corpus);
    add_to_fingerprint(settings, corpus->tokens,
                       (size_t)corpus->length * neap_dtype_size(corpus->dtype));
    return 0;
}

int read_lm_validation(neap_ctx *ctx, const char *path, const neap_pretrained *model,
                       struct settings *settings, struct lm_validation *validation) {
    if (!path)
        return 0;
    int status = model && !holds_token_ids(path)
                     ? read_dataset(ctx, path, model, settings, validation)
                     : read_tokens(ctx, path, model != NULL, settings, &validation->corpus);
    const neap_dataset *dataset = validation->dataset;
    if (status != 0 || (dataset && dataset->conversations))
        return status;
    int64_t length = dataset ? dataset->tokens : validation->corpus.length;
    int64_t context = model ? text_context(settings) : settings->context;
    validation->context = context < length ? context : length - 1;
    return length > 1 ? 0 : failure("%s: is too short to score", path);
}

static const neap_task *validation_task(neap_lm *lm, const struct lm_validation *validation,
                                        const struct settings *settings) {
    const neap_dataset *dataset = validation->dataset;
    const struct corpus *corpus = &validation->corpus;
    int64_t batch = batch_or(settings, USUAL_BATCH);
    if (dataset)
        return neap_dataset_task(lm, dataset, .batch = batch, .context = validation->context,
                                 .held_out = dataset->conversations ? dataset->conversations
                                                                    : dataset->tokens,
                                 .part_tokens = settings->chunk_rows);
    neap_array tokens = {corpus->dtype, NEAP_SHAPE(corpus->length), (void *)corpus->tokens};
    return neap_lm_task(lm, &tokens, .batch = batch, .context = validation->context,
                        .held_out = corpus->length);
}

const neap_task *with_lm_validation(const neap_task *task, neap_lm *lm,
                                    const struct lm_validation *validation,
                                    const struct settings *settings) {
    return validation->dataset || validation->corpus.tokens
               ? neap_validated_task(task, validation_task(lm, validation, settings))
               : task;
}

static int load_pretrained(neap_ctx *ctx, struct settings *settings, const neap_pretrained **model,
                           neap_lm **lm) {
    *lm = load_model(ctx, settings);
    *model = neap_lm_pretrained(*lm);
    settings->init = settings->model;
    return *model ? pretrained_settle_sizes(*model, settings) : failure("%s", neap_message(ctx));
}

static int load_own(neap_ctx *ctx, struct settings *settings, neap_lm **lm) {
    int status = check_not_pretrained(settings);
    if (status == 0)
        status = lm_settle_sizes(ctx, settings->model, settings);
    if (status != 0)
        return status;
    neap_lm_options sizes = lm_options(settings);
    *lm = neap_build_lm_with(neap_root(ctx), &sizes);
    return neap_load(neap_root(ctx), settings->model) ? failure("%s", neap_message(ctx)) : 0;
}

int evaluate_lm(neap_ctx *ctx, struct settings *settings) {
    struct lm_validation validation = {0};
    const neap_pretrained *model = NULL;
    neap_lm *lm = NULL;
    int status = neap_is_pretrained(settings->model) ? load_pretrained(ctx, settings, &model, &lm)
                                                     : load_own(ctx, settings, &lm);
    if (status == 0)
        status = read_lm_validation(ctx, settings->data, model, settings, &validation);
    if (status == 0)
        status = print_evaluation(ctx, validation_task(lm, &validation, settings), settings);
    free(validation.corpus.bytes);
    return status;
}
