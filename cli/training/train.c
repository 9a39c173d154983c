/* Runs a workload: steps, evaluation and saving, with a reason for every way that they can stop. */
#include "training/train.h"

#include "output/output.h"
#include "planning/plan.h"
#include "planning/refusal.h"
#include "training/best.h"
#include "training/checkpoint.h"
#include "training/interrupt.h"
#include "training/log.h"
#include "training/outputs.h"
#include "training/profile.h"
#include "training/report.h"
#include "training/team.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

enum { TRACED_STEPS = 3 }; /* as --help says */

struct training {
    struct workload workload;
    struct report report;
    struct best best;
    struct log log;
    neap_score score; /* of the weights as they are now, unless its count is 0 */
};

static int stop_on_error(struct report *report, const struct settings *settings) {
    neap_ctx *ctx = report->workload->ctx;
    report_pause(report);
    bool can_add_clipping = !settings->update_in_backward && settings->clip == 0;
    if (neap_error(ctx) == NEAP_ERROR_NOT_FINITE)
        return failure("training diverged at step %" PRId64 ": %s; try a lower --lr%s",
                       neap_batch_number(report->workload->task->training) + 1, neap_message(ctx),
                       can_add_clipping ? ", a longer --warmup or --clip 1"
                                        : " or a longer --warmup");
    if (neap_error(ctx) == NEAP_ERROR_MEMORY)
        return failure("%s; try a smaller --batch or model, or --memory auto", neap_message(ctx));
    return failure("%s", neap_message(ctx));
}

static int save(struct report *report, const struct settings *settings, bool is_last) {
    if (!is_first_rank(settings))
        return 0;
    if (is_last)
        report_pause(report);
    report_stop_clock(report);
    save_run(report->workload, settings, is_last);
    report_start_clock(report);
    return neap_error(report->workload->ctx) ? stop_on_error(report, settings) : 0;
}

/* Once for each batch, with the status of reporting it. A run that cannot report is still saved. */
static int look_for_signal(struct report *report, const struct settings *settings, int status) {
    int own = stop_signal();
    if (!own && status != 0 && settings->save)
        own = SIGPIPE;
    report->signal = signal_on_any_rank(report->workload->ctx, own);
    if (status == 0 && neap_error(report->workload->ctx))
        return stop_on_error(report, settings);
    return report->signal ? 0 : status;
}

static int run_step(struct training *training, const struct settings *settings) {
    const struct workload *workload = &training->workload;
    struct report *report = &training->report;
    train_and_profile(workload, settings, report->step_count);
    if (neap_error(workload->ctx))
        return stop_on_error(report, settings);
    double loss = neap_last_loss(workload->optim);
    int64_t step = neap_step(workload->ctx);
    bool is_due =
        settings->save_every && step % settings->save_every == 0 && step < workload->steps;
    int status = is_due ? save(report, settings, false) : 0; /* before the step's line says so */
    if (status != 0)
        return status;
    status = report_step(report, loss);
    report_stop_clock(report);
    neap_logger_step(training->log.logger, workload->optim, report->last_seconds);
    log_check(&training->log);
    report_start_clock(report);
    return look_for_signal(report, settings, status);
}

static int stop_evaluating(struct report *report, const char *cause) {
    report_pause(report);
    if (neap_step(report->workload->ctx) == 0)
        return failure("the starting weights cannot be evaluated: %s", cause);
    return failure("the evaluation failed: %s", cause);
}

static int evaluate(struct training *training, const struct settings *settings) {
    const struct workload *workload = &training->workload;
    struct report *report = &training->report;
    neap_score total = {0};
    int status = 0;
    if (workload->task->validation)
        neap_seek_batch(workload->task->validation, 0);
    while (status == 0 && !report->signal && neap_next_score(workload->run, &total))
        status = look_for_signal(report, settings, report_validation(report, &total));
    if (status == 0 && neap_error(workload->ctx))
        status = stop_evaluating(report, neap_message(workload->ctx));
    training->score = status == 0 && !report->signal ? total : (neap_score){0};
    neap_logger_score(training->log.logger, neap_step(workload->ctx), training->score);
    log_check(&training->log);
    return status;
}

/* Adds the score to the standing, and keeps the state if it is the best. */
static int rank_score(struct training *training) {
    struct workload *workload = &training->workload;
    double loss = training->score.loss / (double)training->score.count;
    neap_standing_add(&workload->standing, neap_step(workload->ctx), loss);
    best_offer(&training->best, workload, loss);
    if (!neap_error(workload->ctx))
        return 0;
    report_pause(&training->report);
    return failure("--keep-best %s", neap_message(workload->ctx));
}

static int validate(struct training *training, const struct settings *settings) {
    struct report *report = &training->report;
    int status = evaluate(training, settings);
    if (status != 0 || report->signal)
        return status;
    if (training->score.count == 0)
        return stop_evaluating(report, "the validation data has nothing to score");
    status = rank_score(training);
    return status == 0 ? look_for_signal(report, settings, report_score(report, &training->score))
                       : status;
}

/* Also at the start of a resumed run, whose checkpoint may be from before that evaluation. */
static bool is_due_to_validate(const struct workload *workload, const struct settings *settings) {
    int64_t step = neap_step(workload->ctx);
    return settings->eval_every && step % settings->eval_every == 0 &&
           workload->standing.step < step;
}

