/* Stateless calls of layers and metrics, against the ordinary calls of a twin. */
#include "tests/support/support.h"

enum { WIDTH = 4, MOST = 32 };

struct weights {
    neap_tensor parameters[MOST], state[MOST];
    int parameter_count, state_count;
};

#define GIVEN(weights)                                                                \
    .parameters = (weights).parameters, .parameter_count = (weights).parameter_count, \
    .state = (weights).state, .state_count = (weights).state_count

static struct weights own_weights(const neap_layer *layer) {
    struct weights own = {0};
    own.parameter_count = neap_list_parameters(layer, own.parameters, MOST);
    own.state_count = neap_list_state(layer, own.state, MOST);
    return own;
}

/* Its stack replays during backward, long after the call, and has state inside. */
static neap_layer *build_net(neap_ctx *ctx, const char *name) {
    neap_layer *net = neap_sequential(neap_root(ctx), name);
    neap_linear(net, "in", WIDTH, WIDTH);
    neap_layer *block = neap_coupling(neap_reversible(net, "body"), NULL);
    neap_linear(block, "f", WIDTH, WIDTH);
    neap_batch_norm(block, "g", WIDTH);
    return net;
}

static struct values joined(const neap_tensor *tensors, int count, neap_tensor (*of)(neap_tensor)) {
    struct values all = new_values(0);
    for (int i = 0; i < count; i++)
        all = join_values(all, values_of(of(tensors[i])));
    return all;
}

static neap_tensor batch(neap_ctx *ctx) {
    return noise(ctx, NEAP_F32, NEAP_SHAPE(5, WIDTH), 1);
}

static void backward(neap_tensor y) {
    neap_backward_from(y, noise(y.ctx, NEAP_F32, neap_shape_of(y), 2));
}

/* Calls `net` with `given`, which hold the twin's values, and then the twin itself. */
static void expect_like_twin(neap_layer *net, neap_layer *twin, struct weights given,
                             bool have_gradients) {
    neap_ctx *ctx = neap_layer_context(net);
    struct values before = weights_of(net),
                  state = joined(given.state, given.state_count, neap_copy);
    neap_tensor x = neap_variable(batch(ctx)), twins_x = neap_variable(x), new_state[MOST];
    neap_tensor y = neap_call_stateless(net, x, GIVEN(given), .new_state = new_state);
    backward(y);
    EXPECT_SAME_BITS(weights_of(net), before);
    EXPECT_SAME_BITS(joined(given.state, given.state_count, neap_copy), state);
    struct values gradients =
        joined(given.parameters, have_gradients * given.parameter_count, neap_grad);
    if (net != twin)
        cr_expect_eq(largest_magnitude(gradients_of(net)), 0);

    neap_zero_grads(twin);
    neap_tensor expected = neap_call(twin, twins_x);
    backward(expected);
    EXPECT_SAME_BITS(values_of(y), values_of(expected));
    EXPECT_SAME_BITS(values_of(neap_grad(x)), values_of(neap_grad(twins_x)));
    struct values updated = joined(own_weights(twin).state, given.state_count, neap_copy);
    EXPECT_SAME_BITS(joined(new_state, given.state_count, neap_copy), updated);
    cr_expect_not(same_bits(updated, state));
    if (have_gradients)
        EXPECT_SAME_BITS(gradients, gradients_of(twin));
    neap_zero_grads(twin);
}

static struct weights mapped(struct weights weights, neap_tensor (*function)(neap_tensor)) {
    for (int i = 0; i < weights.parameter_count; i++)
        weights.parameters[i] = function(weights.parameters[i]);
    return weights;
}

static neap_tensor strided_constant(neap_tensor x) {
    neap_tensor doubled = neap_repeat_interleave(neap_detach(x), -1, 2);
    return neap_slice_step(doubled, -1, 1, NEAP_TO_END, 2);
}

TEST(stateless, equals_the_ordinary_call_with_plain_tensors_variables_and_live_parameters) {
    neap_layer *net = build_net(ctx, "net"), *twin = build_net(ctx, "twin");
    expect_like_twin(net, twin, mapped(own_weights(twin), strided_constant), false);
    expect_like_twin(net, twin, mapped(own_weights(twin), neap_variable), true);
    expect_like_twin(net, twin, own_weights(twin), true);
    expect_like_twin(twin, twin, own_weights(twin), true);
    neap_freeze(net);
    expect_like_twin(net, twin, own_weights(twin), true);
}

TEST(stateless, takes_the_layers_own_weights_in_each_others_places) {
    neap_layer *norm = neap_layer_norm(neap_root(ctx), "norm", 2, .eps = 0);
    neap_tensor scale = neap_weight(norm, "weight"), shift = neap_weight(norm, "bias");
    neap_assign(shift, VECTOR(ctx, NEAP_F32, 2, 3));
    neap_tensor x = VECTOR(ctx, NEAP_F32, -1, 1), swapped[] = {shift, scale};
    neap_tensor y = neap_call_stateless(norm, x, .parameters = swapped, .parameter_count = 2);
    EXPECT_VALUES(y, -1, 4);
    neap_backward(neap_sum(y));
    EXPECT_VALUES(neap_grad(shift), -1, 1);
    EXPECT_VALUES(neap_grad(scale), 1, 1);
    neap_tensor only_shift[] = {NEAP_NONE, x};
    EXPECT_VALUES(neap_call_stateless(norm, x, .parameters = only_shift, .parameter_count = 2), -2,
                  2);
}

