/* The course of a check: its arguments, its targets, and the verdict over all of them. */
#include "autodiff/check/check.h"

#include "autodiff/check/compare.h"
#include "autodiff/check/second.h"
#include "autodiff/custom/conduct.h"
#include "autodiff/variable.h"
#include "backends/kernels/math/element.h"
#include "runtime/options.h"
#include "tensor/compute.h"

#include <stdlib.h>

DEFINE_OPTIONS(check, NEAP_CHECK_OPTIONS)

static bool is_sound(double step, double relative_tolerance, double absolute_tolerance) {
    return step > 0 && relative_tolerance >= 0 && absolute_tolerance >= 0 &&
           isfinite(step + relative_tolerance + absolute_tolerance);
}

static bool check_arguments(const struct check *check) {
    enum { MOST_TENSORS = 1 << 20 };
    neap_ctx *ctx = check->call.ctx;
    const neap_check_options *options = &check->options;
    int inputs = check->input_count, parameters = options->parameter_count;
    if (inputs < 0 || inputs > MOST_TENSORS || (inputs > 0 && !check->given) || parameters < 0 ||
        parameters > MOST_TENSORS || (parameters > 0 && !options->parameters))
        return fail_op(ctx, NEAP_ERROR_ARGUMENT,
                       "wants arrays of inputs and parameters that match their counts");
    if (!is_sound(options->step, options->relative_tolerance, options->absolute_tolerance) ||
        !is_sound(options->f32_step, options->f32_relative_tolerance,
                  options->f32_absolute_tolerance))
        return fail_op(ctx, NEAP_ERROR_ARGUMENT,
                       "wants a finite step above 0, and finite tolerances of 0 or more");
    if (!(options->perturbation >= 0 && isfinite(options->perturbation)))
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "wants a finite perturbation of 0 or more, got %g",
                       options->perturbation);
    if (tape_of(ctx)->probing || tape_of(ctx)->region != 0)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "cannot run inside a block or another check");
    return true;
}

bool check_begin(struct check *check, const neap_check_options *options) {
    check->report = (neap_check_report){.size = sizeof check->report, .dtype = NEAP_F64};
    read_check_options(check->call.ctx, options, &check->options);
    if (is_healthy(check->call.ctx) && lacks_values(check->call.ctx))
        fail(check->call.ctx, NEAP_ERROR_ARGUMENT, "%s has no values to check",
             check->call.ctx->device->stand_in);
    /* Earlier work is settled first, so that a fault in the check cannot discard its gradients. */
    return call_begin(&check->call) && check_arguments(check) &&
           context_synchronize(check->call.ctx);
}

neap_verdict check_end(struct check *check) {
    neap_check_report *report = &check->report;
    if (call_end_status(&check->call) != NEAP_OK) {
        check->verdict = NEAP_CHECK_ERROR;
        report->text[0] = '\0';
        report_append(report, "%s", neap_message(check->call.ctx));
    } else if (report->text[0] == '\0') {
        report_append(report, "passed, with no elements to compare");
    }
    if (check->options.report)
        options_export(check->options.report, check->options.report->size, report);
    return check->verdict;
}

static bool is_listed(const struct check *check, const struct tensor *variable) {
    for (int i = 0; i < check->target_count; i++)
        if (node_of(check->targets[i].variable) == node_of(variable))
            return true;
    return false;
}

/* A variable that is NULL, or listed already, only takes up a position. */
static void add_target(struct check *check, struct tensor *variable, const char *name) {
    struct tensor *gradient =
        variable && !is_listed(check, variable) ? tensor_fill(tensor_like(variable), 0) : NULL;
    if (gradient) {
        check->targets[check->target_count] = (struct target){variable, gradient, name};
        variable_set_probe(node_of(variable), gradient);
    }
    check->target_count++;
}

static void add_input(struct check *check, int index) {
    struct tensor *x = call_optional(&check->call, check->given[index]);
    bool is_target = x && is_float(x->dtype);
    if (is_target)
        x = variable_make(tensor_cast(x, check->options.keep_dtypes ? x->dtype : NEAP_F64),
                          NEAP_MEMORY_ACTIVATIONS);
    check->inputs[index] = handle_of(x);
    add_target(check, is_target ? x : NULL, NULL);
}

