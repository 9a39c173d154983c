/* The linear layer. */
#include "layers/linear.h"

#include "autodiff/ops/network/linear.h"
#include "layers/tree/init.h"
#include "layers/tree/tree.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "runtime/options.h"

DEFINE_OPTIONS(linear, NEAP_LINEAR_OPTIONS)

static neap_tensor low_rank(const struct adapter *adapter, neap_tensor x) {
    if (adapter->dropout > 0 && neap_is_training(x.ctx))
        x = neap_apply_dropout(x, adapter->dropout, neap_call_key(x.ctx));
    neap_tensor low = neap_call(adapter->down, x);
    return adapter->scale == 1 ? low : neap_mul_scalar(low, adapter->scale);
}

/* Only what watches an adapter needs its output by itself. */
static bool is_watched(const neap_layer *up) {
    return up->hook || up->wrapper.forward || tree_of(up->ctx)->is_summarising;
}

static void forward(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    const struct linear *linear = layer->data;
    neap_layer *up = linear->adapter.up;
    neap_tensor x = inputs[0];
    if (up && !is_watched(up)) {
        outputs[0] = apply_adapted_linear(x, linear->weight, linear->bias, linear->is_transposed,
                                          low_rank(&linear->adapter, x), linear_of(up)->weight);
        return;
    }
    outputs[0] = linear->is_transposed ? apply_transposed_linear(x, linear->weight, linear->bias)
                                       : neap_apply_linear(x, linear->weight, linear->bias);
    if (up)
        outputs[0] = neap_add(outputs[0], neap_call(up, low_rank(&linear->adapter, x)));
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
