/* The budget's promises, for any workload. */
#ifndef NEAP_TESTS_CLI_BUDGETS_H
#define NEAP_TESTS_CLI_BUDGETS_H

#include "tests/support/run.h"

/* `workload` is what follows "neap train". At `count` budgets from the least to the stored peak,
 * the run peaks as planned, within the cap, and saves the same bits. The arithmetic falls as the
 * budget rises, and 1% less than the least is refused. All that holds with --offload too. */
void expect_budgets_to_hold(const char *workload, int count);

#endif