static bool has_ended(const struct workload *workload, const struct settings *settings) {
    return neap_step(workload->ctx) >= workload->steps ||
           (settings->patience && workload->standing.stale >= settings->patience);
}

/* The steps are saved whatever has become of an evaluation, whose status this is. */
static int save_after(struct report *report, const struct settings *settings, int status) {
    if (!settings->save || (status != 0 && report->step_count == 0))
        return status;
    if (status != 0)
        neap_recover(report->workload->ctx);
    if (save(report, settings, true) != 0)
        return STATUS_FAILURE;
    return status == 0 ? 0 : failure("the trained model is saved as %s", settings->save);
}

static int run_steps(struct training *training, const struct settings *settings) {
    const struct workload *workload = &training->workload;
    struct report *report = &training->report;
    int status = 0;
    while (status == 0 && !report->signal) {
        if (is_due_to_validate(workload, settings) && validate(training, settings) != 0)
            return save_after(report, settings, STATUS_FAILURE);
        if (report->signal || has_ended(workload, settings))
            break;
        training->score = (neap_score){0};
        status = run_step(training, settings);
        if (status == 0 && report->step_count == TRACED_STEPS &&
            neap_trace_end(workload->ctx) != NEAP_OK)
            status = stop_on_error(report, settings);
    }
    return status;
}

/* An end between two evaluations may be the best state. The checkpoint leaves that evaluation out
 * of its standing, so that a run which goes on has the patience of an unbroken one. */
static int evaluate_and_save(struct training *training, const struct settings *settings) {
    const neap_standing *standing = &training->workload.standing;
    int status = training->score.count ? 0 : evaluate(training, settings);
    status = save_after(&training->report, settings, status);
    bool is_ranked = standing->evaluations && standing->step == neap_step(training->workload.ctx);
    return status == 0 && settings->eval_every && training->score.count && !is_ranked
               ? rank_score(training)
               : status;
}

static int run_workload(struct training *training, const struct settings *settings) {
    neap_ctx *ctx = training->workload.ctx;
    struct report *report = &training->report;
    if (settings->save)
        defer_interrupts();
    int status = report_begin(report, &training->workload, settings->json);
    if (status == 0)
        status = run_steps(training, settings);
    if (status == 0 && neap_trace_end(ctx) != NEAP_OK)
        status = stop_on_error(report, settings);
    if (status == 0)
        status = evaluate_and_save(training, settings);
    if (status == 0 && settings->profile) {
        report_pause(report);
        print_profile(ctx, report->step_count, settings->json);
    }
    if (status == 0)
        report_end(report, &training->score, settings->save);
    report_free(report);
    return status == 0 && report->signal ? signal_status(report->signal) : status;
}

/* One plan spares each step a dry run of its own. Unless the user has asked for auto or named a
 * budget, it stores no more than fits in half of a host's memory. */
static void plan_once(const struct workload *workload, const struct settings *settings) {
    neap_device_info device = {.size = sizeof device};
    neap_context_device(workload->ctx, &device);
    bool is_polite = !settings->budget && !is_given(settings, &settings->memory) &&
                     strncmp(device.name, "cpu", strlen("cpu")) == 0;
    const neap_plan *plan =
        neap_plan_run(workload->run, .budget = is_polite ? device.memory_bytes / 2 : 0,
                      .find_least = false, .keep = true);
    if (is_polite && plan && !plan->fits)
        neap_plan_run(workload->run, .budget = plan->min_budget_bytes, .find_least = false,
                      .keep = true);
}

int train(neap_ctx *ctx, const struct settings *settings, workload_builder *build, void *data) {
    struct recipe recipe = {build, data};
    if (settings->only_plans)
        return print_plan(recipe, settings);
    struct training training = {0};
    struct workload *workload = &training.workload;
    int status = check_memory(recipe, settings);
    if (status == 0 && neap_is_dry(ctx)) /* in place of one that had no memory to open with */
        status = failure("%s is out of memory", settings->device);
    if (status == 0)
        status = check_same_run(ctx, settings);
    if (status == 0)
        status = set_up(ctx, settings, recipe, workload);
    if (status != 0)
        return status;
    if (settings->memory == MEMORY_AUTO)
        plan_once(workload, settings);
    if (neap_error(ctx))
        return failure("%s", neap_message(ctx));
    if (settings->eval_every && !workload->task->validation)
        return misuse("--eval-every has nothing to score: give --val-data or --val-fraction");
    if (settings->resume && resume_run(workload, settings) != 0)
        return STATUS_FAILURE;
    if (check_checkpoint(workload, settings, "save") != 0)
        return STATUS_FAILURE;
    status = best_begin(&training.best, workload, settings);
    if (status != 0)
        return status;
    if (settings->trace && check_replaceable(settings, "trace", settings->trace) != 0)
        return STATUS_FAILURE;
    if (settings->trace && neap_trace_begin(ctx, settings->trace) != NEAP_OK)
        return failure("--trace %s", neap_message(ctx));
    status = log_begin(&training.log, workload, settings);
    if (status == 0)
        status = run_workload(&training, settings);
    log_end(&training.log);
    return status;
}
