/* Gathers findings, and words them. */
#include "autodiff/check/report.h"

#include "tensor/shape.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

bool finding_merge(struct finding *worst, struct finding next) {
    bool is_worse =
        next.verdict == worst->verdict ? next.error > worst->error : next.verdict > worst->verdict;
    bool replaces = next.comparisons > 0 && (is_worse || worst->comparisons == 0);
    int64_t comparisons = worst->comparisons + next.comparisons;
    if (replaces)
        *worst = next;
    worst->comparisons = comparisons;
    return replaces;
}

static double error_between(double actual, double expected, double allowed) {
    if (actual == expected || (isnan(actual) && isnan(expected)))
        return 0;
    double error = fabs(actual - expected) / allowed;
    return isnan(error) ? INFINITY : error;
}

struct finding finding_between(const double *actual, const double *expected, int64_t count,
                               double relative, double absolute) {
    struct finding worst = {0};
    for (int64_t i = 0; i < count; i++) {
        double error =
            error_between(actual[i], expected[i], absolute + relative * fabs(expected[i]));
        finding_merge(&worst, (struct finding){error > 1 ? NEAP_CHECK_WRONG : NEAP_CHECK_PASSED, i,
                                               actual[i], expected[i], error, 1});
    }
    return worst;
}

void report_append(neap_check_report *report, const char *format, ...) {
    size_t used = strlen(report->text);
    va_list values;
    va_start(values, format);
    (void)vsnprintf(report->text + used, sizeof report->text - used, format, values);
    va_end(values);
}

void report_write(neap_check_report *report, struct finding finding,
                  const struct wording *wording) {
    report->tensor = wording->tensor;
    report->element = finding.element;
    report->analytic = finding.actual;
    report->numeric = finding.expected;
    report->error = finding.error;
    (void)snprintf(report->name, sizeof report->name, "%s", wording->name);

    report->text[0] = '\0';
    if (*wording->subject)
        report_append(report, "%.255s: ", wording->subject);
    if (finding.verdict == NEAP_CHECK_WRONG)
        report_append(report, "%s: ", wording->fault);
    else
        report_append(report, finding.verdict == NEAP_CHECK_PASSED ? "passed; the worst was "
                                                                   : "not smooth here: ");
    report_append(report, "%s", report->name);
    if (finding.element < 0)
        report_append(report, " along a random direction");
    else if (wording->shape.rank > 0)
        report_append(report, " at %s", SHAPE_TEXT(shape_index(wording->shape, finding.element)));
    report_append(report, ", where %s %.9g and %s %.9g (off by %.3g", wording->actual,
                  finding.actual, wording->expected, finding.expected,
                  fabs(finding.actual - finding.expected));
    if (isfinite(finding.error))
        report_append(report, ", %.3g times the tolerance", finding.error);
    report_append(report, ")");
}
