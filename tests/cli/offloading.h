/* Sweeps of options that are drawn at random. */
#ifndef NEAP_TESTS_CLI_OFFLOADING_H
#define NEAP_TESTS_CLI_OFFLOADING_H

#include "tests/support/run.h"

/* Draws from a uint64_t named `random`. */
#define PICK(...) \
    ((const char *[]){__VA_ARGS__})[next_below(&random, LENGTH(((const char *[]){__VA_ARGS__})))]

/* Draws options for lm. A run that offloads, near its least budget and in two parts, saves what an
 * unbroken one does that holds everything. `neap` is what starts the command. */
void expect_offloading_to_change_nothing(const char *neap, uint64_t *state);

#endif
