/* What the layers that only move elements share. */
#ifndef NEAP_REVERSIBLE_LAYERS_REARRANGE_H
#define NEAP_REVERSIBLE_LAYERS_REARRANGE_H

#include "reversible/engine/block_list.h"

/* What stays independent when tensors are cut or joined along an axis. */
neap_independence independence_along(int axis);

/* The `plan` of such a layer's type. */
void list_rearranging_layer(struct block_list *list, neap_layer *layer,
                            const struct placement *caller);

/* A layer of that type with those counts, or NULL. */
neap_layer *rearranging_new(neap_layer *parent, const char *name,
                            const struct reversible_type *type, int inputs, int outputs,
                            neap_independence independent);

/* What neap_space_to_depth does to one stream, with errors that name the layer. */
neap_tensor move_space_to_depth(const neap_layer *layer, neap_tensor x, int64_t factor,
                                bool is_inverse);

#endif
