/* Random crops, flips and drop-path. */
#include "tests/support/support.h"

#define S(...) NEAP_SHAPE(__VA_ARGS__)

enum { BATCH = 200 };

static neap_tensor copies_of(neap_tensor example) {
    neap_shape shape = neap_shape_of(example);
    shape.dims[0] = BATCH;
    return neap_broadcast(example, shape);
}

/* Every example is one of the outcomes, and each of those comes up about as often as its share. */
static void expect_outcomes(neap_tensor y, struct values outcomes, struct values shares) {
    struct values found = values_of(y);
    int64_t size = found.count / BATCH, total = 0;
    cr_assert_eq(outcomes.count, shares.count * size);
    for (int64_t outcome = 0; outcome < shares.count; outcome++) {
        int count = 0;
        for (int example = 0; example < BATCH; example++)
            count += same_bits((struct values){found.at + example * size, size},
                               (struct values){outcomes.at + outcome * size, size});
        double expected = shares.at[outcome] * BATCH;
        cr_expect_lt(fabs(count - expected), 3 * sqrt(expected), "outcome %d came up %d times",
                     (int)outcome, count);
        total += count;
    }
    cr_expect_eq(total, BATCH);
}

TEST(augment, a_crop_is_anywhere_in_the_padded_example_and_central_in_eval_mode) {
    neap_layer *crop = neap_random_crop(neap_root(ctx), "crop", S(2, 3), 1);
    neap_tensor x = TENSOR(ctx, NEAP_U8, S(1, 1, 2), 1, 2);
    expect_outcomes(
        neap_call(crop, copies_of(x)),
        LIST(0, 0, 0, 0, 1, 2, /**/ 0, 0, 0, 1, 2, 0, /**/ 0, 1, 2, 0, 0, 0, /**/ 1, 2, 0, 0, 0, 0),
        LIST(0.25, 0.25, 0.25, 0.25));
    neap_set_training(ctx, false);
    EXPECT_VALUES(neap_call(crop, counting(ctx, NEAP_F32, S(1, 4, 5))), 6, 7, 8, 11, 12, 13);
}

TEST(augment, half_of_the_examples_flip_and_none_in_eval_mode) {
    neap_layer *flip = neap_random_flip(neap_root(ctx), "flip", -1);
    neap_tensor x = copies_of(counting(ctx, NEAP_I32, S(1, 2, 2)));
    expect_outcomes(neap_call(flip, x), LIST(0, 1, 2, 3, 1, 0, 3, 2), LIST(0.5, 0.5));
    neap_set_training(ctx, false);
    EXPECT_CLOSE(neap_call(flip, x), x, 0);
}

TEST(augment, drop_path_drops_whole_examples_and_scales_the_rest) {
    neap_layer *drop = neap_drop_path(neap_root(ctx), "drop", 0.75);
    neap_tensor x = copies_of(TENSOR(ctx, NEAP_F32, S(1, 3, 1), 1, 2, 3));
    expect_outcomes(neap_call(drop, x), LIST(0, 0, 0, 4, 8, 12), LIST(0.75, 0.25));
    neap_set_training(ctx, false);
    EXPECT_CLOSE(neap_call(drop, x), x, 0);
}

static neap_tensor crop_and_flip(neap_tensor x) {
    neap_key key = neap_make_key(3);
    return neap_apply_random_flip(neap_apply_random_crop(x, S(3, 4), 2, key), -2, key);
}

TEST(augment, one_key_changes_an_image_and_its_mask_alike) {
    neap_tensor mask = counting(ctx, NEAP_U8, S(6, 4, 5));
    neap_tensor image = neap_reshape(neap_cast(mask, NEAP_F32), S(6, 1, 4, 5));
    EXPECT_CLOSE(crop_and_flip(image), crop_and_flip(mask), 0);
}

TEST(augment, a_branch_draws_the_same_in_chunks_and_on_replay) {
    struct values whole = {0};
    for (int is_chunked = 0; is_chunked < 2; is_chunked++) {
        neap_ctx *own = OPEN(.guard_memory = true);
        neap_layer *stack =
            neap_reversible(neap_root(own), "stack", .chunk_rows = is_chunked ? 6 : 99);
        neap_layer *branch = neap_sequential(neap_half_residual(stack, NULL), NULL);
        neap_random_crop(branch, NULL, S(3, 4), 1);
        neap_random_flip(branch, NULL, 1);
        neap_drop_path(branch, NULL, 0.5);
        neap_set_policy(stack, is_chunked ? NEAP_POLICY_REVERSE : NEAP_POLICY_STORE);
        neap_tensor x = neap_variable(noise(own, NEAP_F32, S(7, 3, 4), 1)), y = neap_call(stack, x);
        neap_backward_from(y, y);
        struct values found = join_values(values_of(y), values_of(neap_grad(x)));
        whole = is_chunked ? whole : found;
        EXPECT_SAME_BITS(found, whole);
        close_context(own);
    }
}

TEST(augment, refuses_what_does_not_fit) {
    neap_tensor x = neap_zeros(ctx, NEAP_F32, S(2, 5));
    neap_key key = neap_make_key(1);
    EXPECT_REFUSED(neap_apply_random_crop(x, S(8), 1, key), SHAPE, "random_crop", "[8]", "[2, 5]");
    EXPECT_REFUSED(neap_apply_random_crop(x, S(1, 1), 0, key), SHAPE, "each example");
    EXPECT_REFUSED(neap_random_crop(neap_root(ctx), "a", S(2), -1), ARGUMENT, "a: ", "padding");
    EXPECT_REFUSED(neap_apply_random_flip(x, -2, key), SHAPE, "random_flip", "batch axis");
    EXPECT_REFUSED(neap_apply_drop_path(neap_sum(x), 0.5, key), SHAPE, "drop_path", "scalar");
    EXPECT_REFUSED(neap_apply_drop_path(x, 2, key), ARGUMENT, "drop_path", "rate");
    EXPECT_REFUSED(neap_drop_path(neap_root(ctx), "a", NAN), ARGUMENT, "a: ", "rate");
}
