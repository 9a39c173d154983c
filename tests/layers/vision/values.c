/* What the ops for images compute, on cases small enough to work out by formula. */
#include "tests/support/support.h"

#define S(...) NEAP_SHAPE(__VA_ARGS__)
#define F32(shape, ...) TENSOR(ctx, NEAP_F32, shape, __VA_ARGS__)

TEST(values, convolution_does_not_flip_its_window) {
    neap_tensor x = counting(ctx, NEAP_F32, S(1, 1, 3, 3));
    neap_tensor weight = F32(S(1, 1, 2, 2), 1, 10, 100, 1000);
    neap_tensor y = neap_apply_convolution(x, weight, VECTOR(ctx, NEAP_F32, 0.5));
    EXPECT_SHAPE(y, 1, 1, 2, 2);
    EXPECT_VALUES(y, 4310.5, 5421.5, 7643.5, 8754.5);
    EXPECT_VALUES(neap_apply_convolution(x, weight, NEAP_NONE, .dilation = S(2)), 8620);
    EXPECT_VALUES(neap_apply_convolution(x, weight, NEAP_NONE, .stride = S(2), .padding = S(1)), 0,
                  2100, 6030, 8754);
}

TEST(values, each_group_reads_its_own_channels) {
    neap_tensor x = F32(S(1, 4, 1), 1, 10, 100, 1000), weight = F32(S(2, 2, 1), 1, 2, 3, 4);
    EXPECT_VALUES(neap_apply_convolution(x, weight, NEAP_NONE, .groups = 2), 21, 4300);
}

TEST(values, transposed_convolution_adds_a_window_for_each_input) {
    neap_tensor x = F32(S(1, 1, 2), 1, 10), weight = F32(S(1, 1, 3), 1, 2, 3);
    EXPECT_VALUES(neap_apply_transposed_convolution(x, weight, NEAP_NONE), 1, 12, 23, 30);
    EXPECT_VALUES(neap_apply_transposed_convolution(x, weight, VECTOR(ctx, NEAP_F32, 0.5),
                                                    .stride = S(2), .output_padding = S(1)),
                  1.5, 2.5, 13.5, 20.5, 30.5, 0.5);
    EXPECT_VALUES(neap_apply_transposed_convolution(x, weight, NEAP_NONE, .padding = S(1)), 12, 23);
}

TEST(values, upsampling_repeats_or_blends_neighbours) {
    const neap_upsample_mode linear = NEAP_UPSAMPLE_LINEAR;
    neap_tensor x = F32(S(1, 1, 2), 4, 16);
    EXPECT_VALUES(neap_apply_upsample(x), 4, 4, 16, 16);
    EXPECT_VALUES(neap_apply_upsample(x, .to = S(3)), 4, 4, 16);
    EXPECT_VALUES(neap_apply_upsample(x, .mode = linear), 4, 7, 13, 16);
    EXPECT_VALUES(neap_apply_upsample(x, .mode = linear, .to = S(1)), 10);
    EXPECT_NEAR(neap_apply_upsample(x, .mode = linear, .align_corners = true), 1e-5, 4, 8, 12, 16);
    EXPECT_VALUES(neap_apply_upsample(F32(S(1, 1, 2, 1), INFINITY, 1), .factor = S(2, 1)), INFINITY,
                  INFINITY, 1, 1);
}

TEST(values, dice_loss_is_the_share_of_two_masks_that_does_not_overlap) {
    neap_tensor prediction = F32(S(2, 1, 4), 1, 1, 0.5, 0, 0, 0, 0, 0);
    neap_tensor target = TENSOR(ctx, NEAP_BOOL, S(2, 1, 4), 1, 0, 1, 0, 0, 0, 0, 0);
    EXPECT_NEAR(neap_dice_loss(prediction, target, .reduction = NEAP_REDUCE_NONE), 1e-5, 1 / 3.0,
                0);
    EXPECT_NEAR(neap_dice_loss(prediction, target), 1e-5, 1 / 6.0);
    EXPECT_NEAR(neap_dice_loss(prediction, target, .whole_batch = true, .smoothing = 1.5), 1e-6,
                0.25);
}

