/* What the library's own builders may say of a norm layer. */
#ifndef NEAP_LAYERS_NORM_H
#define NEAP_LAYERS_NORM_H

#include "autodiff/ops/network/norm.h"
#include "neap/layer.h"

/* Promises that only linear layers take its result. Accepts NULL, and returns the layer. */
neap_layer *norm_for_products(neap_layer *layer);

/* If the layer is a built-in branch that starts with a norm of early->x, prepares that. */
void prepare_leading_norm(const neap_layer *layer, struct early_norm *early);

#endif
