/* Shell lines that start several ranks. tests/distributed/meson.build sets the variables. */
#ifndef NEAP_TESTS_DISTRIBUTED_LAUNCH_H
#define NEAP_TESTS_DISTRIBUTED_LAUNCH_H

#include "tests/support/run.h"

#define MPIRUN "\"$TEST_LAUNCH\" "
#define NEAP " \"$0\" "
#define RANK_WEIGHTS " \"$TEST_RANK_WEIGHTS\" " /* the command, but see rank_weights.c */
#define RANKS " \"$TEST_RANKS\" "

/* Skips the test in a build without MPI. */
void require_mpi(void);

/* The job fails by itself, and says so in one line of neap's, which has the fragment. */
void expect_job_failure(const char *line, const char *fragment);

#endif
