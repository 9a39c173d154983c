/* A pointwise op's derivative, as an op that can be differentiated in its turn. */
#ifndef NEAP_AUTODIFF_OPS_ARITHMETIC_SLOPE_H
#define NEAP_AUTODIFF_OPS_ARITHMETIC_SLOPE_H

#include "neap/tensor.h"
#include "tensor/compute.h"

/* As struct expression, with NEAP_NONE for what the derivative does not read. */
struct slope {
    enum pointwise_op op;
    enum map_part part;
    double p, q;
    neap_tensor x, y, z;
};

neap_tensor times_slope(neap_tensor g, struct slope slope);

#endif
