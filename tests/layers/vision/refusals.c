/* What the ops and layers for images refuse, and that the message names the cause. */
#include "tests/support/support.h"

#define S(...) NEAP_SHAPE(__VA_ARGS__)
#define ZEROS(...) neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(__VA_ARGS__))
#define CONVOLVE(x, ...) neap_apply_convolution(x, ZEROS(4, 3, 3, 3), NEAP_NONE, __VA_ARGS__)
#define IMAGES ZEROS(2, 3, 5, 5)

TEST(refusals, convolution_wants_shapes_that_fit) {
    EXPECT_REFUSED(CONVOLVE(ZEROS(2, 5, 5, 3), .groups = 1), SHAPE, "convolution", "[batch, 3, ..]",
                   "[2, 5, 5, 3]");
    EXPECT_REFUSED(CONVOLVE(ZEROS(3, 3, 5), .groups = 1), SHAPE,
                   "[batch, channels, height, width]");
    EXPECT_REFUSED(CONVOLVE(IMAGES, .groups = 2), SHAPE, "[batch, 6, ..]");
    EXPECT_REFUSED(CONVOLVE(ZEROS(2, 3, 5, 2), .groups = 1), SHAPE, "axis 3 is too short");
    EXPECT_REFUSED(CONVOLVE(ZEROS(2, 3, 0, 5), .padding = S(2)), SHAPE, "axis 2 is too short");
    EXPECT_REFUSED(CONVOLVE(IMAGES, .dilation = S(3)), SHAPE, "spans 7");
    EXPECT_REFUSED(neap_apply_convolution(IMAGES, ZEROS(4, 3), NEAP_NONE), SHAPE, "weight",
                   "[4, 3]");
    EXPECT_REFUSED(neap_apply_convolution(IMAGES, ZEROS(4, 3, 0, 1), NEAP_NONE), SHAPE, "empty");
    EXPECT_REFUSED(neap_apply_convolution(IMAGES, ZEROS(4, 3, 1, 1), ZEROS(3)), SHAPE, "bias",
                   "[4]");
}

TEST(refusals, a_window_wants_sensible_options) {
    EXPECT_REFUSED(CONVOLVE(IMAGES, .stride = S(1, 0)), ARGUMENT, "stride", "[1, 0]");
    EXPECT_REFUSED(CONVOLVE(IMAGES, .padding = S(-1)), ARGUMENT, "padding", "[-1]");
    EXPECT_REFUSED(CONVOLVE(IMAGES, .dilation = S(INT64_MAX)), ARGUMENT, "dilation", "2147483647");
    EXPECT_REFUSED(CONVOLVE(IMAGES, .stride = S(1, 1, 1)), ARGUMENT, "2 spatial axes");
    EXPECT_REFUSED(CONVOLVE(IMAGES, .groups = 3), ARGUMENT, "4 output channels into 3 groups");
    EXPECT_REFUSED(CONVOLVE(IMAGES, .groups = 0), ARGUMENT, "0 groups");
    EXPECT_REFUSED(CONVOLVE(IMAGES, .padding = S(INT32_MAX)), OVERFLOW, "convolution");
    EXPECT_REFUSED(neap_apply_max_pool(IMAGES, NEAP_SCALAR), ARGUMENT, "max_pool", "1 to 3 axes");
    EXPECT_REFUSED(neap_apply_max_pool(IMAGES, S(2)), SHAPE, "[batch, channels, length]");
    EXPECT_REFUSED(neap_apply_max_pool(IMAGES, S(65536, 65536)), ARGUMENT, "at most 2147483647");
    EXPECT_REFUSED(neap_apply_max_pool(IMAGES, S(3, 3), .padding = S(2)), ARGUMENT, "half");
    EXPECT_REFUSED(neap_apply_average_pool(IMAGES, S(2, 2), .dilation = S(2)), ARGUMENT,
                   "average_pool", "dilation");
    EXPECT_REFUSED(neap_apply_average_pool(IMAGES, S(6, 2)), SHAPE, "too short");
    EXPECT_REFUSED(neap_apply_global_max_pool(ZEROS(2, 3)), SHAPE, "global_max_pool", "[2, 3]");
    EXPECT_REFUSED(neap_apply_global_average_pool(ZEROS(2, 3, 0)), SHAPE, "empty");
}

