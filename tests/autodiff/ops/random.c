/* Random numbers: the published generator, the right distributions, and independent keys. */
#include "tests/support/support.h"

enum { DRAWS = 20000 };

/* Five standard errors of the mean of DRAWS values of unit variance. */
static const double margin = 0.036;

/* Philox 4x32-10 as Salmon and others describe it, checked below against their known answers. */
static void philox(uint32_t counter[4], uint32_t key_low, uint32_t key_high) {
    for (uint32_t round = 0; round < 10; round++) {
        uint64_t low = 0xD2511F53ULL * counter[0], high = 0xCD9E8D57ULL * counter[2];
        counter[0] = (uint32_t)(high >> 32) ^ counter[1] ^ (key_low + round * 0x9E3779B9U);
        counter[1] = (uint32_t)high;
        counter[2] = (uint32_t)(low >> 32) ^ counter[3] ^ (key_high + round * 0xBB67AE85U);
        counter[3] = (uint32_t)low;
    }
}

TEST(random, uniform_numbers_are_the_top_24_bits_of_philox) {
    uint32_t known[4] = {0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344};
    philox(known, 0xA4093822, 0x299F31D0);
    cr_assert_arr_eq(known, ((uint32_t[]){0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}), 16);
    neap_tensor first = neap_random_uniform(ctx, NEAP_F32, NEAP_SHAPE(4), (neap_key){0, 0});
    EXPECT_VALUES(neap_mul_scalar(first, 0x1p24), 0x6627E8, 0xE169C5, 0xBC57AC, 0x9B00DB);

    const neap_key key = {.stream = 0x299F31D0A4093822, .step = 0x0370734413198A2E};
    struct values expected = new_values(133);
    for (uint32_t i = 0; i < expected.count; i++) {
        uint32_t words[4] = {i / 4, 0, 0x13198A2E, 0x03707344};
        philox(words, 0xA4093822, 0x299F31D0);
        expected.at[i] = (words[i % 4] >> 8) * 0x1p-24;
    }
    EXPECT_SAME_BITS(values_of(neap_random_uniform(ctx, NEAP_F32, NEAP_SHAPE(7, 19), key)),
                     expected);
    EXPECT_SAME_BITS(values_of(neap_random_uniform(ctx, NEAP_F64, NEAP_SHAPE(133), key)), expected);
}

static neap_tensor normal(neap_ctx *ctx, neap_key key) {
    return neap_random_normal(ctx, NEAP_F32, NEAP_SHAPE(DRAWS), key);
}

static double mean_product(neap_tensor x, neap_tensor y) {
    return value_of(neap_mean(neap_mul(x, y)));
}

TEST(random, normal_numbers_have_the_normal_moments_and_unrelated_neighbours) {
    neap_tensor x = normal(ctx, neap_make_key(1)), squares = neap_square(x);
    EXPECT_NEAR(neap_mean(x), margin, 0);
    EXPECT_NEAR(neap_mean(squares), margin * sqrt(2), 1);
    cr_expect_float_eq(mean_product(squares, x), 0, margin * sqrt(15));
    cr_expect_float_eq(mean_product(squares, squares), 3, margin * sqrt(96));
    cr_expect_float_eq(mean_product(neap_slice(x, 0, 1, NEAP_TO_END), neap_slice(x, 0, 0, -1)), 0,
                       margin);
}

TEST(random, different_seeds_folds_and_steps_give_unrelated_numbers) {
    neap_key key = neap_make_key(0), before = neap_call_key(ctx);
    neap_set_step(ctx, 1);
    const neap_key keys[] = {key,
                             neap_make_key(2),
                             neap_fold_key(key, 0),
                             neap_fold_key(key, 1),
                             neap_fold_key(neap_make_key(1), 0),
                             neap_fold_key(neap_fold_key(key, 0), 1),
                             neap_fold_key(neap_fold_key(key, 1), 0),
                             before,
                             neap_call_key(ctx)};
    neap_tensor draws[LENGTH(keys)];
    for (int i = 0; i < LENGTH(keys); i++) {
        draws[i] = normal(ctx, keys[i]);
        for (int j = 0; j < i; j++)
            cr_expect_float_eq(mean_product(draws[i], draws[j]), 0, margin, "keys %d and %d", i, j);
    }
}

static void expect_shares(neap_tensor draws, int low, struct values shares) {
    struct values values = values_of(draws), seen = new_values(shares.count);
    for (int64_t i = 0; i < values.count; i++) {
        int64_t bin = (int64_t)values.at[i] - low;
        cr_assert(bin >= 0 && bin < shares.count && shares.at[bin] > 0, "drew %g", values.at[i]);
        seen.at[bin] += 1.0 / (double)values.count;
    }
    expect_close(HERE, seen, shares, 0, margin / 2);
}

TEST(random, integers_cover_their_range_evenly) {
    neap_key key = neap_make_key(2);
    expect_shares(neap_random_integers(ctx, NEAP_I32, NEAP_SHAPE(DRAWS), -2, 3, key), -2,
                  LIST(0.2, 0.2, 0.2, 0.2, 0.2));
    struct moments widest = moments_of(values_of(
        neap_random_integers(ctx, NEAP_I64, NEAP_SHAPE(DRAWS), INT32_MIN, INT32_MAX, key)));
    cr_expect(widest.low >= INT32_MIN && widest.low < -2.1e9);
    cr_expect(widest.high < INT32_MAX && widest.high > 2.1e9);
}

TEST(random, categories_come_as_often_as_softmax_says) {
    neap_tensor logits = neap_add_scalar(neap_log(VECTOR(ctx, NEAP_F32, 0, 1, 6, 0, 3, 0)), 100);
    neap_tensor draws =
        neap_random_categorical(neap_broadcast(logits, NEAP_SHAPE(DRAWS, 6)), neap_make_key(3));
    EXPECT_SHAPE(draws, DRAWS);
    cr_expect_eq(neap_dtype_of(draws), NEAP_I64);
    expect_shares(draws, 0, LIST(0, 0.1, 0.6, 0, 0.3, 0));
}

TEST(dropout, zeroes_its_rate_and_scales_the_rest) {
    neap_tensor x = neap_full(ctx, NEAP_F32, NEAP_SHAPE(DRAWS), 3);
    expect_shares(neap_apply_dropout(x, 0.25, neap_make_key(4)), 0, LIST(0.25, 0, 0, 0, 0.75));
    EXPECT_CLOSE(neap_apply_dropout(x, 0, neap_make_key(4)), x, 0);
}

TEST(dropout, keeps_no_mask_and_draws_the_same_one_for_backward) {
    neap_tensor x = neap_variable(neap_ones(ctx, NEAP_F32, NEAP_SHAPE(4096)));
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
    neap_tensor y = neap_apply_dropout(x, 0.5, neap_make_key(5)), loss = neap_sum(y);
    struct values forward = values_of(y);
    neap_drop(y);
    cr_expect_lt(neap_live_bytes(ctx, NEAP_MEMORY_WORKING) - before, 2048);
    neap_backward(loss);
    EXPECT_SAME_BITS(values_of(neap_grad(x)), forward);
}
