/* Gives a new parameter its first values. */
#ifndef NEAP_LAYERS_TREE_INIT_H
#define NEAP_LAYERS_TREE_INIT_H

#include "neap/init.h"
#include "neap/random.h"
#include "tensor/tensor.h"

/* In the context's dtype. */
struct tensor *initialised(neap_ctx *ctx, neap_shape shape, neap_init init, neap_key key);

/* The user's choice, or the layer's if they made none. */
static inline neap_init init_or(neap_init chosen, neap_init otherwise) {
    return chosen.kind == NEAP_INIT_DEFAULT ? otherwise : chosen;
}

#endif
