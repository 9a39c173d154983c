/* What those who watch layers are shown. */
#ifndef NEAP_LAYERS_TREE_HOOKS_H
#define NEAP_LAYERS_TREE_HOOKS_H

#include "layers/tree/layer.h"

/* Shows the results of a call, and may replace them with views whose gradients are shown too. */
void hooks_see_results(neap_layer *layer, struct tensor **results, int count);

#endif
