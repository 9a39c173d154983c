/* The checks of check.h as Criterion assertions, which print the report when they fail:
 *
 *     neap_assert_gradients(ctx, layer, &x, 1);
 *
 * They take the arguments and options of the check that they wrap. Any verdict but "passed" fails.
 * As in Criterion, an assertion ends the test and an expectation lets it go on. neap.h leaves this
 * header out, and only the test that includes it needs Criterion. */
#ifndef NEAP_CRITERION_H
#define NEAP_CRITERION_H

#include "check.h"

#include <criterion/criterion.h>

#define neap_assert_gradients(...) NEAP_CRITERION_(cr_assert, neap_check_gradients, __VA_ARGS__)
#define neap_expect_gradients(...) NEAP_CRITERION_(cr_expect, neap_check_gradients, __VA_ARGS__)
#define neap_assert_second_gradients(...) neap_assert_gradients(__VA_ARGS__, .second_order = true)
#define neap_expect_second_gradients(...) neap_expect_gradients(__VA_ARGS__, .second_order = true)
#define neap_assert_reversible(...) NEAP_CRITERION_(cr_assert, neap_check_reversible, __VA_ARGS__)
#define neap_expect_reversible(...) NEAP_CRITERION_(cr_expect, neap_check_reversible, __VA_ARGS__)

/* The rest is private. */
#define NEAP_CRITERION_(assertion, check, ...)                                    \
    do {                                                                          \
        neap_check_report neap_report_ = {.size = sizeof neap_report_};           \
        neap_verdict neap_verdict_ = check(__VA_ARGS__, .report = &neap_report_); \
        assertion(neap_verdict_ == NEAP_CHECK_PASSED, "%s", neap_report_.text);   \
    } while (0)

#endif
