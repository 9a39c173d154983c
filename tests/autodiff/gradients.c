/* neap_gradients, and what is built on it. */
#include "tests/support/support.h"

#include <neap/criterion.h>

static neap_tensor variable_of(neap_ctx *ctx, neap_shape shape, uint64_t seed) {
    return neap_variable(noise(ctx, NEAP_F32, shape, seed));
}

TEST(gradients, are_returned_for_variables_and_results_and_change_no_variable) {
    neap_tensor w = neap_variable(VECTOR(ctx, NEAP_F32, 2, 3)),
                x = neap_variable(VECTOR(ctx, NEAP_F32, 5, 7));
    neap_backward(neap_sum(w));
    neap_tensor h = neap_mul(w, x), y = neap_square(h), unused = neap_exp(x), found[5];
    neap_tensor seed = VECTOR(ctx, NEAP_F32, 1, -1);
    neap_gradients(&y, 1, ((neap_tensor[]){x, h, unused, w, x}), 5, found,
                   .output_gradients = &seed);
    EXPECT_VALUES(found[0], 40, -126);
    EXPECT_VALUES(found[1], 20, -42);
    EXPECT_VALUES(found[2], 0, 0);
    EXPECT_VALUES(found[3], 100, -294);
    EXPECT_VALUES(found[4], 40, -126);
    EXPECT_VALUES(neap_grad(w), 1, 1);
    EXPECT_VALUES(neap_grad(x), 0, 0);
    EXPECT_REFUSED(neap_gradient(y, x), ARGUMENT, "freed by an earlier");
}

TEST(gradients, run_and_free_only_what_leads_to_an_input) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 3)), h = neap_square(x);
    EXPECT_VALUES(neap_gradient(neap_square(h), h), 18);
    neap_backward(h);
    EXPECT_VALUES(neap_grad(x), 6);
}

TEST(gradients, go_to_any_order) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F64, 0.5, 2)), y = neap_mul(x, neap_sin(x));
    for (int order = 1; order <= 5; order++) {
        y = neap_gradient(y, x, .record = true);
        double turn = order * acos(0);
        EXPECT_NEAR(y, 1e-9, 0.5 * sin(0.5 + turn) - order * cos(0.5 + turn),
                    2 * sin(2 + turn) - order * cos(2 + turn));
    }
    y = neap_gradient(neap_mul_scalar(x, 3), x, .record = true);
    EXPECT_VALUES(neap_gradient(y, x), 0, 0);
}

TEST(gradients, refuse_what_would_silently_be_zero) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 1, 2)), y = neap_square(x);
    neap_tensor constant = VECTOR(ctx, NEAP_F32, 1), slope = neap_gradient(y, x, .keep_tape = true);
    EXPECT_REFUSED(neap_backward(neap_sum(neap_mul(slope, x))), ARGUMENT, ".record");
    EXPECT_REFUSED(neap_gradient(slope, x), ARGUMENT, ".record");
    EXPECT_REFUSED(neap_gradient(y, constant), ARGUMENT, "input 0", "neap_variable");
    EXPECT_REFUSED(neap_gradient(y, x, .output_gradients = &constant), SHAPE, "[2]");
    EXPECT_REFUSED(neap_gradient(y, NEAP_NONE), HANDLE, "NEAP_NONE");
    EXPECT_VALUES(neap_gradient(y, x), 2, 4);
}

TEST(gradients, give_jacobians_and_products_with_them) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 2, 3)), v = VECTOR(ctx, NEAP_F32, 1, 10),
                product;
    neap_tensor y = neap_mul(neap_square(x), neap_flip(x, 0)); /* a a b, b b a */
    EXPECT_VALUES(neap_jacobian(y, x), 12, 4, 9, 12);
    EXPECT_VALUES(neap_jvp(y, &x, &v, 1), 52, 129);
    neap_hvp(y, &x, &v, 1, &product);
    EXPECT_VALUES(product, 106, 50);
    neap_tensor second = neap_jacobian(neap_jacobian(y, x, .record = true), x);
    EXPECT_SHAPE(second, 2, 2, 2);
    EXPECT_VALUES(second, 6, 4, 4, 0, 0, 6, 6, 4);
    EXPECT_VALUES(neap_gradient(neap_jvp(y, &x, &v, 1, .record = true), x), 106, 50);
}

