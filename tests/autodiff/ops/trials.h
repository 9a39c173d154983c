/* The suite's way through the table of op cases. */
#ifndef NEAP_TESTS_AUTODIFF_OPS_TRIALS_H
#define NEAP_TESTS_AUTODIFF_OPS_TRIALS_H

#include "selftest/cases.h"
#include "tests/support/support.h"

/* Calls `visitor` for every trial of that size, and frees the scratch after each. NEAP_TEST_CASE
 * narrows the run to one row. */
void for_each_trial(enum trial_size size, trial_visitor *visitor, void *user);

const char *trial_name(const struct trial *trial);

#endif
