/* Builds and plans the layers that only move elements. */
#include "reversible/layers/rearrange.h"

neap_independence independence_along(int axis) {
    if (axis == -1)
        return NEAP_INDEPENDENT_ROWS;
    return axis > 0 ? NEAP_INDEPENDENT_EXAMPLES : NEAP_INDEPENDENT_NOTHING;
}

void list_rearranging_layer(struct block_list *list, neap_layer *layer,
                            const struct placement *caller) {
    block_list_add_rearrangement(list, layer, layer->type->forward, layer->type->inverse,
                                 layer->signature.inputs, layer->signature.outputs);
}

neap_layer *rearranging_new(neap_layer *parent, const char *name,
                            const struct reversible_type *type, int inputs, int outputs,
                            neap_independence independent) {
    struct signature signature = {.inputs = inputs, .outputs = outputs, .independent = independent};
    layer_check_ports(parent, name, signature, 1);
    neap_layer *layer = layer_new(parent, name, &type->base);
    if (layer) {
        layer->signature = signature;
        layer->is_builtin_part = true;
    }
    return layer;
}
