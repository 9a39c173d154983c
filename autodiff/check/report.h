/* What a check has found, and the sentence that says so. */
#ifndef NEAP_AUTODIFF_CHECK_REPORT_H
#define NEAP_AUTODIFF_CHECK_REPORT_H

#include "neap/check.h"

/* The worst of some comparisons. A zeroed one is that of none. */
struct finding {
    neap_verdict verdict;
    int64_t element;
    double actual, expected, error;
    int64_t comparisons;
};

/* Adds `next` to `worst`. Returns whether it took its place. */
bool finding_merge(struct finding *worst, struct finding next);

/* Compares two arrays, where an element may miss by absolute + relative * |expected|. */
struct finding finding_between(const double *actual, const double *expected, int64_t count,
                               double relative, double absolute);

/* How a finding reads: "NAME[1, 2], where ACTUAL 0.5 and EXPECTED 0.6". */
struct wording {
    const char *subject; /* an op's name, a layer's path, or "" */
    const char *fault;   /* what a wrong verdict means */
    const char *name, *actual, *expected;
    int tensor;
    neap_shape shape;
};

/* Fills in the report, but for its settings and its count of comparisons. */
void report_write(neap_check_report *report, struct finding finding, const struct wording *wording);

/* Adds to its text, as far as there is room. */
void report_append(neap_check_report *report, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
