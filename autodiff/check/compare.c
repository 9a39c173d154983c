/* Judges gradients along lines through a tensor. */
#include "autodiff/check/compare.h"

#include "tensor/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    DIRECTIONS = 8,      /* per tensor that is too large to go element by element */
    STEP_RATIO = 32,     /* between the first step and a second opinion */
    MILD_STEP_RATIO = 8, /* for one that must not be much noisier */
    KINK_MARGIN = 100    /* how many tolerances apart the two sides' slopes are at a kink */
};

struct comparison {
    struct subject *subject;
    const neap_check_report *settings;
    struct line line;
    const double *gradient;
};

static double tolerance(const struct comparison *comparison, double analytic,
                        struct difference numeric) {
    const neap_check_report *settings = comparison->settings;
    return settings->absolute_tolerance + numeric.noise +
           settings->relative_tolerance * fmax(fabs(analytic), fabs(numeric.slope));
}

static bool is_bent(const struct comparison *comparison, struct difference numeric) {
    return !(numeric.gap <= KINK_MARGIN * tolerance(comparison, 0, numeric));
}

/* Anything between the two sides' slopes is right, which forgives a kink too small to see. */
static double error_of(const struct comparison *comparison, double analytic,
                       struct difference numeric) {
    double miss = fabs(analytic - numeric.slope);
    if (!isfinite(miss))
        return INFINITY;
    return miss == 0 ? 0 : miss / (tolerance(comparison, analytic, numeric) + numeric.gap / 2);
}

static struct difference difference_at(const struct comparison *comparison, double step_scale) {
    return difference_along(comparison->subject, &comparison->line,
                            comparison->settings->step * step_scale);
}

/* A miss is a fault only if other steps agree that it is. */
static neap_verdict appeal(const struct comparison *comparison, double analytic,
                           struct difference *numeric) {
    /* Rounding inside the function may have swamped the step. A long one has so wide a gap that it
     * would forgive real faults, so only its central slope counts. */
    struct difference coarse = difference_at(comparison, STEP_RATIO);
    coarse.gap = 0;
    if (error_of(comparison, analytic, coarse) <= 1) {
        *numeric = coarse;
        return NEAP_CHECK_PASSED;
    }
    /* The step may have crossed kinks that bend opposite ways, and so leave no gap. */
    struct difference fine = difference_at(comparison, 1.0 / MILD_STEP_RATIO);
    if (!(fabs(fine.slope - numeric->slope) > fabs(analytic - numeric->slope) / 2))
        return NEAP_CHECK_WRONG;
    *numeric = fine;
    return error_of(comparison, analytic, fine) <= 1 ? NEAP_CHECK_PASSED : NEAP_CHECK_NOT_SMOOTH;
}

/* On a curve the gap between the two sides shrinks with the step. At a kink it stays. */
static neap_verdict judge(const struct comparison *comparison, double analytic,
                          struct difference *numeric) {
    *numeric = difference_at(comparison, 1);
    if (is_bent(comparison, *numeric)) {
        struct difference fine = difference_at(comparison, 1.0 / STEP_RATIO);
        if (is_bent(comparison, fine) && !(fine.gap < numeric->gap / 4))
            return NEAP_CHECK_NOT_SMOOTH;
        *numeric = fine;
    }
    return error_of(comparison, analytic, *numeric) <= 1 ? NEAP_CHECK_PASSED
                                                         : appeal(comparison, analytic, numeric);
}

/* `element` is the one that the line moves, or -1 if it moves all. */
static struct finding compare_along(const struct comparison *comparison, int64_t element) {
    const struct line *line = &comparison->line;
    double analytic = 0;
    for (int64_t i = 0; i < line->tensor->count; i++) {
        if (line->direction[i] == 0)
            continue;
        line->direction[i] *= isfinite(line->origin[i]) ? fmax(1, fabs(line->origin[i])) : 1;
        analytic += comparison->gradient[i] * line->direction[i];
    }
    struct difference numeric;
    neap_verdict verdict = judge(comparison, analytic, &numeric);
    double length = element >= 0 ? line->direction[element] : 1;
    return (struct finding){.verdict = verdict,
                            .element = element,
                            .actual = analytic / length,
                            .expected = numeric.slope / length,
                            .error = error_of(comparison, analytic, numeric),
                            .comparisons = 1};
}

static struct finding compare_all(const struct comparison *comparison, int64_t max_elements) {
    const struct line *line = &comparison->line;
    int64_t count = line->tensor->count;
    bool is_large = count > max_elements;
    struct finding worst = {0};
    for (int64_t i = 0; i < (is_large ? DIRECTIONS : count) && is_healthy(line->tensor->ctx); i++) {
        if (is_large) {
            draw_weights(line->direction, count, (uint64_t)i + 1);
        } else {
            memset(line->direction, 0, (size_t)count * sizeof(double));
            line->direction[i] = 1;
        }
        finding_merge(&worst, compare_along(comparison, is_large ? -1 : i));
    }
    return worst;
}

struct finding compare_gradient(struct subject *subject, const neap_check_report *settings,
                                struct tensor *variable, const struct tensor *gradient,
                                int64_t max_elements) {
    struct finding worst = {0};
    int64_t count = variable->count;
    double *values =
        count > 0 ? host_allocate(subject->ctx, (size_t)count, 4 * sizeof(double)) : NULL;
    if (!values)
        return worst;
    struct comparison comparison = {
        .subject = subject,
        .settings = settings,
        .line = {variable, values + count, values + 2 * count, values + 3 * count},
        .gradient = values};
    if (tensor_to_host(gradient, NEAP_F64, values) &&
        tensor_to_host(variable, NEAP_F64, comparison.line.origin)) {
        worst = compare_all(&comparison, max_elements);
        line_move(&comparison.line, 0);
    }
    free(values);
    return worst;
}
