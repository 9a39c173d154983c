/* The sequential container. */
#include "layers/sequential.h"

struct signature sequential_signature(const neap_layer *layer) {
    struct signature whole = {.inputs = 1, .outputs = 1, .independent = NEAP_INDEPENDENT_ROWS};
    for (int i = 0; i < layer->child_count; i++) {
        struct signature child = layer_signature(layer->children[i]);
        int sides = layer_sides_wanted(layer->children[i], child);
        whole.inputs = i == 0 ? child.inputs : whole.inputs;
        whole.outputs = child.outputs;
        whole.side_inputs = sides > whole.side_inputs ? sides : whole.side_inputs;
        if (child.independent < whole.independent)
            whole.independent = child.independent;
    }
    return whole;
}

void sequential_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                        neap_tensor *outputs) {
    int width = layer->child_count > 0 ? layer_signature(layer->children[0]).inputs : 1;
    const neap_tensor *sides = inputs + width;
    int side_count = count - width;
    memcpy(outputs, inputs, (size_t)width * sizeof *outputs);

    for (int i = 0; i < layer->child_count && is_healthy(layer->ctx); i++) {
        neap_layer *child = layer->children[i];
        struct signature signature = layer_signature(child);
        if (signature.inputs != width) {
            fail_at(layer->ctx, child->path, NEAP_ERROR_SHAPE,
                    "%s takes %d inputs, but the layer before it gives %d", child->type->name,
                    signature.inputs, width);
            return;
        }
        neap_tensor before[NEAP_MAX_PORTS];
        memcpy(before, outputs, (size_t)width * sizeof *outputs);
        layer_call_child(child, before, width, sides, side_count, outputs);
        /* At once, or a long sequence would hold every activation even without gradients. */
        for (int j = 0; i > 0 && j < width; j++)
            if (neap_is_live(before[j]))
                neap_drop(before[j]);
        width = signature.outputs;
    }
}

static const struct layer_type sequential_type = {
    .name = "sequential", .forward = sequential_forward, .derive_signature = sequential_signature};

neap_layer *neap_sequential(neap_layer *parent, const char *name) {
    return layer_new(parent, name, &sequential_type);
}