static void add_parameter(struct check *check, neap_tensor handle) {
    struct tensor *x = call_optional(&check->call, handle);
    if (!x)
        fail_op(check->call.ctx, NEAP_ERROR_HANDLE, "got NEAP_NONE as a parameter");
    else if (require_variable(x) &&
             (check->options.keep_dtypes || require_dtype(x, NEAP_F64, "parameters")))
        add_target(check, x, NULL);
}

bool check_add_targets(struct check *check, const struct target *weights, int count) {
    neap_ctx *ctx = check->call.ctx;
    size_t total =
        (size_t)check->input_count + (size_t)check->options.parameter_count + (size_t)count;
    check->inputs = host_allocate(ctx, (size_t)check->input_count, sizeof *check->inputs);
    check->targets = host_allocate(ctx, total, sizeof *check->targets);
    if (!check->inputs || !check->targets)
        return false;
    tape_of(ctx)->probing = true;
    tape_of(ctx)->probing_since = ctx->clock;
    tape_of(ctx)->narrow_op = NULL;
    for (int i = 0; i < check->input_count; i++)
        add_input(check, i);
    for (int i = 0; i < check->options.parameter_count; i++)
        add_parameter(check, check->options.parameters[i]);
    for (int i = 0; i < count; i++)
        add_target(check, weights[i].variable, weights[i].name);

    for (int i = 0; i < check->target_count; i++)
        if (check->targets[i].variable)
            return is_healthy(ctx);
    return fail_op(ctx, NEAP_ERROR_ARGUMENT, "has no float input or parameter to check");
}

void check_forget_targets(struct check *check) {
    if (check->targets) {
        tape_of(check->call.ctx)->probing = false;
        for (int i = 0; i < check->target_count; i++)
            if (check->targets[i].variable)
                variable_set_probe(node_of(check->targets[i].variable), NULL);
    }
    free(check->inputs);
    free(check->targets);
}

struct name {
    char text[sizeof((neap_check_report){0}.name)];
};

static struct name name_of(const struct check *check, int target) {
    struct name name;
    bool is_input = target < check->input_count;
    if (check->targets[target].name)
        (void)snprintf(name.text, sizeof name.text, "%s", check->targets[target].name);
    else
        (void)snprintf(name.text, sizeof name.text, "%s %d", is_input ? "input" : "parameter",
                       is_input ? target : target - check->input_count);
    return name;
}

void tally_add(struct tally *tally, int target, struct finding finding) {
    if (finding_merge(&tally->worst, finding))
        tally->worst_target = target;
    if (finding.verdict == NEAP_CHECK_WRONG) {
        tally->last_wrong_target = target;
        tally->wrong_count++;
    }
}

void check_conclude(struct check *check, const struct tally *tally, struct wording wording) {
    struct name name = name_of(check, tally->worst_target);
    wording.subject = check->subject;
    wording.name = name.text;
    wording.tensor = tally->worst_target;
    wording.shape = check->targets[tally->worst_target].variable->shape;
    check->verdict = tally->worst.verdict;
    check->report.comparisons += tally->worst.comparisons;
    report_write(&check->report, tally->worst, &wording);
    /* A fault spoils the gradients of all that comes before it, so the last one is nearest. */
    if (tally->wrong_count > 1)
        report_append(&check->report, ". %d tensors are wrong, and the last is %s",
                      tally->wrong_count, name_of(check, tally->last_wrong_target).text);
}

neap_dtype check_precision(const struct check *check) {
    for (int i = 0; i < check->target_count; i++)
        if (check->targets[i].variable && check->targets[i].variable->dtype == NEAP_F32)
            return NEAP_F32;
    return tape_of(check->call.ctx)->narrow_op ? NEAP_F32 : NEAP_F64;
}

