/* The gradient checker: compares the tape's gradients with finite differences, and judges. */
#include "neap/check.h"

#include "autodiff/difference.h"
#include "autodiff/variable.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/element.h"
#include "tensor/options.h"
#include "tensor/values.h"

#include <inttypes.h>
#include <stdlib.h>

DEFINE_OPTIONS(check, NEAP_CHECK_OPTIONS)

enum {
    DIRECTIONS = 8,   /* per tensor that is too large to go element by element */
    STEP_RATIO = 32,  /* between the first step and a second opinion */
    KINK_MARGIN = 100 /* how many tolerances apart the two sides' slopes are at a kink */
};

/* A tensor to differentiate by, or all NULL for an input that is not a float. */
struct target {
    struct tensor *value, *gradient;
};

struct checker {
    neap_check_options options;
    struct subject subject;
    neap_tensor *inputs;
    struct target *targets;
    int input_count, target_count;
    neap_verdict verdict;
    neap_check_report worst;
};

static double tolerance(const struct checker *checker, double analytic, struct difference numeric) {
    const neap_check_options *options = &checker->options;
    return options->absolute_tolerance + numeric.noise +
           options->relative_tolerance * fmax(fabs(analytic), fabs(numeric.slope));
}

static bool is_bent(const struct checker *checker, struct difference numeric) {
    return !(numeric.gap <= KINK_MARGIN * tolerance(checker, 0, numeric));
}

/* Anything between the two sides' slopes is right, which forgives a kink too small to see. */
static double error_of(const struct checker *checker, double analytic, struct difference numeric) {
    double miss = fabs(analytic - numeric.slope);
    if (!isfinite(miss))
        return INFINITY;
    return miss == 0 ? 0 : miss / (tolerance(checker, analytic, numeric) + numeric.gap / 2);
}

/* On a curve the gap between the two sides shrinks with the step. At a kink it stays. */
static neap_verdict judge(struct checker *checker, const struct line *line, double analytic,
                          struct difference *numeric) {
    double step = checker->options.step;
    *numeric = difference_along(&checker->subject, line, step);
    if (is_bent(checker, *numeric)) {
        struct difference fine = difference_along(&checker->subject, line, step / STEP_RATIO);
        if (is_bent(checker, fine) && !(fine.gap < numeric->gap / 4))
            return NEAP_CHECK_NOT_SMOOTH;
        *numeric = fine;
    } else if (error_of(checker, analytic, *numeric) > 1) {
        /* Rounding inside the function may have swamped the step. */
        struct difference coarse = difference_along(&checker->subject, line, step * STEP_RATIO);
        if (!is_bent(checker, coarse) && error_of(checker, analytic, coarse) <= 1)
            *numeric = coarse;
    }
    return error_of(checker, analytic, *numeric) <= 1 ? NEAP_CHECK_PASSED : NEAP_CHECK_WRONG;
}

/* `element` is the one that the line moves, or -1 if it moves all. */
static void compare(struct checker *checker, int index, const struct line *line,
                    const double *gradient, int64_t element) {
    double analytic = 0;
    for (int64_t i = 0; i < line->tensor->count; i++) {
        line->direction[i] *= fmax(1, fabs(line->origin[i]));
        analytic += line->direction[i] != 0 ? gradient[i] * line->direction[i] : 0;
    }
    struct difference numeric;
    neap_verdict verdict = judge(checker, line, analytic, &numeric);
    double error = error_of(checker, analytic, numeric);

    neap_check_report *worst = &checker->worst;
    bool is_worse =
        verdict == checker->verdict ? error >= worst->error : verdict > checker->verdict;
    worst->comparisons++;
    if (!is_worse)
        return;
    double length = element >= 0 ? line->direction[element] : 1;
    checker->verdict = verdict;
    worst->tensor = index;
    worst->element = element;
    worst->analytic = analytic / length;
    worst->numeric = numeric.slope / length;
    worst->error = error;
}

static void compare_all(struct checker *checker, int index, const struct line *line,
                        const double *gradient) {
    int64_t count = line->tensor->count;
    bool is_large = count > checker->options.max_elements;
    for (int64_t i = 0; i < (is_large ? DIRECTIONS : count) && is_healthy(line->tensor->ctx); i++) {
        if (is_large) {
            draw_weights(line->direction, count, (uint64_t)i + 1);
        } else {
            memset(line->direction, 0, (size_t)count * sizeof(double));
            line->direction[i] = 1;
        }
        compare(checker, index, line, gradient, is_large ? -1 : i);
    }
}

static void check_target(struct checker *checker, int index) {
    struct target target = checker->targets[index];
    if (!target.value || target.value->count == 0)
        return;
    neap_ctx *ctx = target.value->ctx;
    int64_t count = target.value->count;
    double *gradient = host_allocate(ctx, (size_t)count, 4 * sizeof(double));
    if (!gradient)
        return;
    struct line line = {target.value, gradient + count, gradient + 2 * count, gradient + 3 * count};
    if (tensor_to_host(target.gradient, NEAP_F64, gradient) &&
        tensor_to_host(target.value, NEAP_F64, line.origin)) {
        compare_all(checker, index, &line, gradient);
        /* Past the sticky error, since a parameter must end as it began even then. */
        ctx->device->backend->upload(ctx->device, tensor_data(target.value), line.origin,
                                     (size_t)count * sizeof(double));
    }
    free(gradient);
}

static void add_target(struct checker *checker, int index, struct tensor *variable) {
    struct tensor *gradient = tensor_fill(tensor_like(variable), 0);
    if (!gradient)
        return;
    checker->targets[index] = (struct target){variable, gradient};
    variable_set_probe(node_of(variable), gradient);
}

