/* Layers that run a user's function. */
#include "layers/tree/layer.h"
#include "runtime/options.h"

DEFINE_OPTIONS(callback, NEAP_CALLBACK_OPTIONS)

struct callback {
    neap_forward *forward;
    void *user;
};

static void run_callback(neap_layer *layer, const neap_tensor *inputs, int count,
                         neap_tensor *outputs) {
    const struct callback *callback = layer->data;
    callback->forward(layer, inputs, outputs, callback->user);
}

static const struct layer_type callback_type = {
    .name = "callback", .data_bytes = sizeof(struct callback), .forward = run_callback};

neap_layer *neap_callback_with(neap_layer *parent, const char *name, neap_forward *forward,
                               const neap_callback_options *given) {
    neap_callback_options options;
    read_callback_options(neap_layer_context(parent), given, &options);
    if (!forward)
        return layer_refuse(parent, name, "the forward function is NULL");
    struct signature signature = {options.inputs,       options.outputs,     options.side_inputs,
                                  options.side_outputs, options.independent, options.causal};
    layer_check_ports(parent, name, signature, 0);
    if ((unsigned)options.independent > NEAP_INDEPENDENT_ROWS)
        return layer_refuse(parent, name, "independent is %d, which is not a neap_independence",
                            (int)options.independent);
    if (options.causal && options.independent == NEAP_INDEPENDENT_NOTHING)
        return layer_refuse(parent, name, "causal needs .independent = NEAP_INDEPENDENT_EXAMPLES");
    neap_layer *layer = layer_new(parent, name, &callback_type);
    if (layer) {
        layer->signature = signature;
        *(struct callback *)layer->data = (struct callback){forward, options.user};
    }
    return layer;
}

static void run_activation(neap_layer *layer, const neap_tensor *inputs, int count,
                           neap_tensor *outputs) {
    neap_activation_function *const *function = layer->data;
    outputs[0] = (*function)(inputs[0]);
}

static const struct layer_type activation_type = {.name = "activation",
                                                  .data_bytes = sizeof(neap_activation_function *),
                                                  .forward = run_activation};

neap_layer *neap_activation(neap_layer *parent, const char *name,
                            neap_activation_function *function) {
    if (!function)
        return layer_refuse(parent, name, "the activation function is NULL");
    neap_layer *layer = layer_new(parent, name, &activation_type);
    if (layer) {
        layer->signature.independent = NEAP_INDEPENDENT_ROWS;
        *(neap_activation_function **)layer->data = function;
    }
    return layer;
}
