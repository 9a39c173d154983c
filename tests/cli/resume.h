/* --resume, for any workload. */
#ifndef NEAP_TESTS_CLI_RESUME_H
#define NEAP_TESTS_CLI_RESUME_H

#include "tests/support/run.h"

struct resumption {
    const char *start;   /* the command up to its --data, which is all that the second part gets */
    const char *options; /* of the first part, and of the unbroken run */
    const char *changes; /* of the second part */
    int half;            /* the steps in each part */
    const char *within;  /* the checkpoint's name after that of --save, if that is a folder */
};

/* Two processes print the losses of one, and save the same file: "whole" and "parts". */
void expect_resuming_to_change_nothing(struct resumption run);

#endif
