/* The dropout layer. */
#include "layers/tree/layer.h"
#include "neap/nn.h"

static void forward(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    const double *rate = layer->data;
    bool is_active = *rate > 0 && neap_is_training(layer->ctx);
    outputs[0] =
        is_active ? neap_apply_dropout(inputs[0], *rate, neap_call_key(layer->ctx)) : inputs[0];
}

static const struct layer_type dropout_type = {
    .name = "dropout", .data_bytes = sizeof(double), .forward = forward};

neap_layer *neap_dropout(neap_layer *parent, const char *name, double rate) {
    if (!(rate >= 0 && rate <= 1))
        return layer_refuse(parent, name, "the dropout rate must be from 0 to 1, got %g", rate);
    neap_layer *layer = layer_new(parent, name, &dropout_type);
    if (layer) {
        layer->signature.independent = NEAP_INDEPENDENT_ROWS;
        *(double *)layer->data = rate;
    }
    return layer;
}
