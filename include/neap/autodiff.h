/* Gradients: ops on a variable are recorded on a tape, which neap_backward runs in reverse. */
#ifndef NEAP_AUTODIFF_H
#define NEAP_AUTODIFF_H

#include "tensor.h"

NEAP_BEGIN_DECLARATIONS

/* A copy of the float tensor x that collects a gradient. Layers' parameters are variables. */
NEAP_API neap_tensor neap_variable(neap_tensor x);

/* Freezes or thaws a variable. A frozen one gets no gradient, and optimizers leave it alone. */
NEAP_API void neap_set_trainable(neap_tensor variable, bool trainable);

/* Whether a gradient would flow from x to some variable. */
NEAP_API bool neap_needs_grad(neap_tensor x);

/* Adds the gradient of the one-element `loss` to each variable that it depends on. The tape is
 * freed on the way, so a second pass over the same ops is an error. */
NEAP_API neap_status neap_backward(neap_tensor loss);

/* The same for an output of any shape, given the gradient with respect to it. */
NEAP_API neap_status neap_backward_from(neap_tensor output, neap_tensor gradient);

/* A view of the gradient gathered so far, which is zeros if none has arrived. neap_assign on it
 * changes what the optimizer sees, and later backward passes overwrite it. It has no gradient of
 * its own, so backward refuses a loss that is computed from it, except through neap_detach or a
 * layer. */
NEAP_API neap_tensor neap_grad(neap_tensor variable);

/* Forgets the variable's gradient. An optimizer's update does this for its parameters. */
NEAP_API void neap_zero_grad(neap_tensor variable);

/* A view of x through which no gradient flows. */
NEAP_API neap_tensor neap_detach(neap_tensor x);

/* Opens a scope in which nothing is recorded. Close it like any other. */
NEAP_API neap_scope neap_no_grad(neap_ctx *ctx);

NEAP_END_DECLARATIONS
#endif
