/* A language model's task: windows of tokens, in which each one's target is the next. */
#include "models/lm/lm.h"

#include <inttypes.h>

struct lm_task {
    neap_task task;
    const neap_lm *lm;
    neap_dtype dtype;
    const char *tokens;
    int64_t count, training_count;
};

static void fetch(neap_batcher *batcher, neap_tensor *batch, void *user) {
    const struct lm_task *own = user;
    size_t first = batcher == own->task.training ? 0 : (size_t)own->training_count;
    batch[0] =
        neap_batch_windows(batcher, own->dtype, own->tokens + first * neap_dtype_size(own->dtype));
}

struct shifted {
    neap_tensor inputs, targets;
};

/* A window has one token more than the context. */
static struct shifted shift(neap_tensor windows) {
    neap_tensor inputs = neap_slice(windows, 1, 0, -1);
    return (struct shifted){inputs, neap_slice(windows, 1, 1, NEAP_TO_END)};
}

static neap_tensor loss(const neap_tensor *batch, void *user) {
    const struct lm_task *own = user;
    struct shifted tokens = shift(batch[0]);
    return neap_lm_loss(own->lm, tokens.inputs, tokens.targets, NULL);
}

static neap_score score(const neap_tensor *batch, void *user) {
    const struct lm_task *own = user;
    struct shifted tokens = shift(batch[0]);
    neap_tensor guesses = NEAP_NONE;
    neap_tensor mean = neap_lm_loss(own->lm, tokens.inputs, tokens.targets, &guesses);
    return neap_score_guesses(mean, guesses, tokens.targets);
}

static uint64_t fingerprint(void *user) {
    const struct lm_task *own = user;
    return neap_fingerprint(0, own->tokens, (size_t)own->count * neap_dtype_size(own->dtype));
}

static bool check_tokens(neap_ctx *ctx, const neap_array *tokens) {
    if (!tokens || !tokens->elements || tokens->shape.rank != 1)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "an lm's task wants a vector of tokens");
    return tokens->dtype == NEAP_U8 || tokens->dtype == NEAP_I32 || tokens->dtype == NEAP_I64 ||
           fail(ctx, NEAP_ERROR_DTYPE, "an lm's task wants tokens that are integers");
}

static bool check_part(neap_ctx *ctx, const char *part, int64_t count, int64_t context) {
    return count > context ||
           fail(ctx, NEAP_ERROR_ARGUMENT,
                "an lm's task has %" PRId64 " tokens %s, and a context of %" PRId64
                " needs one more than that",
                count, part, context);
}

neap_task lm_task_for(const neap_lm *lm, void *user) {
    return (neap_task){.size = sizeof(neap_task),
                       .model = lm->module,
                       .user = user,
                       .metadata = lm->metadata,
                       .metadata_count = lm->metadata_count,
                       .base = lm->base_path};
}

const neap_task *neap_lm_task_with(neap_lm *lm, const neap_array *tokens,
                                   const neap_task_options *given) {
    neap_ctx *ctx = lm ? layer_healthy_context(lm->module) : NULL;
    neap_task_options options;
    if (!ctx || !check_tokens(ctx, tokens) ||
        !task_read_options(ctx, given, tokens->shape.dims[0], &options))
        return NULL;
    int64_t context = options.context ? options.context : lm->context;
    int64_t count = tokens->shape.dims[0], kept = count - options.held_out;
    if (!model_check_size(ctx, "this lm's task", ".context", context, 1, lm->context) ||
        (kept && !check_part(ctx, "to train on", kept, context)) ||
        (options.held_out && !check_part(ctx, "held out", options.held_out, context)))
        return NULL;
    struct lm_task *own = model_allocate(ctx, sizeof *own);
    if (!own)
        return NULL;
    *own = (struct lm_task){.lm = lm,
                            .dtype = tokens->dtype,
                            .tokens = tokens->elements,
                            .count = count,
                            .training_count = kept};
    own->task = lm_task_for(lm, own);
    own->task.fetch = fetch;
    own->task.loss = loss;
    own->task.score = score;
    own->task.fingerprint = fingerprint;
    if (kept)
        own->task.training =
            neap_windows(ctx, kept, context + 1, options.batch, .shuffle = options.shuffle,
                         .stride = options.shuffle ? 1 : context, .epochs = NEAP_ENDLESS,
                         .remainder = NEAP_REMAINDER_WRAP);
    if (options.held_out)
        own->task.validation = neap_windows(ctx, options.held_out, context + 1, options.batch,
                                            .shuffle = false, .stride = context);
    return is_healthy(ctx) ? &own->task : NULL;
}
