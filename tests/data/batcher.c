/* Which examples a batcher deals out, and the tensors that it makes of them. */
#include "tests/support/support.h"

/* Every remaining batch's examples, with -1 after each batch. */
static struct values deal(neap_batcher *batcher, int most) {
    struct values dealt = new_values(most);
    dealt.count = 0;
    while (neap_next_batch(batcher)) {
        cr_assert(dealt.count + neap_batch_size(batcher) < most);
        for (int i = 0; i < neap_batch_size(batcher); i++)
            dealt.at[dealt.count++] = (double)neap_batch_indices(batcher)[i];
        dealt.at[dealt.count++] = -1;
    }
    return dealt;
}

static neap_batcher *five_in_pairs(neap_ctx *ctx, int epochs, neap_remainder remainder) {
    return neap_examples(ctx, 5, 2, .shuffle = false, .epochs = epochs, .remainder = remainder);
}

TEST(batcher, a_short_last_batch_is_kept_in_each_epoch) {
    neap_batcher *batcher = five_in_pairs(ctx, 2, NEAP_REMAINDER_KEEP);
    cr_expect_eq(neap_batch_count(batcher), 6);
    EXPECT_SAME_BITS(deal(batcher, 32), LIST(0, 1, -1, 2, 3, -1, 4, -1, 0, 1, -1, 2, 3, -1, 4, -1));
    cr_expect_eq(neap_batch_number(batcher), -1);
    cr_expect_not(neap_next_batch(batcher));
}

TEST(batcher, a_short_last_batch_can_be_dropped) {
    EXPECT_SAME_BITS(deal(five_in_pairs(ctx, 2, NEAP_REMAINDER_DROP), 32),
                     LIST(0, 1, -1, 2, 3, -1, 0, 1, -1, 2, 3, -1));
}

TEST(batcher, wrapping_fills_a_batch_from_the_next_epoch) {
    EXPECT_SAME_BITS(
        deal(five_in_pairs(ctx, 3, NEAP_REMAINDER_WRAP), 32),
        LIST(0, 1, -1, 2, 3, -1, 4, 0, -1, 1, 2, -1, 3, 4, -1, 0, 1, -1, 2, 3, -1, 4, -1));
    neap_batcher *wide =
        neap_examples(ctx, 2, 5, .shuffle = false, .epochs = 3, .remainder = NEAP_REMAINDER_WRAP);
    EXPECT_SAME_BITS(deal(wide, 32), LIST(0, 1, 0, 1, 0, -1, 1, -1));
}

TEST(batcher, no_epochs_give_no_batches) {
    cr_expect_not(neap_next_batch(neap_examples(ctx, 5, 2, .epochs = 0)));
}

TEST(batcher, a_shuffled_epoch_has_each_example_once) {
    const int counts[] = {1, 2, 3, 63, 64, 65, 1000, 4097};
    for (int c = 0; c < LENGTH(counts); c++) {
        int *seen = scratch((size_t)counts[c] * sizeof *seen), total = 0;
        neap_batcher *batcher = neap_examples(ctx, counts[c], 7, .epochs = 2);
        while (neap_next_batch(batcher))
            for (int i = 0; i < neap_batch_size(batcher); i++, total++)
                cr_assert_eq(seen[neap_batch_indices(batcher)[i]]++, neap_batch_epoch(batcher));
        cr_expect_eq(total, 2 * counts[c]);
    }
}

TEST(batcher, every_order_of_four_examples_is_as_likely) {
    enum { ORDERS = 24, EACH = 500 };
    int seen[256] = {0};
    neap_batcher *batcher = neap_examples(ctx, 4, 4, .epochs = (int64_t)ORDERS * EACH);
    while (neap_next_batch(batcher)) {
        const int64_t *at = neap_batch_indices(batcher);
        seen[at[0] << 6 | at[1] << 4 | at[2] << 2 | at[3]]++;
    }
    double chi_square = 0;
    int orders = 0;
    for (int i = 0; i < LENGTH(seen); i++) {
        orders += seen[i] > 0;
        chi_square += seen[i] ? pow(seen[i] - EACH, 2) / EACH : 0;
    }
    cr_expect_eq(orders, ORDERS);
    cr_expect_lt(chi_square, 49.7); /* p = 0.001 with 23 degrees of freedom */
}