/* TF32 would round this to 1. */
TEST(values, convolution_keeps_every_bit_of_an_f32) {
    neap_tensor x = neap_full(ctx, NEAP_F32, S(2, 16, 16, 16), 1 + 0x1p-16);
    neap_tensor y = neap_apply_convolution(x, neap_ones(ctx, NEAP_F32, S(16, 16, 1, 1)), NEAP_NONE);
    EXPECT_VALUES(neap_min(y), 16 + 0x1p-12);
}

static neap_shape random_shape(uint64_t *state, int low, int high) {
    int64_t first = low + next_below(state, high - low + 1);
    return S(first, low + next_below(state, high - low + 1));
}

/* The output and both gradients of a convolution that the seed makes up. */
static struct values random_convolution(neap_ctx *ctx, uint64_t seed) {
    static const int64_t widths[] = {1, 3, 8, 9, 16};
    uint64_t state = seed;
    int64_t groups = 1 + next_below(&state, 2), batch = 1 + next_below(&state, 6);
    int64_t in = widths[next_below(&state, LENGTH(widths))];
    int64_t out = widths[next_below(&state, LENGTH(widths))];
    neap_shape sides = random_shape(&state, 7, 14), window = random_shape(&state, 1, 4);
    neap_shape stride = random_shape(&state, 1, 2), dilation = random_shape(&state, 1, 2);
    neap_shape padding = random_shape(&state, 0, 4);
    neap_scope scope = neap_scope_open(ctx);
    neap_tensor x =
        neap_variable(noise(ctx, NEAP_F32, S(batch, groups * in, sides.dims[0], sides.dims[1]), 1));
    neap_tensor weight =
        neap_variable(noise(ctx, NEAP_F32, S(groups * out, in, window.dims[0], window.dims[1]), 2));
    neap_tensor y = neap_apply_convolution(x, weight, noise(ctx, NEAP_F32, S(groups * out), 3),
                                           .stride = stride, .padding = padding,
                                           .dilation = dilation, .groups = groups);
    neap_backward_from(y, noise(ctx, NEAP_F32, neap_shape_of(y), 4));
    struct values gradients = join_values(values_of(neap_grad(x)), values_of(neap_grad(weight)));
    struct values all = join_values(values_of(y), gradients);
    neap_scope_close(scope);
    return all;
}

TEST(values, random_convolutions_match_the_reference) {
    neap_ctx *reference = OPEN_ON("reference", .guard_memory = true);
    for (int seed = 0; seed < heavy(40, 12); seed++) {
        expect_close(text("seed %d", seed), random_convolution(ctx, (uint64_t)seed),
                     random_convolution(reference, (uint64_t)seed), 1e-5, 2e-4);
        free_scratch();
    }
    close_context(reference);
}

/* With ones throughout, a result counts its terms. Lines this long take a band each on the CPU. */
TEST(values, padding_wider_than_the_image_still_counts_each_term_once) {
    int64_t width = heavy(20000, 2000);
    neap_tensor x = neap_variable(neap_ones(ctx, NEAP_F32, S(2, 1, 2, width)));
    neap_tensor weight = neap_variable(neap_ones(ctx, NEAP_F32, S(1, 1, 3, 1)));
    neap_tensor y = neap_apply_convolution(x, weight, NEAP_NONE, .padding = S(3, 0));
    EXPECT_VALUES(neap_mean(y, .axes = NEAP_AXES(0, 3)), 0, 1, 2, 2, 1, 0);
    neap_backward(neap_sum(y));
    EXPECT_VALUES(neap_mean(neap_grad(x), .axes = NEAP_AXES(0, 3)), 3, 3);
    EXPECT_VALUES(neap_grad(weight), 4.0 * (double)width, 4.0 * (double)width, 4.0 * (double)width);
}