/* Calls its child with twice the parameters that the child has just now. */
static void doubling(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                     void *user) {
    neap_layer *child = neap_child_at(self, 0);
    struct weights doubled = own_weights(child);
    for (int i = 0; i < doubled.parameter_count; i++)
        doubled.parameters[i] = neap_mul_scalar(doubled.parameters[i], 2);
    neap_tensor new_state[MOST];
    outputs[0] = neap_call_stateless(child, inputs[0], GIVEN(doubled), .new_state = new_state);
    /* A replay must find the same new state, and not count it again. */
    outputs[0] = neap_add(outputs[0], neap_sum(neap_mul_scalar(new_state[1], 0)));
    for (int i = 0; i < doubled.state_count; i++)
        neap_update_state(doubled.state[i], new_state[i]);
}

static neap_layer *build_doubling(neap_layer *parent, const char *name) {
    neap_layer *outer = neap_callback(parent, name, doubling);
    neap_layer *inner = neap_sequential(outer, "inner");
    neap_linear(inner, "linear", WIDTH, WIDTH);
    neap_batch_norm(inner, "norm", WIDTH);
    return outer;
}

static neap_tensor call_with_given(const neap_tensor *inputs, void *layer) {
    return neap_call_stateless(layer, inputs[0], .parameters = inputs + 1, .parameter_count = 4);
}

TEST(stateless, nests_and_passes_finite_differences) {
    neap_layer *net = build_doubling(neap_root(ctx), "net");
    neap_layer *twin = neap_mark_block(build_doubling(neap_root(ctx), "twin"));
    expect_like_twin(net, twin, own_weights(twin), true);

    neap_ctx *exact = OPEN_ON("reference", .dtype = NEAP_F64);
    neap_tensor inputs[5] = {noise(exact, NEAP_F64, NEAP_SHAPE(5, WIDTH), 1)};
    neap_layer *layer = neap_mark_block(build_doubling(neap_root(exact), "net"));
    neap_list_parameters(layer, inputs + 1, 4);
    cr_expect_eq(neap_check_gradients(exact, call_with_given, inputs, 5, .user = layer),
                 NEAP_CHECK_PASSED);
    close_context(exact);
}

static void failing(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    neap_fail(neap_layer_context(self), "gave up");
}

TEST(stateless, an_error_leaves_the_layer_whole) {
    neap_layer *net = build_net(ctx, "net"), *twin = build_net(ctx, "twin");
    neap_callback(net, "last", failing);
    struct values before = weights_of(net);
    struct weights given = own_weights(twin);
    neap_tensor x = batch(ctx), new_state[MOST];
    EXPECT_REFUSED(neap_call_stateless(net, x, GIVEN(given), .new_state = new_state), USER,
                   "net/last: gave up");
    cr_expect_not(neap_is_live(new_state[0]));
    EXPECT_REFUSED(neap_call_stateless(net, x, .parameters = given.parameters), SHAPE,
                   "array of 6 for the layer's parameters");
    given.parameters[2] = x;
    EXPECT_REFUSED(neap_call_stateless(net, x, GIVEN(given)), SHAPE,
                   "f32 [4, 4] for 'body.0.f.weight', got f32 [5, 4]");
    EXPECT_SAME_BITS(weights_of(net), before);
    backward(neap_call(neap_child(net, "body"), x));
    cr_expect_gt(largest_magnitude(gradients_of(net)), 0);
}

TEST(metrics, a_mean_weighs_its_batches_and_leaves_out_what_is_masked) {
    neap_layer *mean = neap_mean_metric(neap_root(ctx), "mean");
    cr_expect_eq(neap_metric_value(mean), 0);
    EXPECT_VALUES(neap_call(mean, VECTOR(ctx, NEAP_F32, 1, 2, 6)), 3);
    neap_tensor masked[] = {VECTOR(ctx, NEAP_F32, NAN, 7), VECTOR(ctx, NEAP_BOOL, 0, 1)}, value;
    neap_call_many(mean, masked, 2, &value, 1);
    cr_expect_eq(neap_metric_value(mean), 4);
    neap_reset_metric(mean);
    EXPECT_VALUES(neap_call(mean, VECTOR(ctx, NEAP_I32, 5)), 5);
    EXPECT_REFUSED(neap_reset_metric(neap_dropout(neap_root(ctx), "other", 0)), ARGUMENT,
                   "other: this is a dropout, not a metric");
}

TEST(metrics, a_stateless_accuracy_equals_the_running_one) {
    neap_layer *accuracy = neap_accuracy_metric(neap_root(ctx), "accuracy");
    neap_tensor scores = TENSOR(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 0, 1, 1, 0, 0, 1), value, state[2];
    neap_tensor batches[][2] = {{scores, VECTOR(ctx, NEAP_I64, 1, 1, -100)},
                                {scores, VECTOR(ctx, NEAP_U8, 1, 0, 1)}};
    const double expected[] = {1.0 / 2, 4.0 / 5};
    neap_list_state(accuracy, state, 2);
    for (int i = 0; i < 2; i++) {
        neap_call_many_stateless(accuracy, batches[i], 2, &value, 1, .state = state,
                                 .new_state = state, .state_count = 2);
        EXPECT_VALUES(value, expected[i]);
        EXPECT_SAME_BITS(weights_of(accuracy), LIST(0, 0));
    }
    for (int i = 0; i < 2; i++)
        neap_call_many(accuracy, batches[i], 2, &value, 1);
    EXPECT_SAME_BITS(weights_of(accuracy), joined(state, 2, neap_copy));
    batches[0][1] = VECTOR(ctx, NEAP_I64, 1);
    EXPECT_REFUSED(neap_call_many(accuracy, batches[0], 2, &value, 1), SHAPE,
                   "targets of shape [3]");
}
