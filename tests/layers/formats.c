/* Weights in storage formats. tests/torch checks each format's layout against llama.cpp's. */
#include "tests/support/support.h"

enum { CLASSES = 35, WIDTH = 256 };

static struct values uses_of(neap_tensor weight, int64_t rows) {
    neap_ctx *ctx = weight.ctx;
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(rows, WIDTH), 2));
    neap_tensor targets = random_indices(ctx, NEAP_SHAPE(rows), CLASSES, 3);
    neap_tensor y = neap_apply_linear(x, weight, (neap_tensor){0});
    neap_tensor loss = neap_linear_cross_entropy(x, weight, (neap_tensor){0}, targets);
    struct values all = join_values(values_of(y), values_of(loss));
    neap_backward(neap_add(loss, neap_sum(neap_square(y))));
    all = join_values(all, values_of(neap_grad(x)));
    return join_values(all, values_of(neap_apply_embedding(targets, weight)));
}

TEST(formats, a_stored_weight_gives_the_bits_of_its_values_in_floats) {
    for (neap_format format = NEAP_FORMAT_F16; format <= NEAP_FORMAT_Q6_K; format++) {
        neap_tensor weight = noise(ctx, NEAP_F32, NEAP_SHAPE(CLASSES, WIDTH), 1);
        neap_set_format(weight, format);
        cr_expect_eq(neap_format_of(weight), format);
        neap_tensor floats = tensor_of(ctx, NEAP_F32, neap_shape_of(weight), values_of(weight));
        for (int64_t rows = 1; rows < 50; rows += 2 * rows)
            EXPECT_SAME_BITS(uses_of(weight, rows), uses_of(floats, rows));
    }
}

TEST(formats, a_row_times_a_16_bit_weight_of_any_width_gives_the_bits_of_floats) {
    for (neap_format format = NEAP_FORMAT_F16; format <= NEAP_FORMAT_BF16; format++) {
        for (int64_t width = 33; width < 96; width += 13) {
            neap_tensor weight = noise(ctx, NEAP_F32, NEAP_SHAPE(CLASSES, width), 1);
            neap_set_format(weight, format);
            neap_tensor floats = tensor_of(ctx, NEAP_F32, neap_shape_of(weight), values_of(weight));
            neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, width), 2);
            EXPECT_SAME_BITS(values_of(neap_apply_linear(x, weight, NEAP_NONE)),
                             values_of(neap_apply_linear(x, floats, NEAP_NONE)));
        }
    }
}

TEST(formats, f16_rounds_to_even_and_keeps_its_smallest_numbers) {
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1 + 0x1p-11, 1 + 0x3p-11, 0x1p-24, 0x1p-26, -65504);
    neap_set_format(x, NEAP_FORMAT_F16);
    EXPECT_VALUES(x, 1, 1 + 0x1p-9, 0x1p-24, 0, -65504);
}

TEST(formats, what_a_format_cannot_hold_is_refused_and_nothing_changes) {
    neap_tensor x = VECTOR(ctx, NEAP_F32, 0.1F, 1e5);
    neap_set_format(x, NEAP_FORMAT_F16);
    cr_expect(neap_error(ctx) && neap_recover(ctx) == NEAP_OK);
    EXPECT_REFUSED(neap_set_format(x, NEAP_FORMAT_Q8_0), SHAPE, "32");
    EXPECT_VALUES(x, 0.1F, 1e5);
}

static neap_tensor attend(neap_tensor x, neap_tensor positions) {
    return neap_apply_attention(x, x, x, .causal = true, .positions = positions);
}

TEST(packing, sequences_that_lie_end_to_end_attend_as_they_would_alone) {
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(1, 2, 8, 4), 1);
    neap_tensor alone[] = {attend(neap_slice(x, 2, 0, 3), (neap_tensor){0}),
                           attend(neap_slice(x, 2, 3, 8), (neap_tensor){0})};
    EXPECT_CLOSE(attend(x, TENSOR(ctx, NEAP_I32, NEAP_SHAPE(1, 8), 0, 1, 2, 0, 1, 2, 3, 4)),
                 neap_concatenate(alone, 2, 2), 1e-6);
}
