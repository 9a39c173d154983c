/* Splits and joins a coupling's stream. */
#include "reversible/layers/halves.h"

#include "neap/ops.h"
#include "reversible/layers/rearrange.h"

struct signature halves_signature(struct signature signature, int axis) {
    if (axis == NEAP_NO_AXIS)
        return signature;
    signature.inputs = signature.outputs = 1;
    if (independence_along(axis) < signature.independent)
        signature.independent = independence_along(axis);
    return signature;
}

void take_halves(int axis, const neap_tensor *inputs, neap_tensor pair[PAIR]) {
    pair[A] = inputs[A];
    pair[B] = axis == NEAP_NO_AXIS ? inputs[B] : NEAP_NONE;
    if (axis != NEAP_NO_AXIS)
        neap_split(inputs[0], axis, NULL, PAIR, pair);
}

void give_halves(int axis, const neap_tensor pair[PAIR], neap_tensor *outputs) {
    outputs[A] = axis == NEAP_NO_AXIS ? pair[A] : neap_concatenate(pair, PAIR, axis);
    if (axis == NEAP_NO_AXIS)
        outputs[B] = pair[B];
}

static int axis_of(const neap_layer *layer) {
    return ((const struct coupling_type *)layer->type)->split_axis(layer);
}

static void split(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    take_halves(axis_of(layer), inputs, outputs);
}

static void join(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    give_halves(axis_of(layer), inputs, outputs);
}

/* A run of couplings along one axis splits once and joins once. */
void list_split(struct block_list *list, neap_layer *layer, int axis) {
    const struct block *last = list->count > 0 ? &list->blocks[list->count - 1] : NULL;
    if (last && last->forward == join && axis_of(last->layer) == axis)
        list->count--;
    else if (axis != NEAP_NO_AXIS)
        block_list_add_rearrangement(list, layer, split, join, 1, PAIR);
}

void list_join(struct block_list *list, neap_layer *layer, int axis) {
    if (axis != NEAP_NO_AXIS)
        block_list_add_rearrangement(list, layer, join, split, PAIR, 1);
}
