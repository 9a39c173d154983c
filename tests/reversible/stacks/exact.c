/* Exact products of streams, for any factor, and what they keep. */
#include "tests/reversible/stacks/results.h"

static void multiply(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *least) {
    out[0] = neap_exact_mul(in[0], in[1], *(const double *)least);
}

static void divide(neap_layer *self, const neap_tensor *out, neap_tensor *in, void *least) {
    in[0] = neap_exact_div(out[0], out[1], *(const double *)least);
}

/* Two products, so that the second sees a stream whose low bits are in use. */
static neap_layer *build_products(neap_ctx *ctx, const double *least) {
    neap_layer *series = neap_series(neap_root(ctx), NULL);
    for (int i = 0; i < 2; i++)
        neap_reversible_callback(series, i ? "again" : "product", multiply, divide, .inputs = 1,
                                 .outputs = 1, .side_inputs = 1, .user = (void *)least);
    return series;
}

TEST(exact, products_are_accurate_and_undone_for_factors_of_any_size_and_sign) {
    static const double leasts[] = {0x1p-24, 1e-4, 0.07, 0.25, 0.3, 0.5, 0.7, 0.9, 0.999, 1, 3};
    uint64_t state = 1;
    for (int i = 0; i < LENGTH(leasts); i++) {
        int count = 1 + next_below(&state, heavy(9000, 300));
        struct values x = new_values(count), factors = new_values(count),
                      expected = new_values(count);
        for (int j = 0; j < count; j++) {
            double size = j % 3 ? pow(8 / leasts[i], next_below(&state, 1000) / 1e3) : 1;
            factors.at[j] = (float)(leasts[i] * size * (next_below(&state, 2) ? 1 : -1));
            x.at[j] = (float)ldexp(next_below(&state, 2001) - 1000, -5 - next_below(&state, 40));
            expected.at[j] = x.at[j] * factors.at[j] * factors.at[j];
        }
        neap_tensor inputs[] = {neap_variable(vector_of(ctx, NEAP_F32, x)),
                                vector_of(ctx, NEAP_F32, factors)},
                    y;
        neap_layer *series = build_products(ctx, &leasts[i]);
        neap_call_many(series, inputs, 2, &y, 1);
        expect_close(text("least %g", leasts[i]), values_of(y), expected, 1e-7, 0x1p-44);
        neap_expect_reversible(ctx, series, inputs, 2);
    }
}

TEST(exact, a_product_that_outgrows_the_range_widens_it) {
    neap_tensor x[] = {neap_variable(VECTOR(ctx, NEAP_F32, 1000, -3)),
                       VECTOR(ctx, NEAP_F32, 1000, 0.5)},
                y;
    neap_call_many(build_products(ctx, &(double){0.5}), x, 2, &y, 1);
    EXPECT_VALUES(y, 1e9, -0.75);
    neap_backward(neap_sum(y));
    EXPECT_VALUES(neap_grad(x[0]), 1e6, 0.25);
}

TEST(exact, a_factor_of_zero_or_past_the_bound_names_the_layer) {
    static const double bad[] = {0, 0.49, -0.49, NAN, INFINITY, 0x1p24};
    for (int i = 0; i < LENGTH(bad); i++) {
        neap_tensor x[] = {VECTOR(ctx, NEAP_F32, 1, 0), VECTOR(ctx, NEAP_F32, 1, bad[i])};
        EXPECT_REFUSED(neap_call_many(build_products(ctx, &(double){0.5}), x, 2, x, 1), NOT_FINITE,
                       "/product: ", "least factor of 0.5");
    }
    neap_tensor one = VECTOR(ctx, NEAP_F32, 1);
    EXPECT_REFUSED(neap_exact_mul(one, one, 0), ARGUMENT, "least factor");
    EXPECT_REFUSED(neap_exact_mul(one, VECTOR(ctx, NEAP_F32, 1, 2), 1), SHAPE, "[2] to [1]");
}

/* v = 0.9 v + f(x); x += v. */
static neap_layer *build_momentum(neap_ctx *ctx, int depth, int64_t width) {
    neap_layer *net = neap_series(neap_root(ctx), NULL);
    for (int i = 0; i < depth; i++) {
        neap_layer *f =
            neap_sequential(neap_scaled_residual(net, NULL, 0.9, .log_determinant = false), "f");
        neap_activation(f, NULL, neap_tanh);
        neap_linear(f, NULL, width, width, .weight_init = NEAP_NORMAL(1e-3), .bias = false);
        neap_swap(net, NULL);
        neap_sequential(neap_half_residual(net, NULL), NULL);
        neap_swap(net, NULL);
    }
    return net;
}

TEST(exact, a_deep_momentum_network_has_the_stored_bits_and_keeps_under_a_bit_a_layer) {
    enum { BATCH = 256, WIDTH = 32 };
    int depth = heavy(1000, 4);
    neap_layer *net = build_momentum(ctx, depth, WIDTH);
    neap_tensor x[2], y[2];
    for (int i = 0; i < 2; i++)
        x[i] = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(BATCH, WIDTH), (uint64_t)i));
    neap_scope scope = neap_scope_open(ctx);
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS);
    neap_call_many(net, x, 2, y, 2);
    int64_t ends = 2 * (sizeof(float) + sizeof(int64_t)) * BATCH * WIDTH;
    double bits = 8.0 * (double)(neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS) - before - ends);
    cr_expect_lt(bits / depth / (BATCH * WIDTH), heavy(1, 2)); /* devices pad more */
    ;
    neap_scope_close(scope);
    struct values reversed = results_of(net, x, 2, 2);
    neap_set_policy(net, NEAP_POLICY_STORE);
    EXPECT_SAME_BITS(reversed, results_of(net, x, 2, 2));
}
