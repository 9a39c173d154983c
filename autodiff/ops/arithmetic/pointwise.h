/* Pointwise rows without a public function of their own. */
#ifndef NEAP_AUTODIFF_OPS_ARITHMETIC_POINTWISE_H
#define NEAP_AUTODIFF_OPS_ARITHMETIC_POINTWISE_H

#include "backends/kernels/math/pointwise.h"
#include "neap/tensor.h"

/* Checks, computes and records a row, as a public op does. */
neap_tensor pointwise_apply(enum pointwise_op op, neap_tensor x, neap_tensor y, double p);

#endif
