/* Runs a layer forward and backward, for comparisons between policies. */
#ifndef NEAP_TESTS_REVERSIBLE_STACKS_RESULTS_H
#define NEAP_TESTS_REVERSIBLE_STACKS_RESULTS_H

#include "tests/support/support.h"

#include <neap/criterion.h>

/* The outputs, then the gradients of their randomly weighted sum: of the inputs that are variables,
 * and of every parameter in the context. Each call has the same random keys. */
struct values results_of(neap_layer *layer, const neap_tensor *inputs, int input_count,
                         int output_count);

/* The same for the sum over two calls, and only over the outputs in the set `used`. Eval mode comes
 * between forward and backward. */
struct values partial_results_of(neap_layer *layer, const neap_tensor *inputs, int input_count,
                                 int output_count, uint32_t used);

#endif
