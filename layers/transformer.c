/* A transformer's two branches, the MLP and self-attention, each a sequence of simpler layers. */
#include "layers/sequential.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "tensor/options.h"

#include <inttypes.h>

DEFINE_OPTIONS(mlp, NEAP_MLP_OPTIONS)
DEFINE_OPTIONS(attention, NEAP_ATTENTION_OPTIONS)

static neap_layer *begin_branch(neap_layer *parent, const char *name, const struct layer_type *type,
                                int64_t width, neap_norm_kind norm, bool bias) {
    layer_check_size(parent, name, "the width", width);
    if ((unsigned)norm > NEAP_NORM_NONE)
        return layer_refuse(parent, name, "norm is %d, which is not a neap_norm_kind", (int)norm);
    neap_layer *layer = layer_new(parent, name, type);
    if (norm == NEAP_NORM_LAYER)
        neap_layer_norm(layer, "norm", width, .bias = bias);
    else if (norm == NEAP_NORM_RMS)
        neap_rms_norm(layer, "norm", width);
    return layer;
}

static neap_layer *end_branch(neap_layer *layer, double dropout) {
    if (dropout != 0)
        neap_dropout(layer, "dropout", dropout);
    if (layer)
        layer->is_builtin_part = true;
    return layer_finish(layer);
}

static const struct layer_type mlp_type = {"mlp", 0, sequential_forward, sequential_signature};

neap_layer *neap_mlp_with(neap_layer *parent, const char *name, int64_t width, int64_t hidden,
                          const neap_mlp_options *given) {
    neap_mlp_options options;
    read_mlp_options(neap_layer_context(parent), given, &options);
    const neap_linear_options *linear =
        NEAP_OPTIONS_(neap_linear_options, .weight_init = options.weight_init,
                      .bias_init = options.bias_init, .bias = options.bias);
    layer_check_size(parent, name, "the hidden width", hidden);

    neap_layer *layer = begin_branch(parent, name, &mlp_type, width, options.norm, options.bias);
    neap_linear_with(layer, "up", width, hidden, linear);
    neap_activation(layer, "activation", options.activation ? options.activation : neap_gelu_tanh);
    neap_linear_with(layer, "down", hidden, width, linear);
    return end_branch(layer, options.dropout);
}

struct heads_layer {
    int64_t heads;
    bool causal;
};

/* From queries, keys and values side by side, [batch, steps, 3 width], to [batch, steps, width]. */
static void attend(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    const struct heads_layer *self = layer->data;
    neap_shape shape = neap_shape_of(inputs[0]);
    int64_t batch = shape.dims[0], steps = shape.dims[1], width = shape.dims[2] / 3;
    neap_shape by_head = NEAP_SHAPE(batch, steps, 3 * self->heads, width / self->heads);
    neap_tensor parts[3];
    neap_split(neap_transpose(neap_reshape(inputs[0], by_head), 1, 2), 1, NULL, 3, parts);
    neap_tensor mixed = neap_apply_attention(parts[0], parts[1], parts[2], .causal = self->causal,
                                             .key_mask = inputs[1]);
    outputs[0] = neap_reshape(neap_transpose(mixed, 1, 2), NEAP_SHAPE(batch, steps, width));
}

static const struct layer_type heads_type = {"heads", sizeof(struct heads_layer), attend, NULL};

static void attention_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                              neap_tensor *outputs) {
    neap_shape shape = neap_shape_of(inputs[0]);
    if (shape.rank == 3)
        sequential_forward(layer, inputs, count, outputs);
    else
        fail(layer->ctx, NEAP_ERROR_SHAPE, "attention wants [batch, steps, width], got %s",
             SHAPE_TEXT(shape));
}

static const struct layer_type attention_type = {"attention", 0, attention_forward,
                                                 sequential_signature};

neap_layer *neap_attention_with(neap_layer *parent, const char *name, int64_t width, int64_t heads,
                                const neap_attention_options *given) {
    neap_attention_options options;
    read_attention_options(neap_layer_context(parent), given, &options);
    const neap_linear_options *linear =
        NEAP_OPTIONS_(neap_linear_options, .weight_init = options.weight_init,
                      .bias_init = options.bias_init, .bias = options.bias);
    if (heads < 1 || width % heads != 0)
        return layer_refuse(parent, name,
                            "a width of %" PRId64 " does not divide into %" PRId64 " heads", width,
                            heads);

    neap_layer *layer =
        begin_branch(parent, name, &attention_type, width, options.norm, options.bias);
    neap_linear_with(layer, "qkv", width, width < INT64_MAX / 3 ? 3 * width : INT64_MAX, linear);
    neap_layer *mixer = layer_new(layer, "heads", &heads_type);
    if (mixer) {
        mixer->signature.side_inputs = 1;
        mixer->signature.independent = NEAP_INDEPENDENT_EXAMPLES;
        *(struct heads_layer *)mixer->data = (struct heads_layer){heads, options.causal};
    }
    neap_linear_with(layer, "out", width, width, linear);
    return end_branch(layer, options.dropout);
}
