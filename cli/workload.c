/* Sets a workload up, and trains on or scores one batch of it. */
#include "workload.h"

#include "optimizer.h"

struct score score_classes(neap_tensor logits, neap_tensor targets) {
    neap_tensor guesses = neap_argmax(logits, .axes = NEAP_AXES(-1));
    return score_guesses(neap_cross_entropy(logits, targets), guesses, targets);
}

struct score score_guesses(neap_tensor loss, neap_tensor guesses, neap_tensor targets) {
    neap_tensor hits = neap_equal(guesses, neap_cast(targets, NEAP_I64));
    struct score score = {.count = neap_count(hits)};
    neap_item(loss, &score.loss);
    neap_to_array(neap_sum(hits), NEAP_I64, &score.correct, 1);
    score.loss *= (double)score.count;
    return score;
}

void add_score(struct score *total, struct score score) {
    total->loss += score.loss;
    total->correct += score.correct;
    total->count += score.count;
}

int set_up(neap_ctx *ctx, const struct settings *settings, struct recipe recipe,
           struct workload *workload) {
    static const neap_policy policies[] = {[MEMORY_AUTO] = NEAP_POLICY_AUTO,
                                           [MEMORY_STORE] = NEAP_POLICY_STORE,
                                           [MEMORY_RECOMPUTE] = NEAP_POLICY_RECOMPUTE,
                                           [MEMORY_REVERSE] = NEAP_POLICY_REVERSE};
    *workload = (struct workload){0};
    int status = recipe.build(ctx, settings, recipe.data, workload);
    if (status != 0)
        return status;
    neap_set_policy(workload->root, policies[settings->memory]);
    status = load_weights(workload->root, workload->weights, settings);
    if (status != 0 || workload->steps == 0)
        return status;
    status = choose_trainable(workload->root, settings);
    neap_optim_options options = optimizer_options(settings, workload->steps);
    workload->optim = neap_optim_with(workload->root, &options);
    if (settings->capture)
        workload->capture = neap_capture_step(workload->optim, workload->loss, workload->user);
    return status;
}

static neap_tensor current_loss(void *user) {
    const struct workload *workload = user;
    neap_tensor batch[MOST_BATCH_TENSORS] = {0};
    workload->fetch(workload->user, batch);
    return workload->loss(batch, workload->user);
}

static double train_on_part(const struct workload *workload, int64_t first, int64_t count,
                            int64_t total) {
    if (!workload->capture)
        return neap_train_part(workload->optim, current_loss, (void *)workload, first, count,
                               total);
    neap_scope scope = neap_scope_open(workload->ctx);
    neap_tensor batch[MOST_BATCH_TENSORS] = {0};
    workload->fetch(workload->user, batch);
    double loss =
        neap_replay_part(workload->capture, batch, MOST_BATCH_TENSORS, first, count, total);
    neap_scope_close(scope);
    return loss;
}

double train_on_current(const struct workload *workload, const struct settings *settings) {
    int64_t total = neap_batch_size(workload->training), parts = settings->accumulate;
    double loss = 0;
    for (int64_t first = 0, count; first < total; first += count, parts--) {
        count = (total - first + parts - 1) / parts;
        neap_narrow_batch(workload->training, first, count);
        loss += (double)count / (double)total * train_on_part(workload, first, count, total);
    }
    neap_narrow_batch(workload->training, 0, total);
    return loss;
}

/* In parts no larger than a micro-batch, so that it needs no more memory than a step. */
struct score score_current(const struct workload *workload, const struct settings *settings) {
    int64_t total = neap_batch_size(workload->validation);
    int64_t most = (total + settings->accumulate - 1) / settings->accumulate;
    struct score score = {0};
    neap_set_training(workload->ctx, false);
    for (int64_t first = 0; first < total; first += most) {
        neap_narrow_batch(workload->validation, first, total - first < most ? total - first : most);
        neap_scope scope = neap_no_grad(workload->ctx);
        add_score(&score, workload->score(workload->user));
        neap_scope_close(scope);
    }
    neap_narrow_batch(workload->validation, 0, total);
    return score;
}