TEST(batcher, the_order_follows_from_the_two_seeds) {
    neap_ctx *other = OPEN(.seed = 77), *same = OPEN(.seed = 77);
    struct values order = deal(neap_examples(other, 50, 50), 64);
    EXPECT_SAME_BITS(deal(neap_examples(same, 50, 50), 64), order);
    cr_expect_not(same_bits(deal(neap_examples(ctx, 50, 50), 64), order));
    cr_expect_not(same_bits(deal(neap_examples(same, 50, 50, .seed = 1), 64), order));
    close_context(other);
    close_context(same);
}

TEST(batcher, seeking_gives_the_batch_that_stepping_reaches) {
    for (int remainder = 0; remainder <= NEAP_REMAINDER_WRAP; remainder++) {
        neap_batcher *stepped = neap_examples(ctx, 23, 5, .epochs = 4, .remainder = remainder);
        neap_batcher *sought = neap_examples(ctx, 23, 5, .epochs = 4, .remainder = remainder);
        for (int i = 0; i < 7; i++)
            neap_next_batch(stepped);
        neap_seek_batch(sought, 7);
        struct values rest = deal(stepped, 128);
        cr_expect_gt(rest.count, 0);
        EXPECT_SAME_BITS(deal(sought, 128), rest);
    }
}

TEST(batcher, a_trillion_examples_take_no_memory_or_time) {
    const int64_t trillion = 1000000000000;
    neap_batcher *batcher = neap_examples(ctx, trillion, 64, .epochs = NEAP_ENDLESS);
    neap_seek_batch(batcher, trillion);
    cr_assert(neap_next_batch(batcher));
    cr_expect_eq(neap_batch_epoch(batcher), 64);
    struct values indices = new_values(64);
    for (int i = 0; i < 64; i++)
        indices.at[i] = (double)neap_batch_indices(batcher)[i] / (double)trillion;
    struct moments spread = moments_of(indices);
    cr_expect(spread.low >= 0 && spread.low < 0.2 && spread.high > 0.8 && spread.high < 1);
}

TEST(batcher, inputs_and_labels_stay_paired) {
    const float inputs[][2] = {{0, 0.5F}, {1, 1.5F}, {2, 2.5F}};
    const int32_t labels[] = {0, 1, 2};
    neap_batcher *batcher = neap_examples(ctx, 3, 2);
    cr_assert(neap_next_batch(batcher));
    double a = (double)neap_batch_indices(batcher)[0], b = (double)neap_batch_indices(batcher)[1];
    neap_tensor x = neap_batch(batcher, NEAP_F32, NEAP_SHAPE(2), inputs);
    EXPECT_SHAPE(x, 2, 2);
    EXPECT_VALUES(x, a, a + 0.5, b, b + 0.5);
    EXPECT_VALUES(neap_batch(batcher, NEAP_I32, NEAP_SCALAR, labels), a, b);
    cr_assert(neap_next_batch(batcher));
    EXPECT_SHAPE(neap_batch(batcher, NEAP_I32, NEAP_SCALAR, labels), 1);
}

TEST(batcher, windows_start_at_multiples_of_the_stride_and_stay_inside) {
    const int32_t tokens[] = {10, 11, 12, 13, 14, 15, 16, 17};
    neap_batcher *batcher = neap_windows(ctx, 8, 3, 8, .stride = 2, .shuffle = false);
    cr_assert(neap_next_batch(batcher));
    neap_tensor windows = neap_batch_windows(batcher, NEAP_I32, tokens);
    EXPECT_SHAPE(windows, 3, 3);
    EXPECT_VALUES(windows, 10, 11, 12, 12, 13, 14, 14, 15, 16);
}

