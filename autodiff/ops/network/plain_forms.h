/* Fused ops in terms of simpler ones, for their second derivatives. The arguments are checked. */
#ifndef NEAP_AUTODIFF_OPS_NETWORK_PLAIN_FORMS_H
#define NEAP_AUTODIFF_OPS_NETWORK_PLAIN_FORMS_H

#include "backends/kernels/kernels.h"
#include "neap/recurrent.h"

/* Over those axes, without a scale or a shift. */
neap_tensor plain_norm(neap_tensor x, neap_axes axes, bool centered, double eps);

/* The last three may be NEAP_NONE. */
struct attention_operands {
    neap_tensor query, key, value, bias, key_mask, positions;
};

/* It holds every score at once. */
neap_tensor plain_attention(const struct attention_args *sizes, struct attention_operands given);

/* x is [steps, batch, in], with at least one step, and the mask is [steps, batch] or NEAP_NONE.
 * Takes the state from first to last, and returns every step's h. */
neap_tensor plain_recurrence(enum cell cell, bool reverse, neap_tensor x, neap_tensor mask,
                             neap_recurrent_weights weights, neap_recurrent_state *state);

#endif