TEST(values, the_first_of_equal_maxima_gets_the_gradient_and_nan_wins) {
    neap_tensor x = neap_variable(F32(S(1, 1, 8), 2, 2, 1, NAN, NAN, 5, -INFINITY, -INFINITY));
    neap_tensor y = neap_apply_max_pool(x, S(2));
    EXPECT_VALUES(y, 2, NAN, NAN, -INFINITY);
    neap_backward_from(y, F32(S(1, 1, 4), 1, 2, 3, 4));
    EXPECT_VALUES(neap_grad(x), 1, 0, 0, 2, 3, 0, 4, 0);

    x = neap_variable(F32(S(1, 1, 2, 2), 1, 3, 3, 2));
    neap_backward(neap_sum(neap_apply_global_max_pool(x)));
    EXPECT_VALUES(neap_grad(x), 0, 1, 0, 0);
}

TEST(values, padding_never_wins_a_maximum) {
    neap_tensor x = neap_variable(F32(S(1, 1, 1), -3));
    EXPECT_VALUES(neap_apply_max_pool(x, S(2), .stride = S(1), .padding = S(1)), -3, -3);
    neap_tensor y = neap_apply_max_pool(x, S(2), .padding = S(1), .dilation = S(2));
    EXPECT_VALUES(y, -INFINITY);
    neap_backward(neap_sum(y));
    EXPECT_VALUES(neap_grad(x), 0);
}

TEST(values, an_average_counts_the_padding_if_asked_but_never_what_lies_beyond) {
    neap_tensor x = F32(S(1, 1, 4), 6, 12, 18, 24);
    EXPECT_NEAR(
        neap_apply_average_pool(x, S(3), .stride = S(2), .padding = S(1), .ceil_mode = true), 1e-5,
        6, 18, 12);
    EXPECT_NEAR(neap_apply_average_pool(x, S(3), .stride = S(2), .padding = S(1), .ceil_mode = true,
                                        .count_padding = false),
                1e-5, 9, 18, 24);
    EXPECT_SHAPE(neap_apply_average_pool(x, S(1), .stride = S(2), .ceil_mode = true), 1, 1, 2);
}

TEST(values, a_small_variance_survives_a_large_mean) {
    for (int plane = 1; plane <= 9; plane += 8) {
        neap_tensor x = neap_add_scalar(noise(ctx, NEAP_F32, S(200, 2, plane), 1), 4096);
        neap_tensor centered = neap_add_scalar(x, -4096), variance, expected;
        neap_apply_batch_norm(x, NEAP_NONE, NEAP_NONE, .used_variance = &variance);
        neap_apply_batch_norm(centered, NEAP_NONE, NEAP_NONE, .used_variance = &expected);
        EXPECT_CLOSE(variance, expected, 1e-4);
    }
}

/* One value of c among n - 1 zeros has the variance c^2 (n - 1) / n^2. */
TEST(values, an_outlier_in_the_first_example_does_not_spoil_the_variance) {
    enum { COUNT = 20000 };
    struct values values = new_values(COUNT);
    values.at[0] = 1000.5;
    neap_tensor mean, variance;
    neap_apply_batch_norm(tensor_of(ctx, NEAP_F32, S(COUNT / 2, 1, 2), values), NEAP_NONE,
                          NEAP_NONE, .used_mean = &mean, .used_variance = &variance);
    EXPECT_NEAR(mean, 1e-7, 1000.5 / COUNT);
    EXPECT_NEAR(variance, 1e-4, 1000.5 * 1000.5 * (COUNT - 1) / COUNT / COUNT);
}

TEST(values, group_norm_normalises_each_group_of_each_example) {
    neap_tensor x = F32(S(2, 4), 1, 3, 10, 0, 5, 7, -2, -4);
    neap_tensor scale = VECTOR(ctx, NEAP_F32, 1, 2, 3, 4),
                shift = VECTOR(ctx, NEAP_F32, 0, 0, 0, 10);
    EXPECT_NEAR(neap_apply_group_norm(x, 2, scale, shift, 0), 1e-6, -1, 2, 3, 6, -1, 2, 3, 6);
}
