/* The residual container. */
#include "layers/sequential.h"
#include "neap/ops.h"

static struct signature residual_signature(const neap_layer *layer) {
    struct signature signature = sequential_signature(layer);
    signature.inputs = signature.outputs = 1;
    return signature;
}

static void residual_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                             neap_tensor *outputs) {
    struct signature branch = sequential_signature(layer);
    if (branch.inputs != 1 || branch.outputs != 1) {
        fail(layer->ctx, NEAP_ERROR_SHAPE,
             "a residual's children must take one input and give one output, not %d and %d",
             branch.inputs, branch.outputs);
        return;
    }
    sequential_forward(layer, inputs, count, outputs);
    neap_shape shape = neap_shape_of(inputs[0]), given = neap_shape_of(outputs[0]);
    if (!shape_equal(shape, given))
        fail(layer->ctx, NEAP_ERROR_SHAPE,
             "a residual's children must keep the shape %s, but returned %s", SHAPE_TEXT(shape),
             SHAPE_TEXT(given));
    outputs[0] = neap_add(inputs[0], outputs[0]);
}

static const struct layer_type residual_type = {
    .name = "residual", .forward = residual_forward, .derive_signature = residual_signature};

neap_layer *neap_residual(neap_layer *parent, const char *name) {
    return layer_new(parent, name, &residual_type);
}
