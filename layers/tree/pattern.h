/* The patterns that choose weights by name. neap/fine_tuning.h describes them. */
#ifndef NEAP_LAYERS_TREE_PATTERN_H
#define NEAP_LAYERS_TREE_PATTERN_H

#include "neap/layer.h"

/* A NULL pattern matches nothing. */
bool pattern_matches(const char *pattern, const char *name);

/* Calls `visitor` for the weights that a pattern may choose from, as neap_visit does for all. */
typedef void weight_walk(const neap_layer *layer, neap_visitor *visitor, void *user);
void visit_parameters(const neap_layer *layer, neap_visitor *visitor, void *user);

/* Fails unless each alternative matches one of those weights. `kind` is what messages call one. */
bool check_pattern(const neap_layer *layer, const char *pattern, weight_walk *walk,
                   const char *kind);

#endif
