/* An f32 stack against the same couplings in f64, whose streams are plain doubles. */
#include "tests/reversible/models.h"

enum { EXAMPLES = 3, WIDTH = 8, COUPLINGS = 6 };

static void scale_and_bend(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    out[0] = neap_leaky_relu(in[0], 0.5);
}

/* Without norms or biases, so that it keeps the scale of its input. Channel 0 mixes with no
 * other. */
static neap_layer *build(neap_ctx *ctx, neap_dtype dtype) {
    neap_layer *stack = neap_reversible(neap_root(ctx), "body"), *block = NULL;
    for (int i = 0; i < 2 * COUPLINGS; i++) {
        block = i % 2 ? block : neap_coupling(stack, NULL);
        neap_layer *branch = neap_sequential(block, NULL);
        neap_layer *linear = neap_linear(branch, NULL, WIDTH, WIDTH, .bias = false);
        neap_callback(branch, NULL, scale_and_bend);
        struct values weight =
            values_of(noise(ctx, NEAP_F32, NEAP_SHAPE(WIDTH, WIDTH), 1 + (uint64_t)i));
        for (int at = 0; at < WIDTH * WIDTH; at++)
            weight.at[at] *= (at < WIDTH) == (at % WIDTH == 0) ? 0.125 : 0;
        neap_assign(neap_weight(linear, "weight"),
                    tensor_of(ctx, dtype, NEAP_SHAPE(WIDTH, WIDTH), weight));
    }
    return stack;
}

enum outlier { NO_OUTLIER, IN_A_CHANNEL, IN_AN_EXAMPLE };

static neap_tensor ordinary_part(neap_tensor x, enum outlier outlier) {
    return outlier ? neap_slice(x, outlier == IN_A_CHANNEL, 1, NEAP_TO_END) : x;
}

static neap_tensor input(neap_ctx *ctx, neap_dtype dtype, double scale, enum outlier outlier) {
    neap_shape shape = NEAP_SHAPE(EXAMPLES, WIDTH);
    struct values values = values_of(noise(ctx, NEAP_F32, shape, 99));
    for (int at = 0; at < values.count; at++) {
        bool is_outlier = outlier == IN_A_CHANNEL ? at % WIDTH == 0 : outlier && at < WIDTH;
        values.at[at] = (float)(values.at[at] * scale * (is_outlier ? 1e8 : 1));
    }
    return tensor_of(ctx, dtype, shape, values);
}

enum { OUTPUT, INPUT_GRADIENT, WEIGHT_GRADIENTS, RESULTS };

/* The loss leaves out the outlier, which would hide the rest. */
static void differentiate(neap_dtype dtype, double scale, enum outlier outlier,
                          struct values results[RESULTS]) {
    neap_ctx *ctx = OPEN_ON(dtype == NEAP_F64 ? "reference" : test_device(), .dtype = dtype);
    neap_layer *stack = build(ctx, dtype);
    neap_tensor x = neap_variable(input(ctx, dtype, scale, outlier));
    neap_tensor y = ordinary_part(neap_call(stack, x), outlier);
    neap_backward(neap_sum(neap_square(y)));
    results[OUTPUT] = values_of(y);
    results[INPUT_GRADIENT] = values_of(ordinary_part(neap_grad(x), outlier));
    results[WEIGHT_GRADIENTS] = new_values(0);
    for (int i = 0; i < 2 * COUPLINGS; i++) {
        neap_tensor gradient = neap_grad(neap_weight(stack, text("%d.%d.0.weight", i / 2, i % 2)));
        results[WEIGHT_GRADIENTS] = join_values(
            results[WEIGHT_GRADIENTS], values_of(ordinary_part(gradient, outlier == IN_A_CHANNEL)));
    }
    close_context(ctx);
}

static void expect_accuracy(double scale, enum outlier outlier) {
    struct values narrow[RESULTS], wide[RESULTS];
    differentiate(NEAP_F32, scale, outlier, narrow);
    differentiate(NEAP_F64, scale, outlier, wide);
    for (int i = 0; i < RESULTS; i++)
        expect_close(text("result %d at a scale of %g, with outlier %d", i, scale, outlier),
                     narrow[i], wide[i], 0, 1e-5 * largest_magnitude(wide[i]));
}

TEST(accuracy, is_that_of_f32_from_tiny_values_to_huge_ones) {
    for (int exponent = -8; exponent <= 8; exponent += heavy(1, 4))
        expect_accuracy(pow(10, exponent), NO_OUTLIER);
}

TEST(accuracy, is_kept_beside_an_outlier_in_one_channel_or_in_another_example) {
    for (int exponent = -8; exponent <= 8; exponent += heavy(2, 8)) {
        expect_accuracy(pow(10, exponent), IN_A_CHANNEL);
        expect_accuracy(pow(10, exponent), IN_AN_EXAMPLE);
    }
}

TEST(accuracy, values_too_small_to_hold_fail_by_name) {
    neap_layer *stack = build(ctx, NEAP_F32);
    EXPECT_REFUSED(neap_call(stack, input(ctx, NEAP_F32, 1e-14, NO_OUTLIER)), NOT_FINITE, "body",
                   "too small to hold");
}

static void grow(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    out[0] = neap_full(in[0].ctx, NEAP_F32, neap_shape_of(in[0]), *(const double *)user);
}

/* Stream a gets `factor` to the power of each layer's number, and b stays as it came. */
static neap_tensor quiet_stream(neap_ctx *ctx, double factor, neap_tensor x) {
    enum { LAYERS = 200 };
    neap_layer *stack = neap_series(neap_root(ctx), NULL);
    double *additions = scratch(LAYERS * sizeof *additions);
    for (int i = 0; i < LAYERS; i++) {
        additions[i] = pow(factor, i);
        neap_callback(neap_half_residual(stack, NULL), "f", grow, .user = &additions[i]);
    }
    neap_tensor streams[] = {x, x};
    neap_call_many(stack, streams, 2, streams, 2);
    return streams[1];
}

TEST(accuracy, a_stream_that_grows_leaves_the_other_accurate_or_fails_by_name) {
    neap_tensor x = input(ctx, NEAP_F32, 1, NO_OUTLIER);
    EXPECT_CLOSE(quiet_stream(ctx, 1.1, x), x, 1e-7);
    EXPECT_REFUSED(quiet_stream(ctx, 1.2, x), NOT_FINITE, "1/1", "rounding would swamp");
}

TEST(accuracy, no_call_outside_a_training_step_changes_a_later_one) {
    neap_layer *stack = build(ctx, NEAP_F32);
    neap_tensor x = input(ctx, NEAP_F32, 1e-4, NO_OUTLIER), huge = input(ctx, NEAP_F32, 1e9, 0);
    struct values first = values_of(neap_call(stack, x));
    for (int is_training = 0; is_training < 2; is_training++) {
        neap_set_training(ctx, is_training);
        neap_call(stack, huge);
        EXPECT_SAME_BITS(values_of(neap_call(stack, x)), first);
        cr_expect_eq(neap_fraction_bits(stack), 20);
    }
}

TEST(accuracy, sampling_through_the_inverse_leaves_the_model_as_it_was) {
    static const double large = 1e5;
    neap_layer *stack = neap_series(neap_root(ctx), NULL);
    neap_callback(neap_half_residual(stack, NULL), "f", grow, .user = (void *)&large);
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1), streams[] = {x, x};
    neap_invert(stack, streams, 2, streams, 2);
    EXPECT_VALUES(streams[0], 1 - large);
    cr_expect_eq(neap_fraction_bits(stack), 20);
}
