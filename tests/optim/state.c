/* The size of an optimizer's state, and how well packed moments follow plain ones. */
#include "tests/optim/methods.h"

TEST(state, takes_the_bytes_that_are_announced) {
    neap_ctx *plain = OPEN();
    neap_layer *layer = neap_linear(neap_root(plain), "layer", 200, 64, .bias = false);
    const int64_t count = 200L * 64, counter = 8;
    const int64_t expected[METHOD_COUNT] = {2 * (count + count / 64) + counter,
                                            4L * (200 + 64) + counter,
                                            8 * count + counter,
                                            0,
                                            count + count / 64 + counter,
                                            4 * count + counter,
                                            count + count / 64 + counter};
    for (int method = 0; method < METHOD_COUNT; method++) {
        neap_optim_options options = method_at(method);
        int64_t before = neap_live_bytes(plain, NEAP_MEMORY_OPTIMIZER);
        int64_t announced = neap_optim_bytes(layer, &options);
        neap_optim_with(layer, &options);
        int64_t taken = neap_live_bytes(plain, NEAP_MEMORY_OPTIMIZER) - before;
        cr_expect(announced == expected[method] && taken == announced, "method %d: %ld and %ld",
                  method, (long)announced, (long)taken);
    }
    close_context(plain);
}

TEST(state, a_frozen_parameter_costs_no_gradient_and_no_state_whenever_it_was_frozen) {
    neap_ctx *plain = OPEN();
    neap_layer *root = neap_root(plain), *before = neap_linear(root, "before", 9, 9);
    neap_layer *after = neap_linear(root, "after", 9, 9);
    neap_tensor gain = neap_parameter(root, "gain", NEAP_SHAPE(9), NEAP_CONSTANT(1));
    neap_freeze(before);
    neap_optim *optim = neap_adamw(root);
    cr_expect_eq(neap_peak_bytes(plain, NEAP_MEMORY_GRADIENTS), 4L * (90 + 9));
    neap_freeze(after);
    neap_backward(neap_sum(neap_call(after, neap_call(before, gain))));
    neap_update(optim);
    cr_expect_eq(neap_live_bytes(plain, NEAP_MEMORY_GRADIENTS), 4L * 9);
    cr_expect_eq(neap_live_bytes(plain, NEAP_MEMORY_OPTIMIZER), 8L * 9 + 8);
    cr_expect_eq(neap_optim_bytes(root, NULL), 8L * 9 + 8);
    close_context(plain);
}

struct run {
    neap_ctx *ctx;
    neap_tensor weight;
    neap_optim *optim;
};

static struct run start(const char *device, int threads, neap_optim_options options,
                        int64_t count) {
    neap_ctx *ctx = OPEN_ON(device, .threads = threads);
    neap_tensor weight = neap_parameter(neap_root(ctx), "w", NEAP_SHAPE(count), NEAP_CONSTANT(0));
    return (struct run){ctx, weight, neap_optim_with(neap_root(ctx), &options)};
}

static void update(struct run run, struct values gradients) {
    neap_scope scope = neap_scope_open(run.ctx);
    neap_backward_from(run.weight, vector_of(run.ctx, NEAP_F32, gradients));
    neap_update(run.optim);
    neap_scope_close(scope);
}

static struct values finish(struct run run) {
    struct values weights = values_of(run.weight);
    close_context(run.ctx);
    return weights;
}

/* Neighbours' gradients differ by factors of up to 1,000, and mostly keep their signs. */
static struct values after_noise(struct run run, int steps) {
    struct values gradients = new_values(neap_count(run.weight));
    uint64_t seed = 1;
    for (int step = 0; step < steps; step++) {
        for (int64_t i = 0; i < gradients.count; i++)
            gradients.at[i] = (next_real(&seed) - 0.2) * pow(-10, (double)-(i % 4));
        update(run, gradients);
    }
    return finish(run);
}

static neap_optim_options adam_in(neap_state_format state) {
    return *NEAP_ADAM_OPTIONS(.state = state);
}

TEST(packed, every_element_follows_plain_adam_however_small_it_is_in_its_block) {
    const double tolerances[] = {[NEAP_STATE_BF16] = 0.01, [NEAP_STATE_INT8] = 0.15};
    struct values plain = after_noise(start("reference", 1, adam_in(NEAP_STATE_F32), 259), 30);
    for (neap_state_format state = NEAP_STATE_BF16; state <= NEAP_STATE_INT8; state++) {
        struct values packed = after_noise(start(test_device(), 1, adam_in(state), 259), 30);
        expect_close(text("format %d", state), packed, plain, tolerances[state], 0);
        cr_expect_not(same_bits(packed, plain));
    }
}

