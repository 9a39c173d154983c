/* What a transformer's branches, the MLP and attention, have in common: a norm at the start and
 * dropout at the end. */
#ifndef NEAP_LAYERS_BRANCH_H
#define NEAP_LAYERS_BRANCH_H

#include "layers/tree/layer.h"

/* A new layer, whose first child is "norm" unless `norm` says none. */
neap_layer *branch_begin(neap_layer *parent, const char *name, const struct layer_type *type,
                         int64_t width, neap_norm_kind norm, bool bias);

/* Adds "dropout" unless the rate is 0, and then is layer_finish. */
neap_layer *branch_end(neap_layer *layer, double dropout);

/* For a branch that is not a plain sequence. These call the children before the one given, or those
 * after it, in order. The first returns x itself if there are none, and the second drops x. */
neap_tensor branch_call_before(const neap_layer *child, neap_tensor x);
neap_tensor branch_call_after(const neap_layer *child, neap_tensor x);

/* The options of a branch's linear layers, from its own. */
#define BRANCH_LINEAR_OPTIONS(options)                                       \
    NEAP_OPTIONS_(neap_linear_options, .weight_init = (options).weight_init, \
                  .bias_init = (options).bias_init, .bias = (options).bias,  \
                  .transposed = (options).transposed)

/* The name that the options give a child, or else the usual one. */
#define CHILD_NAME(options, usual) ((options).names.usual ? (options).names.usual : #usual)

#endif
