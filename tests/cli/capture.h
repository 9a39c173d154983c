/* --capture, for any workload. */
#ifndef NEAP_TESTS_CLI_CAPTURE_H
#define NEAP_TESTS_CLI_CAPTURE_H

#include "tests/support/run.h"

/* `workload` is what follows "neap train". With --capture, and within the least budget that neap
 * plan gives for that, it replays so many times, prints the same losses and saves the same file. */
void expect_capture_to_change_nothing(const char *workload, int replays);

#endif