static neap_layer *build_recurrent(neap_ctx *ctx) {
    neap_layer *net = neap_sequential(neap_root(ctx), NULL);
    neap_lstm(net, NULL, 2, 3, .bidirectional = true);
    neap_gru(net, NULL, 6, 2);
    return net;
}

TEST(gradients, keep_a_tape_whose_ops_overwrite_what_they_saved) {
    neap_tensor x = variable_of(ctx, NEAP_SHAPE(2, 3, 2), 1),
                head = variable_of(ctx, NEAP_SHAPE(4, 2), 2);
    neap_tensor loss = neap_linear_cross_entropy(
        neap_call(build_recurrent(ctx), x), head, NEAP_NONE,
        TENSOR(ctx, NEAP_I32, NEAP_SHAPE(2, 3), 0, 1, 2, 3, 1, 0), .chunk_rows = 2);
    neap_tensor first = neap_gradient(loss, x, .keep_tape = true);
    EXPECT_SAME_BITS(values_of(neap_gradient(loss, x, .keep_tape = true)), values_of(first));
    neap_backward(loss);
    EXPECT_CLOSE(first, neap_grad(x), 1e-5);
}

static neap_tensor penalty(const neap_tensor *in, void *net) {
    neap_tensor x = neap_variable(noise(in[0].ctx, NEAP_F64, neap_shape_of(in[0]), 7));
    neap_tensor y = neap_call(net, neap_mul(x, in[0]));
    return neap_add(neap_square(neap_gradient(y, x, .record = true)), y);
}

/* The second check of a function that takes a gradient is one of third derivatives. */
TEST(gradients, are_right_to_the_third_order_through_fused_layers) {
    neap_layer *net = build_recurrent(ctx);
    neap_attention(net, NULL, 2, 1, .causal = true);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(1, 3, 2), 1);
    neap_expect_second_gradients(ctx, penalty, &x, 1, .user = net, .model = net,
                                 .max_elements = heavy(8, 0));
}

/* One step of MAML, through a reversible stack with dropout. */
static neap_tensor loss_after_a_step(const neap_tensor *in, void *net) {
    enum { COUNT = 2 };
    neap_tensor weights[COUNT], gradients[COUNT];
    neap_list_parameters(net, weights, COUNT);
    for (int step = 0; step < 2; step++) {
        neap_tensor y =
            neap_call_stateless(net, in[0], .parameters = weights, .parameter_count = COUNT);
        y = neap_mean(neap_square(y));
        neap_gradients(&y, 1, weights, COUNT, gradients, .record = true);
        for (int i = 0; i < COUNT; i++)
            weights[i] = neap_sub(weights[i], neap_mul_scalar(gradients[i], 0.3));
    }
    return neap_call_stateless(net, in[0], .parameters = weights, .parameter_count = COUNT);
}

TEST(gradients, pass_through_stateless_calls_for_meta_learning) {
    neap_layer *net = neap_reversible(neap_root(ctx), NULL);
    neap_layer *f = neap_sequential(neap_half_residual(net, NULL), NULL);
    neap_linear(f, NULL, 2, 2);
    neap_dropout(f, NULL, 0.3);
    neap_activation(f, NULL, neap_tanh);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 1);
    neap_expect_gradients(ctx, loss_after_a_step, &x, 1, .user = net, .model = net);
    neap_expect_second_gradients(ctx, net, &x, 1);
}

static void force(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    neap_scope scope = neap_with_grad(in[0].ctx);
    neap_tensor x = neap_needs_grad(in[0]) ? in[0] : neap_variable(in[0]);
    neap_tensor energy = neap_tanh(neap_call(neap_child(self, "energy"), x));
    out[0] = neap_scope_return(scope, neap_gradient(energy, x, .record = true));
}

TEST(gradients, can_be_taken_inside_a_reversible_branch) {
    neap_layer *net = neap_reversible(neap_root(ctx), NULL);
    for (int i = 0; i < 2; i++) {
        neap_linear(neap_callback(neap_half_residual(net, NULL), NULL, force), "energy", 2, 3);
        neap_swap(net, NULL);
    }
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, 2), 1);
    neap_expect_second_gradients(ctx, net, &x, 1);
    neap_expect_reversible(ctx, net, &x, 1);
    neap_tensor trained = neap_call(net, x);
    neap_scope scope = neap_no_grad(ctx);
    EXPECT_SAME_BITS(values_of(neap_call(net, x)), values_of(trained));
    neap_scope_close(scope);
}
