/* The MLP, plain or gated. */
#include "layers/branch.h"
#include "layers/sequential.h"
#include "neap/arrange.h"
#include "neap/ops.h"
#include "runtime/options.h"

DEFINE_OPTIONS(mlp, NEAP_MLP_OPTIONS)

static const struct layer_type mlp_type = {
    .name = "mlp", .forward = sequential_forward, .derive_signature = sequential_signature};

struct gated_mlp {
    neap_layer *gate, *up;                /* the same layer, if they are fused */
    neap_activation_function *activation; /* NULL for SwiGLU, which is one op */
};

static void gated_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                          neap_tensor *outputs) {
    const struct gated_mlp *mlp = layer->data;
    neap_scope scope = neap_scope_open(layer->ctx);
    neap_tensor x = branch_call_before(mlp->gate, inputs[0]);
    neap_tensor halves[2] = {neap_call(mlp->gate, x)};
    if (mlp->gate == mlp->up)
        neap_split(halves[0], -1, NULL, 2, halves);
    else
        halves[1] = neap_call(mlp->up, x);
    neap_tensor gate = halves[0], up = halves[1];
    neap_tensor hidden =
        mlp->activation ? neap_mul(mlp->activation(gate), up) : neap_swiglu(gate, up);
    outputs[0] = branch_call_after(mlp->up, neap_scope_return(scope, hidden));
}

static const struct layer_type gated_type = {.name = "gated_mlp",
                                             .data_bytes = sizeof(struct gated_mlp),
                                             .forward = gated_forward,
                                             .derive_signature = sequential_signature};

neap_layer *neap_mlp_with(neap_layer *parent, const char *name, int64_t width, int64_t hidden,
                          const neap_mlp_options *given) {
    neap_mlp_options options;
    read_mlp_options(neap_layer_context(parent), given, &options);
    const neap_linear_options *linear = BRANCH_LINEAR_OPTIONS(options);
    layer_check_size(parent, name, "the hidden width", hidden);
    if (options.fused && (!options.gated || hidden > INT64_MAX / 2))
        return layer_refuse(parent, name, "fused needs gated, and a hidden width below 2^62");

    neap_layer *layer = branch_begin(parent, name, options.gated ? &gated_type : &mlp_type, width,
                                     options.norm, options.bias);
    neap_layer *gate = NULL;
    if (options.fused)
        gate = neap_linear_with(layer, CHILD_NAME(options, gate_up), width, 2 * hidden, linear);
    else if (options.gated)
        gate = neap_linear_with(layer, CHILD_NAME(options, gate), width, hidden, linear);
    neap_layer *up = options.fused
                         ? gate
                         : neap_linear_with(layer, CHILD_NAME(options, up), width, hidden, linear);
    if (gate)
        *(struct gated_mlp *)layer->data = (struct gated_mlp){gate, up, options.activation};
    else
        neap_activation(layer, "activation",
                        options.activation ? options.activation : neap_gelu_tanh);
    neap_linear_with(layer, CHILD_NAME(options, down), hidden, width, linear);
    return branch_end(layer, options.dropout);
}
