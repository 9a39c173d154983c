/* The parts of the linear op that layers and fused ops build on. */
#ifndef NEAP_AUTODIFF_OPS_NETWORK_LINEAR_H
#define NEAP_AUTODIFF_OPS_NETWORK_LINEAR_H

#include "tensor/tensor.h"

/* That x [.., in], weight [out, in] and bias [out], unless NULL, fit together. */
bool check_linear(const struct tensor *x, const struct tensor *weight, const struct tensor *bias);

/* The dense sums [width] += the sums of the dense rows [count, width]. Accepts NULL. */
void add_column_sums(struct tensor *sums, const struct tensor *rows);

/* neap_apply_linear for a weight [in, out], whose gradient then needs no transposed copy. */
neap_tensor apply_transposed_linear(neap_tensor x, neap_tensor weight, neap_tensor bias);

/* x weight^T + bias + low up^T, with both products in one output. `low` has x's rows. */
neap_tensor apply_adapted_linear(neap_tensor x, neap_tensor weight, neap_tensor bias,
                                 bool is_transposed, neap_tensor low, neap_tensor up);

#endif