#define SPREAD(x, ...) \
    neap_apply_transposed_convolution(x, ZEROS(3, 4, 2, 2), NEAP_NONE, __VA_ARGS__)

TEST(refusals, transposed_convolution_wants_shapes_that_fit) {
    EXPECT_REFUSED(SPREAD(ZEROS(2, 4, 5, 5), .groups = 1), SHAPE, "transposed_convolution",
                   "[batch, 3, ..]");
    EXPECT_REFUSED(SPREAD(IMAGES, .groups = 2), ARGUMENT, "3 input channels into 2 groups");
    EXPECT_REFUSED(SPREAD(IMAGES, .padding = S(3)), SHAPE, "axis 2 is too short");
    EXPECT_REFUSED(SPREAD(ZEROS(2, 3, 5, 0), .groups = 1), SHAPE, "axis 3 is too short");
    EXPECT_REFUSED(SPREAD(IMAGES, .output_padding = S(1)), ARGUMENT, "below its stride");
    EXPECT_REFUSED(SPREAD(IMAGES, .stride = S(INT32_MAX)), OVERFLOW, "transposed_convolution");
    EXPECT_REFUSED(neap_apply_transposed_convolution(IMAGES, ZEROS(3, 4, 1, 1), ZEROS(3)), SHAPE,
                   "bias", "[4]");
}

TEST(refusals, upsampling_wants_an_image_and_one_way_to_size_it) {
    EXPECT_REFUSED(neap_apply_upsample(ZEROS(2, 3)), SHAPE, "upsample", "[2, 3]");
    EXPECT_REFUSED(neap_apply_upsample(ZEROS(2, 3, 0)), SHAPE, "none empty");
    EXPECT_REFUSED(neap_apply_upsample(IMAGES, .factor = S(2), .to = S(7)), ARGUMENT, "not both");
    EXPECT_REFUSED(neap_apply_upsample(IMAGES, .to = S(7, 7, 7)), ARGUMENT, "2 spatial axes");
    EXPECT_REFUSED(neap_apply_upsample(IMAGES, .factor = S(INT32_MAX)), OVERFLOW, "at most");
    EXPECT_REFUSED(neap_apply_upsample(IMAGES, .to = S(INT32_MAX)), OVERFLOW, "upsample");
    EXPECT_REFUSED(neap_apply_upsample(IMAGES, .align_corners = true), ARGUMENT, "linear mode");
    EXPECT_REFUSED(neap_upsample(neap_root(ctx), "up", .factor = S(0)), ARGUMENT, "up: ", "factor");
}

TEST(refusals, dice_loss_wants_two_masks_of_one_shape) {
    EXPECT_REFUSED(neap_dice_loss(IMAGES, ZEROS(2, 5, 5)), SHAPE, "dice_loss", "[2, 5, 5]");
    EXPECT_REFUSED(neap_dice_loss(ZEROS(2), ZEROS(2)), SHAPE, "[batch, channels, ..]");
    EXPECT_REFUSED(neap_dice_loss(IMAGES, IMAGES, .smoothing = 0), ARGUMENT, "smoothing");
}

TEST(refusals, every_op_wants_floats_of_one_dtype) {
    neap_tensor bytes = neap_zeros(ctx, NEAP_U8, S(2, 3, 5, 5)),
                doubles = neap_cast(bytes, NEAP_F64);
    EXPECT_REFUSED(CONVOLVE(bytes, .groups = 1), DTYPE, "convolution");
    EXPECT_REFUSED(CONVOLVE(doubles, .groups = 1), DTYPE, "f64", "f32");
    EXPECT_REFUSED(neap_apply_max_pool(bytes, S(2, 2)), DTYPE, "max_pool");
    EXPECT_REFUSED(neap_apply_global_max_pool(bytes), DTYPE, "global_max_pool");
    EXPECT_REFUSED(neap_apply_batch_norm(bytes, NEAP_NONE, NEAP_NONE), DTYPE, "batch_norm");
    EXPECT_REFUSED(neap_apply_group_norm(doubles, 1, NEAP_NONE, ZEROS(3), 1), DTYPE, "group_norm",
                   "f64");
}

