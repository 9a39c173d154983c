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

static double scale_of(const struct line *line, int64_t element) {
    return isfinite(line->origin[element]) ? fmax(1, fabs(line->origin[element])) : 1;
}

/* Elements from `first` up to `end`, and the seed of a direction through them. */
struct stretch {
    int64_t first, end;
    uint64_t seed;
};

/* Turns the line along the stretch, and returns the gradient's slope that way. */
static double aim(const struct comparison *comparison, struct stretch stretch) {
    const struct line *line = &comparison->line;
    double analytic = 0;
    memset(line->direction, 0, (size_t)line->tensor->count * sizeof(double));
    for (int64_t i = stretch.first; i < stretch.end; i++) {
        line->direction[i] = (stretch.seed ? weight_at(stretch.seed, i) : 1) * scale_of(line, i);
        analytic += comparison->gradient[i] * line->direction[i];
    }
    return analytic;
}

/* Without a seed, the stretch is one element. */
static struct finding compare_along(const struct comparison *comparison, struct stretch stretch) {
    double analytic = aim(comparison, stretch);
    struct difference numeric;
    neap_verdict verdict = judge(comparison, analytic, &numeric);
    double length = stretch.seed ? 1 : scale_of(&comparison->line, stretch.first);
    return (struct finding){.verdict = verdict,
                            .element = stretch.seed ? -1 : stretch.first,
                            .actual = analytic / length,
                            .expected = numeric.slope / length,
                            .error = error_of(comparison, analytic, numeric),
                            .comparisons = 1};
}

static double miss_of(double analytic, double numeric) {
    return isnan(analytic - numeric) ? INFINITY : fabs(analytic - numeric);
}

static double miss_along(const struct comparison *comparison, struct stretch stretch,
                         double step_scale) {
    double analytic = aim(comparison, stretch);
    return miss_of(analytic, difference_at(comparison, step_scale).slope);
}

/* Follows the half that misses by more, down to one element, which is then judged on its own. */
static struct finding bisect(const struct comparison *comparison, struct stretch stretch,
                             double step_scale) {
    while (stretch.end - stretch.first > 1 && is_healthy(comparison->subject->ctx)) {
        struct stretch low = stretch, high = stretch;
        low.end = high.first = stretch.first + (stretch.end - stretch.first) / 2;
        double low_miss = miss_along(comparison, low, step_scale);
        stretch = low_miss > miss_along(comparison, high, step_scale) ? low : high;
    }
    stretch.seed = 0;
    return compare_along(comparison, stretch);
}

/* What a miss would have to be, to fail a typical element on its own. */
static double element_tolerance(const struct comparison *comparison) {
    const struct line *line = &comparison->line;
    double sum = 0;
    for (int64_t i = 0; i < line->tensor->count; i++)
        sum += fabs(comparison->gradient[i]) * scale_of(line, i);
    return tolerance(comparison, sum / (double)line->tensor->count, (struct difference){0});
}

/* A sum's tolerance hides one wrong term, so any miss that one could explain is hunted down. The
 * longer step is for a sum whose rounding would hide it too. */
static struct finding compare_large(const struct comparison *comparison) {
    struct finding worst = {0};
    struct stretch whole = {.end = comparison->line.tensor->count}, suspect = whole;
    double largest_miss = element_tolerance(comparison);
    for (whole.seed = 1; whole.seed <= DIRECTIONS && is_healthy(comparison->subject->ctx);
         whole.seed++) {
        struct finding finding = compare_along(comparison, whole);
        finding_merge(&worst, finding);
        if (miss_of(finding.actual, finding.expected) > largest_miss) {
            largest_miss = miss_of(finding.actual, finding.expected);
            suspect = whole;
        }
    }
    for (int scale = 1; suspect.seed && scale <= MILD_STEP_RATIO; scale *= MILD_STEP_RATIO) {
        struct finding found = bisect(comparison, suspect, scale);
        if (found.verdict == NEAP_CHECK_WRONG) {
            found.comparisons += worst.comparisons;
            return found;
        }
    }
    return worst;
}

static struct finding compare_each(const struct comparison *comparison) {
    struct finding worst = {0};
    for (int64_t i = 0; i < comparison->line.tensor->count && is_healthy(comparison->subject->ctx);
         i++)
        finding_merge(&worst,
                      compare_along(comparison, (struct stretch){.first = i, .end = i + 1}));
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
        worst = count > max_elements ? compare_large(&comparison) : compare_each(&comparison);
        line_move(&comparison.line, 0);
    }
    free(values);
    return worst;
}
