/* Compares one tensor's gradient with finite differences, and tells a kink from a fault. */
#ifndef NEAP_AUTODIFF_CHECK_COMPARE_H
#define NEAP_AUTODIFF_CHECK_COMPARE_H

#include "autodiff/check/difference.h"
#include "autodiff/check/report.h"

/* The worst of the comparisons through a dense variable that the subject reads. The step and the
 * tolerances are those of `settings`. The variable ends as it began. */
struct finding compare_gradient(struct subject *subject, const neap_check_report *settings,
                                struct tensor *variable, const struct tensor *gradient,
                                int64_t max_elements);

#endif