TEST(refusals, norms_want_a_weight_and_a_statistic_for_each_channel) {
    const neap_tensor none = NEAP_NONE;
    EXPECT_REFUSED(neap_apply_batch_norm(IMAGES, ZEROS(5), none), SHAPE, "[batch, 5, ..]");
    EXPECT_REFUSED(neap_apply_batch_norm(IMAGES, none, ZEROS(3, 1)), SHAPE, "[channels]", "[3, 1]");
    EXPECT_REFUSED(neap_apply_batch_norm(ZEROS(3), none, none), SHAPE, "[batch, channels, ..]");
    EXPECT_REFUSED(neap_apply_batch_norm(IMAGES, none, none, .mean = ZEROS(3)), ARGUMENT, "both");
    EXPECT_REFUSED(
        neap_apply_batch_norm(IMAGES, none, none, .mean = ZEROS(3), .variance = ZEROS(2)), SHAPE,
        "[batch, 2, ..]");
    EXPECT_REFUSED(neap_apply_batch_norm(IMAGES, none, none, .mean = neap_variable(ZEROS(3)),
                                         .variance = ZEROS(3)),
                   ARGUMENT, "neap_detach");
    EXPECT_REFUSED(neap_apply_batch_norm(IMAGES, none, none, .eps = NAN), ARGUMENT, "eps");
    EXPECT_REFUSED(neap_apply_group_norm(IMAGES, 2, none, none, 1), ARGUMENT, "3 channels",
                   "2 groups");
    EXPECT_REFUSED(neap_apply_group_norm(IMAGES, 0, none, none, 1), ARGUMENT, "0 groups");
}

TEST(refusals, one_value_for_each_channel_is_too_few_to_train_on) {
    neap_layer *norm = neap_batch_norm(neap_root(ctx), "norm", 3);
    struct values before = weights_of(norm);
    EXPECT_REFUSED(neap_call(norm, ZEROS(1, 3, 1, 1)), SHAPE, "norm: batch_norm",
                   "more than one value", "[1, 3, 1, 1]");
    EXPECT_SAME_BITS(weights_of(norm), before);
    EXPECT_SHAPE(neap_call(norm, ZEROS(1, 3, 1, 2)), 1, 3, 1, 2);
}

TEST(refusals, a_layer_refuses_when_it_is_built_and_leaves_its_name_free) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    EXPECT_REFUSED(neap_convolution(net, "a", 0, 4, S(3, 3)), ARGUMENT, "net/a", "input channels");
    EXPECT_REFUSED(neap_convolution(net, "a", 3, 4, S(3, 3), .groups = 2), ARGUMENT, "net/a",
                   "2 groups");
    EXPECT_REFUSED(neap_convolution(net, "a", 3, 4, S(3, 0)), ARGUMENT, "net/a", "window",
                   "[3, 0]");
    EXPECT_REFUSED(neap_convolution(net, "a", 3, 4, S(1, 1, 1, 1)), ARGUMENT, "net/a",
                   "1 to 3 axes");
    EXPECT_REFUSED(neap_max_pool(net, "a", S(2, 2), .stride = S(0)), ARGUMENT, "net/a", "stride");
    EXPECT_REFUSED(neap_batch_norm(net, "a", 3, .momentum = 2), ARGUMENT, "net/a", "momentum");
    EXPECT_REFUSED(neap_batch_norm(net, "a", 3, .eps = -1), ARGUMENT, "net/a", "eps");
    EXPECT_REFUSED(neap_group_norm(net, "a", 2, 3), ARGUMENT, "net/a", "3 channels into 2 groups");
    cr_expect_not_null(neap_batch_norm(net, "a", 4, .affine = false, .track_statistics = false));
    EXPECT_REFUSED(neap_call(net, IMAGES), SHAPE, "net/a", "[batch, 4, ..]");
    EXPECT_REFUSED(neap_call(neap_flatten(net, "b"), neap_scalar(ctx, NEAP_F32, 0)), SHAPE, "net/b",
                   "scalar");
}
