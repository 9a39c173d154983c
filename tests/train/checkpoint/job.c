/* Builds and runs the job. */
#include "tests/train/checkpoint/job.h"

enum { SYMBOLS = 13, CLASSES = 3, HIDDEN = 5 };

static const int32_t symbols[JOB_EXAMPLES] = {3, 1, 4, 1, 5, 9, 2, 6, 12, 3, 0};
static const int32_t classes[JOB_EXAMPLES] = {0, 1, 2, 1, 0, 2, 2, 1, 0, 0, 1};

static neap_tensor loss_of(const neap_tensor *batch, void *user) {
    const struct job *job = user;
    neap_tensor loss = neap_cross_entropy(neap_call(job->net, batch[0]), batch[1]);
    bool is_spoilt = job->recipe.meddles && neap_step(job->ctx) == 3;
    return is_spoilt ? neap_sqrt(neap_sub(loss, loss)) : loss;
}

static void fetch(const struct job *job, neap_tensor *batch) {
    batch[0] = neap_batch(job->batcher, NEAP_I32, NEAP_SCALAR, symbols);
    batch[1] = neap_batch(job->batcher, NEAP_I32, NEAP_SCALAR, classes);
}

static neap_tensor current_loss(void *job) {
    neap_tensor batch[2];
    fetch(job, batch);
    return loss_of(batch, job);
}

/* The embedding is so large that the stack has to give up bits. */
static void build(struct job *job) {
    job->net = neap_sequential(neap_root(job->ctx), "net");
    neap_embedding(job->net, "table", SYMBOLS, JOB_WIDTH, .sparse = job->recipe.is_sparse,
                   .weight_init = NEAP_NORMAL(3000));
    job->body = neap_reversible(job->net, "body");
    neap_layer *block = neap_coupling(job->body, NULL);
    neap_mlp(block, "f", JOB_WIDTH, HIDDEN, .dropout = 0.3);
    neap_dropout(block, "g", 0.5);
    neap_batch_norm(job->net, "norm", JOB_WIDTH);
    neap_linear(job->net, "head", JOB_WIDTH, CLASSES, .transposed = true);
}

void job_open(struct job *job, neap_ctx *ctx, struct recipe recipe) {
    *job = (struct job){.recipe = recipe, .ctx = ctx};
    build(job);
    if (recipe.lora)
        neap_add_lora(job->net, recipe.lora, .alpha = 3, .dropout = 0.2);
    if (recipe.meddles)
        neap_freeze_matching(job->net, "norm");
    neap_layer *head = neap_child(job->net, "head");
    job->average = neap_moving_average(neap_root(ctx), "average", head, .decay = 0.9);
    job->batcher = neap_examples(ctx, JOB_EXAMPLES, JOB_BATCH, .epochs = NEAP_ENDLESS);
    job->optim = neap_optim_with(recipe.has_two_optimizers ? job->body : job->net, recipe.optim);
    if (recipe.has_two_optimizers)
        job->second_optim = neap_rmsprop(head);
    if (recipe.captures)
        job->capture = neap_capture_step(job->optim, loss_of, job);
    REQUIRE_OK(ctx);
}

/* Before the checkpoint's step, so that a resumed run learns of it only from the file. */
static void meddle(const struct job *job) {
    if (neap_step(job->ctx) == 1) {
        neap_set_lr(job->optim, 0.1 / 3);
        neap_group(job->optim, "head", .lr_scale = 0.7, .weight_decay = 0);
        neap_unfreeze_matching(job->net, "norm");
        neap_freeze_matching(job->net, "up");
    }
    if (neap_step(job->ctx) == 7)
        neap_unfreeze_matching(job->net, "up");
}

double job_call(struct job *job) {
    neap_next_batch(job->batcher);
    if (!job->capture)
        return neap_train_step(job->optim, current_loss, job);
    neap_scope scope = neap_scope_open(job->ctx);
    neap_tensor batch[2];
    fetch(job, batch);
    double loss = neap_replay_step(job->capture, batch, LENGTH(batch));
    neap_scope_close(scope);
    return loss;
}

struct values job_train(struct job *job, int updates) {
    struct values losses = new_values(updates);
    for (int i = 0; i < updates; i++) {
        if (job->recipe.meddles)
            meddle(job);
        for (int call = 0; call < job->recipe.optim->accumulate; call++)
            losses.at[i] = job_call(job);
        if (job->second_optim) {
            neap_update(job->second_optim);
            neap_zero_grads(job->net); /* of what neither trains */
        }
        neap_update_average(job->average);
    }
    REQUIRE_OK(job->ctx);
    return losses;
}

neap_status job_save(const struct job *job, const char *name) {
    return neap_save_checkpoint(neap_root(job->ctx), path_of(name),
                                .optims = {job->optim, job->second_optim},
                                .batchers = {job->batcher});
}

neap_status job_resume(const struct job *job, const char *name) {
    return neap_resume(neap_root(job->ctx), path_of(name),
                       .optims = {job->optim, job->second_optim}, .batchers = {job->batcher});
}

struct bytes job_state(const struct job *job) {
    job_save(job, "state");
    REQUIRE_OK(job->ctx);
    return read_bytes(path_of("state"));
}
