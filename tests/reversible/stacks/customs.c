/* The shear, the twist and the wrapper. */
#include "tests/reversible/stacks/customs.h"

enum { A, B };

/* The branch's inputs: b, and then the side inputs. Returns how many there are. */
static int branch_inputs(const struct shear *shear, const neap_tensor *from, neap_tensor *to) {
    to[0] = from[B];
    for (int i = 0; i < shear->side_inputs; i++)
        to[1 + i] = from[shear->streams + i];
    return 1 + shear->side_inputs;
}

static void pass_on(int streams, const neap_tensor *from, neap_tensor *to) {
    for (int i = 0; i < streams; i++)
        to[i] = from[i];
}

static void shear_forward(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                          void *user) {
    const struct shear *shear = user;
    neap_tensor f[NEAP_MAX_PORTS];
    neap_call_many(neap_child_at(self, 0), f, branch_inputs(shear, inputs, f), f,
                   1 + shear->side_outputs);
    pass_on(shear->streams, inputs, outputs);
    outputs[A] = neap_add(inputs[A], f[0]);
    pass_on(shear->side_outputs, f + 1, outputs + shear->streams);
}

static void shear_inverse(neap_layer *self, const neap_tensor *outputs, neap_tensor *inputs,
                          void *user) {
    const struct shear *shear = user;
    neap_tensor f[NEAP_MAX_PORTS];
    neap_call_many(neap_child_at(self, 0), f, branch_inputs(shear, outputs, f), f, 1);
    pass_on(shear->streams, outputs, inputs);
    inputs[A] = (shear->mistake == INVERSE_ADDS ? neap_add : neap_sub)(outputs[A], f[0]);
    if (shear->mistake == INVERSE_IN_FLOATS)
        inputs[A] = neap_mul_scalar(
            neap_sub(neap_mul_scalar(outputs[A], 3), neap_mul_scalar(f[0], 3)), 1.0 / 3);
    if (shear->mistake == INVERSE_RESHAPES)
        inputs[A] = neap_reshape(inputs[A], NEAP_SHAPE(-1));
}

static void shear_one_pass(neap_layer *self, const neap_tensor *outputs,
                           const neap_tensor *output_gradients, neap_tensor *inputs,
                           neap_tensor *input_gradients, void *user) {
    const struct shear *shear = user;
    neap_tensor sources[NEAP_MAX_PORTS], found[NEAP_MAX_PORTS], f[2];
    neap_tensor seeds[2] = {output_gradients[A]};
    pass_on(shear->side_outputs, output_gradients + shear->streams, seeds + 1);
    if (shear->mistake == ONE_PASS_GRADIENT_IS_OFF)
        seeds[0] = neap_mul_scalar(seeds[0], 1.01);
    neap_call_and_backward(neap_child_at(self, 0), sources, found,
                           branch_inputs(shear, outputs, sources), f, seeds,
                           1 + shear->side_outputs);
    pass_on(shear->streams, outputs, inputs);
    inputs[A] = (shear->mistake == ONE_PASS_INVERSE_ADDS ? neap_add : neap_sub)(outputs[A], f[0]);
    pass_on(shear->streams, output_gradients, input_gradients);
    input_gradients[B] = neap_add(output_gradients[B], found[0]);
    pass_on(shear->side_inputs, found + 1, input_gradients + shear->streams);
}

neap_layer *shear_layer(neap_layer *parent, const char *name, struct shear shear) {
    struct shear *kept = scratch(sizeof shear);
    *kept = shear;
    return neap_reversible_callback(
        parent, name, shear_forward, shear_inverse, .user = kept, .inputs = shear.streams,
        .outputs = shear.streams, .side_inputs = shear.side_inputs,
        .side_outputs = shear.side_outputs, .tolerance = shear.tolerance,
        .one_pass = shear.has_one_pass ? shear_one_pass : NULL);
}

static neap_tensor gained(neap_layer *self, neap_tensor x) {
    return neap_mul(neap_weight(self, "gain"), neap_call(neap_child_at(self, 0), x));
}

static void twist_forward(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                          void *streams) {
    pass_on(*(const int *)streams, inputs, outputs);
    outputs[B] = neap_sub(inputs[A], neap_call(neap_child_at(self, 0), inputs[B]));
    outputs[A] = neap_add(neap_neg(inputs[B]), gained(self, outputs[B]));
}

static void twist_inverse(neap_layer *self, const neap_tensor *outputs, neap_tensor *inputs,
                          void *streams) {
    pass_on(*(const int *)streams, outputs, inputs);
    inputs[B] = neap_sub(gained(self, outputs[B]), outputs[A]);
    inputs[A] = neap_add(outputs[B], neap_call(neap_child_at(self, 0), inputs[B]));
}

neap_layer *twist_layer(neap_layer *parent, const char *name, int streams) {
    int *kept = scratch(sizeof streams);
    *kept = streams;
    neap_layer *layer =
        neap_reversible_callback(parent, name, twist_forward, twist_inverse, .user = kept,
                                 .inputs = streams, .outputs = streams);
    neap_parameter(layer, "gain", NEAP_SHAPE(1), NEAP_CONSTANT(0.75));
    return layer;
}

static void wrapper_forward(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                            void *user) {
    neap_call_many(neap_child_at(self, 0), inputs, 2, outputs, 2);
    neap_call_many(neap_child_at(self, 0), outputs, 2, outputs, 2);
}

static void wrapper_inverse(neap_layer *self, const neap_tensor *outputs, neap_tensor *inputs,
                            void *user) {
    neap_invert(neap_child_at(self, 0), outputs, 2, inputs, 2);
    neap_invert(neap_child_at(self, 0), inputs, 2, inputs, 2);
}

neap_layer *wrapper_layer(neap_layer *parent, const char *name) {
    return neap_reversible_callback(parent, name, wrapper_forward, wrapper_inverse);
}
