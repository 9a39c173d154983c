/* Runs a trial on the reference and on other devices, and compares values and gradients. */
#ifndef NEAP_SELFTEST_COMPARE_H
#define NEAP_SELFTEST_COMPARE_H

#include "selftest/cases.h"
#include "selftest/verdict.h"

enum { MAX_CONTENDERS = 2 };

struct contenders {
    neap_ctx *reference;
    int count;
    neap_ctx *contexts[MAX_CONTENDERS];
    bool repeats; /* the last one runs twice, and must give the same bits */
};

/* A context that fails keeps its error. */
struct verdict compare_trial(const struct trial *trial, const struct contenders *contenders);

#endif
