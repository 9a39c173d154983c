/* The linear layer. */
#include "layers/init.h"
#include "layers/layer.h"
#include "neap/nn.h"
#include "tensor/options.h"

DEFINE_OPTIONS(linear, NEAP_LINEAR_OPTIONS)

struct linear {
    neap_tensor weight, bias;
};

static void forward(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    const struct linear *linear = layer->data;
    outputs[0] = neap_apply_linear(inputs[0], linear->weight, linear->bias);
}

static const struct layer_type linear_type = {"linear", sizeof(struct linear), forward, NULL};

neap_layer *neap_linear_with(neap_layer *parent, const char *name, int64_t in, int64_t out,
                             const neap_linear_options *given) {
    neap_linear_options options;
    read_linear_options(neap_layer_context(parent), given, &options);
    layer_check_size(parent, name, "the input width", in);
    layer_check_size(parent, name, "the output width", out);
    neap_layer *layer = layer_new(parent, name, &linear_type);
    if (!layer)
        return NULL;
    layer->signature.independent = NEAP_INDEPENDENT_ROWS;

    struct linear *linear = layer->data;
    linear->weight = neap_parameter(layer, "weight", NEAP_SHAPE(out, in), options.weight_init);
    if (options.bias)
        linear->bias =
            neap_parameter(layer, "bias", NEAP_SHAPE(out),
                           init_or(options.bias_init, NEAP_UNIFORM(1 / sqrt((double)in))));
    return layer_finish(layer);
}
