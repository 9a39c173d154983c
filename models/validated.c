/* A task that takes its validation from another. */
#include "models/model.h"

#include "layers/tree/layer.h"
#include "runtime/options.h"

struct validated_task {
    neap_task task, first, second;
};

static const neap_task *owner_of(const neap_batcher *batcher, const struct validated_task *own) {
    return batcher == own->task.training ? &own->first : &own->second;
}

static void fetch(neap_batcher *batcher, neap_tensor *batch, void *user) {
    const neap_task *owner = owner_of(batcher, user);
    owner->fetch(batcher, batch, owner->user);
}

static int64_t cut(neap_batcher *batcher, void *user) {
    const neap_task *owner = owner_of(batcher, user);
    return owner->cut ? owner->cut(batcher, owner->user) : neap_batch_size(batcher);
}

static neap_tensor loss(const neap_tensor *batch, void *user) {
    const struct validated_task *own = user;
    return own->first.loss(batch, own->first.user);
}

static neap_score score(const neap_tensor *batch, void *user) {
    const struct validated_task *own = user;
    return own->second.score(batch, own->second.user);
}

static uint64_t fingerprint(void *user) {
    const struct validated_task *own = user;
    return own->first.fingerprint(own->first.user);
}

static bool check_tasks(neap_ctx *ctx, const neap_task *first, const neap_task *second) {
    if (first->model != second->model)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a task validates only one with the same .model");
    if (!first->training || !first->fetch || !first->loss)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a task needs .training, .fetch and .loss to train");
    return (second->validation && second->fetch && second->score) ||
           fail(ctx, NEAP_ERROR_ARGUMENT,
                "a task needs .validation, .fetch and .score to validate: give it .held_out");
}

const neap_task *neap_validated_task(const neap_task *task, const neap_task *validation) {
    neap_ctx *ctx = task ? layer_healthy_context(task->model) : NULL;
    struct validated_task *own = model_allocate(ctx, sizeof *own);
    if (!own)
        return NULL;
    own->first.size = own->second.size = sizeof(neap_task);
    if (!options_overlay(ctx, "neap_task", &own->first, task) ||
        !options_overlay(ctx, "neap_task", &own->second, validation) ||
        !check_tasks(ctx, &own->first, &own->second))
        return NULL;
    own->task = own->first;
    own->task.validation = own->second.validation;
    own->task.fetch = fetch;
    own->task.cut = cut;
    own->task.loss = loss;
    own->task.score = score;
    own->task.fingerprint = own->first.fingerprint ? fingerprint : NULL;
    own->task.user = own;
    return &own->task;
}
