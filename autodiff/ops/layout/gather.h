/* What gathering and scattering share. */
#ifndef NEAP_AUTODIFF_OPS_LAYOUT_GATHER_H
#define NEAP_AUTODIFF_OPS_LAYOUT_GATHER_H

#include "tensor/tensor.h"

/* That the indices can pick from x along an axis, which is its position. */
bool check_picks(const struct tensor *x, int axis, const struct tensor *indices);

#endif
