/* Starts jobs. */
#include "tests/distributed/launch.h"

#include <stdlib.h>

enum { TIMED_OUT = 124 };

void require_mpi(void) {
    if (!getenv("TEST_MPIRUN"))
        skip_test("this build has no MPI");
}

void expect_job_failure(const char *line, const char *fragment) {
    struct outcome outcome = run(line);
    cr_expect(outcome.status != 0 && outcome.status < TIMED_OUT, "%s: exit %d: %s", line,
              outcome.status, outcome.err);
    const char *message = strstr(outcome.err, "neap: ");
    cr_expect(message && !strstr(message + 1, "neap: "), "%s: not one message: %s", line,
              outcome.err);
    EXPECT_HAS(outcome.err, fragment);
    cr_expect(!strstr(outcome.out, "\"done\""), "%s: finished: %s", line, outcome.out);
}