TEST(batcher, an_endless_loop_ends_on_an_error) {
    neap_batcher *batcher = neap_examples(ctx, 3, 1, .epochs = NEAP_ENDLESS);
    int batches = 0;
    while (neap_next_batch(batcher) && batches < 100)
        if (++batches == 10)
            neap_fail(ctx, "enough");
    cr_expect_eq(batches, 10);
    EXPECT_ERROR(ctx, NEAP_ERROR_USER, "enough");
    cr_expect_not(neap_next_batch(NULL));
}

TEST(batcher, senseless_sizes_are_refused) {
    EXPECT_REFUSED(neap_examples(ctx, 0, 4), ARGUMENT, "1 or more examples");
    EXPECT_REFUSED(neap_examples(ctx, 4, -1), ARGUMENT, "-1");
    EXPECT_REFUSED(neap_examples(ctx, 3, 4, .remainder = NEAP_REMAINDER_DROP), ARGUMENT,
                   "no batch");
    EXPECT_REFUSED(neap_examples(ctx, 4, 2, .stride = 2), ARGUMENT, "stride");
    EXPECT_REFUSED(neap_examples(ctx, INT64_MAX / 8, 2, .epochs = 100), OVERFLOW, "2^61");
    EXPECT_REFUSED(neap_windows(ctx, 4, 5, 1), ARGUMENT, "4 tokens", "length 5");
    neap_batcher *endless = neap_examples(ctx, 4, 2, .epochs = NEAP_ENDLESS);
    EXPECT_REFUSED(neap_seek_batch(endless, -1), ARGUMENT, "-1");
    neap_seek_batch(endless, INT64_MAX - 1);
    EXPECT_REFUSED(neap_next_batch(endless), OVERFLOW, "2^61");
}

TEST(batcher, a_batch_asked_for_in_the_wrong_way_is_refused) {
    const float values[4] = {0};
    neap_batcher *examples = neap_examples(ctx, 4, 2), *windows = neap_windows(ctx, 4, 2, 2);
    EXPECT_REFUSED(neap_batch(examples, NEAP_F32, NEAP_SCALAR, values), ARGUMENT,
                   "neap_next_batch");
    cr_assert(neap_next_batch(examples) && neap_next_batch(windows));
    EXPECT_REFUSED(neap_batch(examples, NEAP_F32, NEAP_SCALAR, NULL), ARGUMENT, "NULL");
    EXPECT_REFUSED(neap_batch(windows, NEAP_F32, NEAP_SCALAR, values), ARGUMENT, "windows");
    EXPECT_REFUSED(neap_batch_windows(examples, NEAP_F32, values), ARGUMENT, "neap_windows");
}

TEST(batcher, a_narrowed_batch_is_a_part_of_the_whole_until_the_next) {
    const int32_t examples[] = {10, 11, 12, 13, 14, 15, 16};
    neap_batcher *batcher = neap_examples(ctx, 7, 4, .shuffle = false);
    EXPECT_REFUSED(neap_narrow_batch(batcher, 0, 1), ARGUMENT, "a batch of 0");
    neap_next_batch(batcher);
    neap_narrow_batch(batcher, 0, 1);
    neap_narrow_batch(batcher, 1, 3);
    EXPECT_VALUES(neap_batch(batcher, NEAP_I32, NEAP_SCALAR, examples), 11, 12, 13);
    cr_expect_eq(neap_batch_indices(batcher)[0], 1);
    EXPECT_REFUSED(neap_narrow_batch(batcher, 2, 3), ARGUMENT, "a batch of 4");
    neap_next_batch(batcher);
    EXPECT_VALUES(neap_batch(batcher, NEAP_I32, NEAP_SCALAR, examples), 14, 15, 16);
}
