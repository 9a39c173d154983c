/* Runs a workload: steps, evaluation and saving, with a reason for every way that they can stop. */
#include "train.h"

#include "forecast.h"
#include "optimizer.h"
#include "output.h"
#include "plan.h"
#include "refusal.h"
#include "report.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

enum { TRACED_STEPS = 3 }; /* as --help says */

static bool is_same_file(const char *path, const char *other_path) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other_path, &b) == 0 && S_ISREG(a.st_mode) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

int check_save_spares(const struct settings *settings, const char *path) {
    if (settings->save && path && is_same_file(settings->save, path))
        return misuse("--save would overwrite %s, which is the --data", settings->save);
    if (settings->trace && path && is_same_file(settings->trace, path))
        return misuse("--trace would overwrite %s, which is the --data", settings->trace);
    return 0;
}

static int check_trace(const struct settings *settings) {
    const char *trace = settings->trace, *others[] = {settings->init, settings->save};
    if (trace && settings->only_plans)
        return misuse("--trace needs a real run: use it with neap train");
    for (int i = 0; trace && i < COUNT_OF(others); i++)
        if (others[i] && (strcmp(trace, others[i]) == 0 || is_same_file(trace, others[i])))
            return misuse("--trace and %s are both %s", i == 0 ? "--init" : "--save", trace);
    return 0;
}

int check_training(neap_ctx *ctx, const struct settings *settings) {
    if (is_given(settings, &settings->steps) && is_given(settings, &settings->epochs))
        return misuse("--steps and --epochs both say where training ends: give one");
    if (check_optimizer(settings) != 0 || check_save_spares(settings, settings->data) != 0)
        return STATUS_MISUSE;
    if (check_trace(settings) != 0 || check_fine_tuning(settings) != 0)
        return STATUS_MISUSE;
    if (settings->save && neap_check_save_path(ctx, settings->save) != NEAP_OK)
        return failure("--save %s", neap_message(ctx));
    return 0;
}

int check_fit(neap_ctx *ctx, double bytes, const char *advice) {
    neap_device_info device = {.size = sizeof device};
    if (!neap_context_device(ctx, &device) || bytes <= (double)device.memory_bytes)
        return 0;
    return failure("this needs at least %s of memory, and %s has %s: %s", bytes_figure(bytes).text,
                   device.name, bytes_figure((double)device.memory_bytes).text, advice);
}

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

struct score score_current(const struct workload *workload) {
    neap_set_training(workload->ctx, false);
    neap_scope scope = neap_no_grad(workload->ctx);
    struct score score = workload->score(workload->user);
    neap_scope_close(scope);
    return score;
}

static int stop_diverged(struct report *report, const char *cause) {
    report_pause(report);
    int64_t step = neap_batch_number(report->workload->training) + 1;
    if (step == 0)
        return failure("the starting weights cannot be evaluated: %s", cause);
    return failure("training diverged at step %" PRId64 ": %s; try a lower --lr, a longer --warmup "
                   "or --clip 1",
                   step, cause);
}

static int stop_on_error(struct report *report) {
    neap_ctx *ctx = report->workload->ctx;
    report_pause(report);
    if (neap_error(ctx) == NEAP_ERROR_NOT_FINITE)
        return stop_diverged(report, neap_message(ctx));
    if (neap_error(ctx) == NEAP_ERROR_MEMORY)
        return failure("%s; try a smaller --batch or model, or --memory auto", neap_message(ctx));
    return failure("%s", neap_message(ctx));
}

static int run_steps(struct report *report, const struct settings *settings) {
    const struct workload *workload = report->workload;
    int status = 0;
    for (int64_t step = 0; step < workload->steps && status == 0; step++) {
        neap_next_batch(workload->training);
        double loss = train_on_current(workload, settings);
        if (neap_error(workload->ctx))
            status = stop_on_error(report);
        else if (!isfinite(loss))
            status = stop_diverged(report, "the loss is not finite");
        else if (neap_skipped_updates(workload->optim) > 0)
            status = stop_diverged(report, "a gradient is not finite");
        else
            status = report_step(report, loss);
        if (status == 0 && step + 1 == TRACED_STEPS && neap_trace_end(workload->ctx) != NEAP_OK)
            status = stop_on_error(report);
    }
    return status;
}

static int evaluate(struct report *report, struct score *total) {
    const struct workload *workload = report->workload;
    int status = 0;
    while (status == 0 && neap_next_batch(workload->validation)) {
        struct score score = score_current(workload);
        total->loss += score.loss;
        total->correct += score.correct;
        total->count += score.count;
        if (neap_error(workload->ctx))
            status = stop_on_error(report);
        else if (!isfinite(total->loss))
            status = stop_diverged(report, "the validation loss is not finite");
        else
            status = report_validation(report, total);
    }
    return status;
}

/* Last, so that a run that went wrong never replaces a good file. */
static int save(struct report *report, const char *path) {
    const struct workload *workload = report->workload;
    neap_merge_lora(workload->root);
    if (workload->save) {
        report_pause(report);
        return workload->save(workload->user, workload->root, path);
    }
    neap_status status = neap_save(workload->root, path, .metadata = workload->metadata,
                                   .metadata_count = workload->metadata_count);
    return status == NEAP_OK ? 0 : stop_on_error(report);
}

static int run_workload(const struct workload *workload, const struct settings *settings) {
    struct report report;
    struct score score = {0};
    int status = report_begin(&report, workload, settings->json);
    if (status == 0)
        status = run_steps(&report, settings);
    if (status == 0 && neap_trace_end(workload->ctx) != NEAP_OK)
        status = stop_on_error(&report);
    if (status == 0)
        status = evaluate(&report, &score);
    if (status == 0 && settings->save)
        status = save(&report, settings->save);
    if (status == 0)
        report_end(&report, &score, settings->save);
    report_free(&report);
    return status;
}

/* One plan for the whole run spares each step a dry run of its own. */
static void settle_plan(const struct workload *workload, const struct settings *settings) {
    neap_plan_options options;
    neap_plan_defaults(&options, sizeof options);
    options.finds_least = false;
    options.keep = true;
    plan_workload(workload, settings, &options);
}

int train(neap_ctx *ctx, const struct settings *settings, workload_builder *build, void *data) {
    struct recipe recipe = {build, data};
    if (settings->only_plans)
        return print_plan(recipe, settings);
    struct workload workload;
    int status = check_memory(recipe, settings);
    if (status == 0 && neap_is_dry(ctx)) /* in place of one that had no memory to open with */
        status = failure("%s is out of memory", settings->device);
    if (status == 0)
        status = set_up(ctx, settings, recipe, &workload);
    if (status != 0)
        return status;
    if (settings->memory == MEMORY_AUTO)
        settle_plan(&workload, settings);
    if (neap_error(ctx))
        return failure("%s", neap_message(ctx));
    if (settings->trace && neap_trace_begin(ctx, settings->trace) != NEAP_OK)
        return failure("--trace %s", neap_message(ctx));
    return run_workload(&workload, settings);
}
