/* The start and the end of a transformer's branch. */
#include "layers/branch.h"
#include "layers/norm.h"

neap_layer *branch_begin(neap_layer *parent, const char *name, const struct layer_type *type,
                         int64_t width, neap_norm_kind norm, bool bias) {
    layer_check_size(parent, name, "the width", width);
    if ((unsigned)norm > NEAP_NORM_NONE)
        return layer_refuse(parent, name, "norm is %d, which is not a neap_norm_kind", (int)norm);
    neap_layer *layer = layer_new(parent, name, type);
    if (norm == NEAP_NORM_LAYER)
        norm_for_products(neap_layer_norm(layer, "norm", width, .bias = bias));
    else if (norm == NEAP_NORM_RMS)
        norm_for_products(neap_rms_norm(layer, "norm", width));
    return layer;
}

neap_layer *branch_end(neap_layer *layer, double dropout) {
    if (dropout != 0)
        neap_dropout(layer, "dropout", dropout);
    if (layer)
        layer->is_builtin_part = true;
    return layer_finish(layer);
}

neap_tensor branch_call_before(const neap_layer *child, neap_tensor x) {
    for (neap_layer **before = child->parent->children; *before != child; before++)
        x = neap_call(*before, x);
    return x;
}

neap_tensor branch_call_after(const neap_layer *child, neap_tensor x) {
    const neap_layer *branch = child->parent;
    bool is_after = false;
    for (int i = 0; i < branch->child_count && is_healthy(branch->ctx); i++) {
        if (is_after) {
            neap_tensor y = neap_call(branch->children[i], x);
            neap_drop(x);
            x = y;
        }
        is_after |= branch->children[i] == child;
    }
    return x;
}
