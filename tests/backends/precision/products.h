/* Checks a context's products in bf16 against the reference's. */
#ifndef NEAP_TESTS_BACKENDS_PRECISION_PRODUCTS_H
#define NEAP_TESTS_BACKENDS_PRECISION_PRODUCTS_H

#include "tests/support/support.h"

struct sides {
    int64_t batches, m, n, k;
};

/* With no batches, a linear layer and its gradients, which are products in three layouts, with a
 * bias and into an accumulator. Otherwise a product of two transposed views, which start at odd
 * addresses and of which all batches share the first, and its gradients. */
void expect_reference_products(neap_ctx *ctx, struct sides sides);

#endif
