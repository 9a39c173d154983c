/* What a layer needs to behave as a sequence of its children. */
#ifndef NEAP_LAYERS_SEQUENTIAL_H
#define NEAP_LAYERS_SEQUENTIAL_H

#include "layers/layer.h"

void sequential_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                        neap_tensor *outputs);

/* The first child's inputs, the last one's outputs, and what they all allow and want in between. */
struct signature sequential_signature(const neap_layer *layer);

#endif
