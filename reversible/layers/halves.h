/* The two halves of a coupling: two streams, or with a split axis the parts of one. */
#ifndef NEAP_REVERSIBLE_LAYERS_HALVES_H
#define NEAP_REVERSIBLE_LAYERS_HALVES_H

#include "reversible/engine/block_list.h"
#include "reversible/layers/branches.h"

struct coupling_type {
    struct reversible_type base;
    int (*split_axis)(const neap_layer *layer);
};

/* Each takes an axis that may be NEAP_NO_AXIS. The signature is that for two streams. */
struct signature halves_signature(struct signature signature, int axis);

void take_halves(int axis, const neap_tensor *inputs, neap_tensor pair[PAIR]);
void give_halves(int axis, const neap_tensor pair[PAIR], neap_tensor *outputs);

/* The blocks around a coupling's own. */
void list_split(struct block_list *list, neap_layer *layer, int axis);
void list_join(struct block_list *list, neap_layer *layer, int axis);

#endif
