/* The linear layer. */
#include "layers/linear.h"

#include "autodiff/ops/network/linear.h"
#include "layers/tree/init.h"
#include "layers/tree/tree.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "runtime/options.h"

DEFINE_OPTIONS(linear, NEAP_LINEAR_OPTIONS)

/* The second product adds straight to y, unless somebody wants to see it by itself. */
static neap_tensor adapt(const struct adapter *adapter, neap_tensor x, neap_tensor y) {
    neap_layer *up = adapter->up;
    if (adapter->dropout > 0 && neap_is_training(up->ctx))
        x = neap_apply_dropout(x, adapter->dropout, neap_call_key(up->ctx));
    neap_tensor low = neap_call(adapter->down, x);
    low = adapter->scale == 1 ? low : neap_mul_scalar(low, adapter->scale);
    if (up->hook || up->wrapper.forward || tree_of(up->ctx)->is_summarising)
        return neap_add(y, neap_call(up, low));
    return apply_linear_onto(y, low, linear_of(up)->weight);
}

static void forward(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    const struct linear *linear = layer->data;
    outputs[0] = linear->is_transposed
                     ? apply_transposed_linear(inputs[0], linear->weight, linear->bias)
                     : neap_apply_linear(inputs[0], linear->weight, linear->bias);
    if (linear->adapter.up)
        outputs[0] = adapt(&linear->adapter, inputs[0], outputs[0]);
}

static const struct layer_type linear_type = {
    .name = "linear", .data_bytes = sizeof(struct linear), .forward = forward};

struct linear *linear_of(const neap_layer *layer) {
    return layer && layer->type == &linear_type ? layer->data : NULL;
}

/* Initialisers take the fan-in from the second axis, which for a transposed weight is `out`. */
static neap_init transposed_init(neap_init init, double in, double out) {
    if (init.kind == NEAP_INIT_HE_UNIFORM || init.kind == NEAP_INIT_HE_NORMAL)
        init.scale *= sqrt(out / in);
    return init_or(init, NEAP_UNIFORM(1 / sqrt(in)));
}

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
    *linear = (struct linear){.in = in, .out = out, .is_transposed = options.transposed};
    if (options.transposed)
        linear->weight =
            neap_parameter(layer, "weight", NEAP_SHAPE(in, out),
                           transposed_init(options.weight_init, (double)in, (double)out));
    else
        linear->weight = neap_parameter(layer, "weight", NEAP_SHAPE(out, in), options.weight_init);
    if (options.bias)
        linear->bias =
            neap_parameter(layer, "bias", NEAP_SHAPE(out),
                           init_or(options.bias_init, NEAP_UNIFORM(1 / sqrt((double)in))));
    return layer_finish(layer);
}
