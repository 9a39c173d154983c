/* The container that carries streams around its children. */
#ifndef NEAP_REVERSIBLE_LAYERS_SKIP_H
#define NEAP_REVERSIBLE_LAYERS_SKIP_H

#include "neap/layer.h"

/* How many streams go around the layer's children: 0 unless it is a neap_skip. */
int skipped_streams(const neap_layer *layer);

#endif
