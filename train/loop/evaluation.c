/* Scores a run's validation batches. */
#include "train/loop/run.h"

#include "neap/autodiff.h"
#include "neap/losses.h"
#include "neap/ops.h"
#include "neap/team.h"

#include <math.h>

neap_score neap_score_classes(neap_tensor logits, neap_tensor targets) {
    neap_tensor guesses = neap_argmax(logits, .axes = NEAP_AXES(-1));
    return neap_score_guesses(neap_cross_entropy(logits, targets), guesses, targets);
}

neap_score neap_score_guesses(neap_tensor loss, neap_tensor guesses, neap_tensor targets) {
    neap_tensor hits = neap_equal(guesses, neap_cast(targets, NEAP_I64));
    neap_score score = {.count = neap_count(hits)};
    neap_item(loss, &score.loss);
    neap_to_array(neap_sum(hits), NEAP_I64, &score.correct, 1);
    score.loss *= (double)score.count;
    return score;
}

static void score_add(neap_score *total, neap_score score) {
    total->loss += score.loss;
    total->correct += score.correct;
    total->count += score.count;
}

static neap_score sum_over_ranks(neap_ctx *ctx, neap_score score) {
    double sums[] = {score.loss, (double)score.correct, (double)score.count};
    neap_team_sum(ctx, sums, COUNT_OF(sums));
    return (neap_score){sums[0], (int64_t)sums[1], (int64_t)sums[2]};
}

/* In parts no larger than a micro-batch, so that it needs no more memory than a step. */
neap_score run_score_batch(neap_run *run) {
    const neap_task *task = &run->task;
    int64_t total = neap_batch_size(task->validation), parts = run->options.micro_batches;
    neap_share share = neap_team_share(neap_context_team(run->ctx), total);
    int64_t most = share.count / parts + (share.count % parts != 0);
    neap_score score = {0};
    bool was_training = neap_is_training(run->ctx);
    neap_set_training(run->ctx, false);
    for (int64_t done = 0, count; done < share.count; done += count) {
        int64_t left = share.count - done;
        count = run_next_part(run, task->validation, share.first + done, left < most ? left : most);
        pager_settle(run->ctx);
        neap_scope scope = neap_no_grad(run->ctx);
        neap_tensor batch[NEAP_MAX_PORTS] = {0};
        task->fetch(task->validation, batch, task->user);
        score_add(&score, task->score(batch, task->user));
        neap_scope_close(scope);
    }
    pager_flush(run->ctx);
    neap_set_training(run->ctx, was_training);
    neap_narrow_batch(task->validation, 0, total);
    return sum_over_ranks(run->ctx, score);
}

bool neap_next_score(neap_run *run, neap_score *total) {
    if (!run || !total || !neap_next_batch(run->task.validation))
        return false;
    score_add(total, run_score_batch(run));
    return isfinite(total->loss)
               ? is_healthy(run->ctx)
               : fail(run->ctx, NEAP_ERROR_NOT_FINITE, "the validation loss is not finite");
}

neap_score neap_evaluate(neap_run *run) {
    neap_score total = {0};
    if (!run)
        return total;
    if (!run->task.validation || neap_batch_count(run->task.validation) == NEAP_ENDLESS)
        fail(run->ctx, NEAP_ERROR_ARGUMENT, "evaluating needs validation batches, with an end");
    neap_seek_batch(run->task.validation, 0);
    while (neap_next_score(run, &total))
        continue;
    return is_healthy(run->ctx) ? total : (neap_score){0};
}