void check_choose_settings(struct check *check, neap_dtype precision) {
    const neap_check_options *options = &check->options;
    neap_check_report *report = &check->report;
    bool is_f32 = precision == NEAP_F32;
    report->dtype = precision;
    report->step = is_f32 ? options->f32_step : options->step;
    report->relative_tolerance =
        is_f32 ? options->f32_relative_tolerance : options->relative_tolerance;
    report->absolute_tolerance =
        is_f32 ? options->f32_absolute_tolerance : options->absolute_tolerance;
}

static void state_settings(struct check *check) {
    neap_check_report *report = &check->report;
    const neap_ctx *ctx = check->call.ctx;
    report_append(report, ". Checked in %s on %s", neap_dtype_name(report->dtype),
                  ctx->device->name);
    if (tape_of(ctx)->narrow_op)
        report_append(report, ", since %s has no f64", tape_of(ctx)->narrow_op);
    report_append(report, ", with a step of %g and a tolerance of %g relative plus %g absolute.",
                  report->step, report->relative_tolerance, report->absolute_tolerance);
}

/* Differences mean nothing if the outputs move by themselves, by more than a few roundings. */
static bool is_repeatable(struct check *check, struct subject *subject) {
    double tolerance = 16 * subject_epsilon(subject);
    if (!subject_evaluate(subject))
        return false;
    struct finding finding =
        finding_between(subject->outputs, subject->center, shape_count(subject->output_shape),
                        tolerance, tolerance);
    if (finding.verdict == NEAP_CHECK_PASSED)
        return true;
    check->verdict = finding.verdict;
    report_write(&check->report, finding,
                 &(struct wording){check->subject, "impure", "the output", "a second call gives",
                                   "the first gave", -1, subject->output_shape});
    return false;
}

static void compare_targets(struct check *check, struct subject *subject, struct wording wording) {
    struct tally tally = {0};
    for (int i = 0; i < check->target_count; i++) {
        struct target target = check->targets[i];
        if (target.variable)
            tally_add(&tally, i,
                      compare_gradient(subject, &check->report, target.variable, target.gradient,
                                       check->options.max_elements));
    }
    if (tally.worst.comparisons == 0)
        return;
    check_conclude(check, &tally, wording);
    state_settings(check);
}

/* Users' kernels are watched only in the first call, since that costs several more. */
static bool open_watched(struct check *check, struct subject *subject) {
    struct misconduct misconduct = {0};
    tape_of(subject->ctx)->misconduct = &misconduct;
    bool is_open = subject_open(subject);
    tape_of(subject->ctx)->misconduct = NULL;
    if (!is_open || !misconduct.text[0])
        return is_open;
    neap_check_report *report = &check->report;
    check->verdict = NEAP_CHECK_WRONG;
    report->tensor = -1;
    report->element = misconduct.element;
    report->error = INFINITY;
    report->text[0] = '\0';
    report_append(report, "%s", misconduct.text);
    return false;
}

static void check_function(struct check *check, struct subject subject, struct wording wording) {
    subject.ctx = check->call.ctx;
    subject.inputs = check->inputs;
    subject.may_give_f32 = check->options.keep_dtypes;
    subject.precision = check_precision(check);
    wording.expected = "finite differences give";
    if (open_watched(check, &subject)) {
        check_choose_settings(check, subject.precision);
        if (is_repeatable(check, &subject))
            compare_targets(check, &subject, wording);
    }
    subject_close(&subject);
}

void check_gradients(struct check *check, neap_function *function, void *user) {
    struct subject first = {.function = function, .user = user};
    check_function(check, first,
                   (struct wording){.fault = "wrong gradient", .actual = "the gradient is"});
    struct gradient_function second = {check, function, user};
    if (!check->options.second_order || check->verdict != NEAP_CHECK_PASSED ||
        !is_healthy(check->call.ctx) || !recording_changes_nothing(&second))
        return;
    for (int i = 0; i < check->target_count; i++)
        tensor_fill(check->targets[i].gradient, 0);
    check_function(
        check, (struct subject){.function = recorded_gradients, .user = &second},
        (struct wording){.fault = "wrong second derivative", .actual = "the derivative is"});
}
