/* The first half of neap_check_reversible: takes each layer there and back on real streams. */
#ifndef NEAP_REVERSIBLE_CHECK_INVERSE_H
#define NEAP_REVERSIBLE_CHECK_INVERSE_H

#include "autodiff/check/check.h"
#include "reversible/engine/pass.h"

/* Runs the stack's layers on the check's inputs, and concludes the check at the first that is
 * impure or not undone by its inverse, or else with the worst. */
void check_inverses(struct check *check, const struct stack_call *stack);

/* The sum of the tolerances that are declared at and below the layer. */
double declared_tolerance(neap_layer *layer);

#endif