/* Each step takes a thousandth from the second moment, which is less than half a unit in the last
 * place of either format. Rounded to the nearest it would stay, and the steps be 9% shorter. */
TEST(packed, a_moment_that_decays_slowly_does_not_stall) {
    struct values ones = new_values(128), small = new_values(128);
    for (int i = 0; i < 128; i++)
        small.at[i] = 1e-3 * (ones.at[i] = 1 + i / 128.0);
    double moved[3];
    for (neap_state_format state = NEAP_STATE_F32; state <= NEAP_STATE_INT8; state++) {
        neap_optim_options options = adam_in(state);
        options.beta1 = 0;
        struct run run =
            start(state == NEAP_STATE_F32 ? "reference" : test_device(), 1, options, 128);
        for (int step = 0; step <= 200; step++) {
            if (step == 200)
                neap_assign(run.weight, neap_scalar_like(run.weight, 0));
            update(run, step == 0 ? ones : small);
        }
        moved[state] = moments_of(finish(run)).mean;
    }
    expect_close(HERE, LIST(moved[1], moved[2]), LIST(moved[0], moved[0]), 0.02, 0);
}

/* The reference rounds less often, so now and then an element gets the next code. */
TEST(packed, the_device_agrees_with_the_reference_on_all_but_a_few_codes) {
    int64_t count = heavy(33001, 4201);
    for (int method = 0; method < METHOD_COUNT; method++) {
        neap_optim_options options = method_at(method);
        if (options.state == NEAP_STATE_F32)
            continue;
        struct values expected = after_noise(start("reference", 1, options, count), 3);
        struct values actual = after_noise(start(test_device(), 2, options, count), 3);
        int strays = 0;
        for (int64_t i = 0; i < count; i++)
            strays += !(fabs(actual.at[i] - expected.at[i]) <= 1e-6 + 1e-5 * fabs(expected.at[i]));
        cr_expect_leq(strays, count / 1000, "method %d", method);
        if (test_device_is_host())
            EXPECT_SAME_BITS(after_noise(start(test_device(), 1, options, count), 3), actual);
    }
}

TEST(packed, what_cannot_be_packed_is_refused) {
    neap_layer *layer = neap_linear(neap_root(ctx), "layer", 1, 1);
    EXPECT_REFUSED(neap_adamw(layer, .state = (neap_state_format)3), ARGUMENT, "NEAP_STATE_INT8");
    EXPECT_REFUSED(neap_adafactor(layer, .state = NEAP_STATE_BF16), ARGUMENT, "Adafactor", "f32");
    neap_ctx *wide = OPEN(.dtype = NEAP_F64);
    neap_adamw(neap_linear(neap_root(wide), "layer", 1, 1), .state = NEAP_STATE_INT8);
    EXPECT_ERROR(wide, NEAP_ERROR_ARGUMENT, "f32 parameters");
    close_context(wide);
}

/* How far the weights move on average, whose gradients are that small and come one step in ten. */
static double rare_movement(neap_state_format state, double size) {
    enum { COUNT = 128 };
    struct run run = start(test_device(), 1, adam_in(state), COUNT);
    struct values gradients = new_values(COUNT);
    for (int step = 0; step < 100; step++) {
        for (int i = 0; i < COUNT; i++)
            gradients.at[i] = i == 0 ? 1 : size * ((step + i) % 10 == 0);
        update(run, gradients);
    }
    struct values weights = finish(run);
    return moments_of((struct values){weights.at + 1, COUNT - 1}).mean;
}

TEST(packed, int8_moves_weights_whose_gradients_are_small_and_rare_as_far_as_f32) {
    const double sizes[] = {3e-4, 1e-6, 1e-3, 8e-4, 1e-4, 1e-5, 1e-8};
    for (int i = 0; i < heavy(LENGTH(sizes), 2); i++)
        expect_close(text("%g", sizes[i]), LIST(rare_movement(NEAP_STATE_INT8, sizes[i])),
                     LIST(rare_movement(NEAP_STATE_F32, sizes[i])), 0.1, 0);
}
