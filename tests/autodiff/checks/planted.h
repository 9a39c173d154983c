/* An op whose derivative is wrong on request, and checks on what the checker says. */
#ifndef NEAP_TESTS_AUTODIFF_CHECKS_PLANTED_H
#define NEAP_TESTS_AUTODIFF_CHECKS_PLANTED_H

#include "tests/support/support.h"

#include <neap/criterion.h>

/* sin(x), named "wave", whose derivative is multiplied by `factor`. */
neap_op *wave_op(neap_ctx *ctx, double factor, uint32_t dtypes);

/* A layer that applies an op of one input and one output. */
neap_layer *op_layer(neap_layer *parent, const char *name, neap_op *op);

void expect_report(const char *where, neap_verdict verdict, neap_verdict expected,
                   const neap_check_report *report, const char *const *fragments);

/* The check, which must write to the caller's `report`, gives NEAP_CHECK_kind and these words. */
#define EXPECT_VERDICT(check, kind, ...) \
    expect_report(HERE, check, NEAP_CHECK_##kind, &report, (const char *const[]){__VA_ARGS__, NULL})

#endif