static bool is_listed(const struct checker *checker, const struct tensor *parameter) {
    for (int i = 0; i < checker->target_count; i++)
        if (node_of(checker->targets[i].value) == node_of(parameter))
            return true;
    return false;
}

static bool add_targets(struct checker *checker, struct call *call, const neap_tensor *inputs) {
    bool has_target = checker->options.parameter_count > 0;
    for (int i = 0; i < checker->target_count; i++) {
        bool is_input = i < checker->input_count;
        struct tensor *x = call_optional(
            call, is_input ? inputs[i] : checker->options.parameters[i - checker->input_count]);
        if (is_input && x && is_float(x->dtype)) {
            x = variable_make(tensor_cast(x, NEAP_F64), NEAP_MEMORY_ACTIVATIONS);
            add_target(checker, i, x);
            has_target = true;
        } else if (!is_input && !x) {
            fail_op(call->ctx, NEAP_ERROR_HANDLE, "got NEAP_NONE as a parameter");
        } else if (!is_input && require_variable(x) && require_dtype(x, NEAP_F64, "parameters") &&
                   !is_listed(checker, x)) {
            add_target(checker, i, x);
        }
        if (is_input)
            checker->inputs[i] = handle_of(x);
    }
    if (!has_target)
        fail_op(call->ctx, NEAP_ERROR_ARGUMENT, "has no float input or parameter to check");
    return is_healthy(call->ctx);
}

static bool check_arguments(neap_ctx *ctx, neap_function *function, const neap_tensor *inputs,
                            int count, const neap_check_options *options) {
    enum { MOST_TENSORS = 1 << 20 };
    int parameters = options->parameter_count;
    if (!function || count < 0 || count > MOST_TENSORS || (count > 0 && !inputs) ||
        parameters < 0 || parameters > MOST_TENSORS || (parameters > 0 && !options->parameters))
        return fail_op(ctx, NEAP_ERROR_ARGUMENT,
                       "wants a function, and arrays that match their counts");
    double sum = options->step + options->relative_tolerance + options->absolute_tolerance;
    if (!(options->step > 0 && options->relative_tolerance >= 0 &&
          options->absolute_tolerance >= 0 && isfinite(sum)))
        return fail_op(ctx, NEAP_ERROR_ARGUMENT,
                       "wants a finite step above 0, and finite tolerances of 0 or more");
    return true;
}

static void run(struct checker *checker, struct call *call, const neap_tensor *inputs) {
    neap_ctx *ctx = call->ctx;
    checker->inputs = host_allocate(ctx, (size_t)checker->input_count, sizeof(neap_tensor));
    checker->targets = host_allocate(ctx, (size_t)checker->target_count, sizeof(struct target));
    checker->subject.inputs = checker->inputs;

    bool was_probing = ctx->tape.probing;
    ctx->tape.probing = true;
    if (checker->inputs && checker->targets && add_targets(checker, call, inputs) &&
        subject_open(&checker->subject))
        for (int i = 0; i < checker->target_count; i++)
            check_target(checker, i);
    ctx->tape.probing = was_probing;

    for (int i = 0; checker->targets && i < checker->target_count; i++)
        if (checker->targets[i].value)
            variable_set_probe(node_of(checker->targets[i].value), NULL);
    subject_close(&checker->subject);
    free(checker->inputs);
    free(checker->targets);
}

static void write_text(struct checker *checker, const neap_ctx *ctx) {
    static const char *const verdicts[] = {[NEAP_CHECK_PASSED] = "passed; the worst was",
                                           [NEAP_CHECK_NOT_SMOOTH] = "not smooth here:",
                                           [NEAP_CHECK_WRONG] = "wrong:"};
    neap_check_report *worst = &checker->worst;
    if (checker->verdict == NEAP_CHECK_ERROR || worst->comparisons == 0) {
        (void)snprintf(worst->text, sizeof worst->text, "%.255s",
                       is_healthy(ctx) ? "passed, with no elements to compare" : neap_message(ctx));
        return;
    }
    char place[32] = "a random direction";
    if (worst->element >= 0)
        (void)snprintf(place, sizeof place, "element %" PRId64, worst->element);
    bool is_input = worst->tensor < checker->input_count;
    (void)snprintf(worst->text, sizeof worst->text,
                   "%s %s %d, %s, where the gradient is %.9g and finite differences give %.9g "
                   "(%.3g times the tolerance)",
                   verdicts[checker->verdict], is_input ? "input" : "parameter",
                   is_input ? worst->tensor : worst->tensor - checker->input_count, place,
                   worst->analytic, worst->numeric, worst->error);
}

neap_verdict neap_check_gradients_with(neap_ctx *ctx, neap_function *function,
                                       const neap_tensor *inputs, int count,
                                       const neap_check_options *options) {
    struct call call = {.op = "check_gradients", .ctx = ctx};
    struct checker checker = {.input_count = count, .worst.size = sizeof checker.worst};
    read_check_options(ctx, options, &checker.options);
    if (call_begin(&call) && check_arguments(ctx, function, inputs, count, &checker.options)) {
        checker.target_count = count + checker.options.parameter_count;
        checker.subject =
            (struct subject){.ctx = ctx, .function = function, .user = checker.options.user};
        run(&checker, &call, inputs);
    }
    if (call_end_status(&call) != NEAP_OK)
        checker.verdict = NEAP_CHECK_ERROR;
    write_text(&checker, ctx);
    neap_check_report *report = checker.options.report;
    if (report)
        options_export(report, report->size, &checker.worst);
    return checker.verdict;
}
