/* Known values of the ops that reduce, multiply and rearrange. */
#include "tests/support/support.h"

TEST(reductions, reduce_the_listed_axes) {
    neap_tensor x = counting(ctx, NEAP_F32, NEAP_SHAPE(2, 2, 3));
    EXPECT_VALUES(neap_sum(x), 66);
    EXPECT_VALUES(neap_sum(x, .axes = NEAP_AXES(1)), 3, 5, 7, 15, 17, 19);
    EXPECT_VALUES(neap_mean(x, .axes = NEAP_AXES(-1, 0)), 4, 7);
    EXPECT_VALUES(neap_max(x, .axes = NEAP_AXES(0, 1)), 9, 10, 11);
    EXPECT_VALUES(neap_min(x, .axes = NEAP_AXES(2)), 0, 3, 6, 9);
    cr_expect_eq(neap_rank(neap_sum(x)), 0);
    EXPECT_SHAPE(neap_sum(x, .axes = NEAP_AXES(1)), 2, 3);
    EXPECT_SHAPE(neap_sum(x, .axes = NEAP_AXES(1), .keep_dims = true), 2, 1, 3);
    EXPECT_SHAPE(neap_argmin(x, .keep_dims = true), 1, 1, 1);
}

TEST(reductions, sums_of_integers_and_bools_are_int64) {
    neap_tensor bytes = neap_sum(VECTOR(ctx, NEAP_U8, 200, 200));
    cr_expect_eq(neap_dtype_of(bytes), NEAP_I64);
    EXPECT_VALUES(bytes, 400);
    EXPECT_VALUES(neap_sum(VECTOR(ctx, NEAP_I32, INT32_MAX, INT32_MAX)), 2.0 * INT32_MAX);
    EXPECT_VALUES(neap_sum(VECTOR(ctx, NEAP_BOOL, 1, 0, 1)), 2);
}

TEST(reductions, a_long_f32_sum_does_not_drift) {
    int count = heavy(3000000, 100000);
    neap_tensor tenths = neap_full(ctx, NEAP_F32, NEAP_SHAPE(count, 2), 0.1);
    EXPECT_NEAR(neap_mean(tenths), 1e-6, 0.1);
    EXPECT_NEAR(neap_mean(tenths, .axes = NEAP_AXES(0)), 1e-6, 0.1, 0.1);
}

TEST(reductions, positions_count_row_major_to_the_first_extreme) {
    neap_tensor x = TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 3), 1, 7, 0, 7, 0, 7);
    EXPECT_VALUES(neap_argmax(x), 1);
    EXPECT_VALUES(neap_argmin(x), 2);
    EXPECT_VALUES(neap_argmax(x, .axes = NEAP_AXES(1)), 1, 0);
    EXPECT_VALUES(neap_argmin(x, .axes = NEAP_AXES(1, 0)), 2);
    EXPECT_VALUES(neap_argmin(neap_transpose(x, 0, 1)), 3);
    cr_expect_eq(neap_dtype_of(neap_argmax(x)), NEAP_I64);
}

TEST(reductions, nan_is_the_most_extreme_value) {
    neap_tensor x = VECTOR(ctx, NEAP_F32, INFINITY, NAN, -INFINITY, NAN);
    EXPECT_VALUES(neap_max(x), NAN);
    EXPECT_VALUES(neap_min(x), NAN);
    EXPECT_VALUES(neap_argmax(x), 1);
    EXPECT_VALUES(neap_argmin(x), 1);
    EXPECT_VALUES(neap_argmax(VECTOR(ctx, NEAP_F32, -INFINITY, -INFINITY)), 0);
}

TEST(reductions, equal_extremes_share_the_gradient) {
    neap_tensor x = neap_variable(TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 3), 5, 1, 5, 2, 3, 1));
    neap_backward(neap_sum(neap_max(x, .axes = NEAP_AXES(1))));
    EXPECT_VALUES(neap_grad(x), 0.5, 0, 0.5, 0, 1, 0);
}

TEST(reductions, over_no_elements_a_sum_is_zero_a_mean_nan_and_an_extreme_an_error) {
    neap_tensor x = neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(2, 0));
    EXPECT_VALUES(neap_sum(x, .axes = NEAP_AXES(1)), 0, 0);
    EXPECT_VALUES(neap_mean(x), NAN);
    EXPECT_REFUSED(neap_max(x), SHAPE, "max", "[2, 0]");
    EXPECT_REFUSED(neap_argmin(x, .axes = NEAP_AXES(1)), SHAPE, "argmin", "[2, 0]");
    EXPECT_SHAPE(neap_max(x, .axes = NEAP_AXES(0)), 0);
}

TEST(matmul, multiplies_matrices_vectors_and_broadcast_batches) {
    neap_tensor matrix = counting(ctx, NEAP_F32, NEAP_SHAPE(2, 3));
    neap_tensor two = VECTOR(ctx, NEAP_F32, 1, 10), three = VECTOR(ctx, NEAP_F32, 1, 10, 100);
    EXPECT_VALUES(neap_matmul(matrix, counting(ctx, NEAP_F32, NEAP_SHAPE(3, 2))), 10, 13, 28, 40);
    EXPECT_VALUES(neap_matmul(matrix, three), 210, 543);
    EXPECT_VALUES(neap_matmul(two, matrix), 30, 41, 52);
    EXPECT_VALUES(neap_matmul(two, two), 101);
    EXPECT_SHAPE(neap_matmul(two, matrix), 3);
    cr_expect_eq(neap_rank(neap_matmul(two, two)), 0);

    neap_tensor batches = neap_matmul(counting(ctx, NEAP_F32, NEAP_SHAPE(2, 1, 1, 2)),
                                      counting(ctx, NEAP_F32, NEAP_SHAPE(3, 2, 1)));
    EXPECT_SHAPE(batches, 2, 3, 1, 1);
    EXPECT_VALUES(batches, 1, 3, 5, 3, 13, 23);
}

TEST(matmul, over_an_empty_inner_axis_gives_zeros) {
    neap_tensor x = neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(2, 0));
    EXPECT_VALUES(neap_matmul(x, neap_transpose(x, 0, 1)), 0, 0, 0, 0);
    EXPECT_VALUES(neap_apply_linear(x, x, VECTOR(ctx, NEAP_F32, 3, 4)), 3, 4, 3, 4);
}

TEST(views, rearrange_as_numpy_does) {
    neap_tensor x = counting(ctx, NEAP_I32, NEAP_SHAPE(2, 2, 3));
    neap_tensor permuted = neap_permute(x, NEAP_AXES(2, 0, 1));
    EXPECT_SHAPE(permuted, 3, 2, 2);
    EXPECT_VALUES(permuted, 0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11);
    EXPECT_VALUES(neap_reshape(permuted, NEAP_SHAPE(2, -1)), 0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11);
    EXPECT_SHAPE(neap_reshape(x, NEAP_SHAPE(-1, 1, 4)), 3, 1, 4);
    EXPECT_VALUES(neap_transpose(x, 0, -2), 0, 1, 2, 6, 7, 8, 3, 4, 5, 9, 10, 11);
    EXPECT_VALUES(neap_broadcast(counting(ctx, NEAP_U8, NEAP_SHAPE(2, 1)), NEAP_SHAPE(2, 2, 2)), 0,
                  0, 1, 1, 0, 0, 1, 1);
}

TEST(views, slices_take_negative_bounds_and_steps) {
    neap_tensor x = counting(ctx, NEAP_F32, NEAP_SHAPE(7));
    EXPECT_VALUES(neap_slice(x, 0, 2, 4), 2, 3);
    EXPECT_VALUES(neap_slice(x, -1, -2, NEAP_TO_END), 5, 6);
    EXPECT_VALUES(neap_slice_step(x, 0, 1, -1, 2), 1, 3, 5);
    EXPECT_VALUES(neap_slice_step(neap_slice_step(x, 0, 0, 7, 2), 0, 1, NEAP_TO_END, 2), 2, 6);
    EXPECT_VALUES(neap_slice_step(x, 0, 3, NEAP_TO_END, INT64_MAX), 3);
    EXPECT_SHAPE(neap_slice(x, 0, 7, 7), 0);
}

TEST(views, share_memory_and_copies_do_not) {
    neap_tensor x = counting(ctx, NEAP_F32, NEAP_SHAPE(2, 3));
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS);
    neap_tensor column = neap_slice(neap_transpose(x, 0, 1), 0, 1, 2);
    neap_tensor flat = neap_reshape(x, NEAP_SHAPE(6));
    neap_tensor repeated = neap_broadcast(column, NEAP_SHAPE(2, 2));
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS), before);

    neap_tensor copy = neap_copy(x), cast = neap_cast(x, NEAP_F32);
    neap_assign(column, VECTOR(ctx, NEAP_F32, 10, 40));
    EXPECT_VALUES(flat, 0, 10, 2, 3, 40, 5);
    EXPECT_VALUES(repeated, 10, 40, 10, 40);
    EXPECT_VALUES(copy, 0, 1, 2, 3, 4, 5);
    EXPECT_VALUES(cast, 0, 1, 2, 3, 4, 5);
}

static neap_tensor random_view(neap_tensor x, uint64_t *state) {
    int axis = next_below(state, neap_rank(x));
    switch (next_below(state, 3)) {
    case 0: return neap_transpose(x, axis, next_below(state, neap_rank(x)));
    case 1: return neap_slice_step(x, axis, 0, NEAP_TO_END, 1 + next_below(state, 2));
    default: return neap_slice(x, axis, next_below(state, (int)neap_dim(x, axis)), NEAP_TO_END);
    }
}

static neap_shape random_factors(int64_t count, uint64_t *state) {
    neap_shape shape = {0};
    for (int tries = 0; tries < 6; tries++) {
        int factor = 1 + next_below(state, 4);
        if (count % factor == 0) {
            shape.dims[shape.rank++] = factor;
            count /= factor;
        }
    }
    shape.dims[shape.rank++] = count;
    return shape;
}

TEST(views, reshaping_any_view_keeps_the_row_major_order) {
    uint64_t state = 1;
    neap_tensor view = counting(ctx, NEAP_I32, NEAP_SHAPE(4, 2, 6, 4));
    for (int round = 0; round < heavy(300, 40); round++) {
        neap_scope scope = neap_scope_open(ctx);
        neap_tensor x = view;
        for (int step = 0; step < 3; step++) {
            neap_tensor strided = random_view(x, &state);
            x = neap_reshape(strided, random_factors(neap_count(strided), &state));
            EXPECT_SAME_BITS(values_of(x), values_of(strided));
        }
        neap_scope_close(scope);
    }
}

TEST(views, concatenate_undoes_split) {
    neap_tensor x = counting(ctx, NEAP_F32, NEAP_SHAPE(2, 4)), parts[3];
    cr_assert_eq(neap_split(x, -1, (const int64_t[]){1, 0, 3}, 3, parts), NEAP_OK);
    EXPECT_VALUES(parts[0], 0, 4);
    EXPECT_SHAPE(parts[1], 2, 0);
    EXPECT_VALUES(parts[2], 1, 2, 3, 5, 6, 7);
    EXPECT_VALUES(neap_concatenate(parts, 3, 1), 0, 1, 2, 3, 4, 5, 6, 7);
    cr_assert_eq(neap_split(x, 1, NULL, 2, parts), NEAP_OK);
    EXPECT_VALUES(neap_concatenate(parts, 2, 0), 0, 1, 4, 5, 2, 3, 6, 7);
}

TEST(views, concatenate_takes_more_parts_than_a_layer_has_ports) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 2)), parts[100];
    for (int i = 0; i < LENGTH(parts); i++)
        parts[i] = neap_mul_scalar(x, i);
    neap_tensor joined = neap_concatenate(parts, LENGTH(parts), 0);
    EXPECT_CLOSE(joined, neap_mul_scalar(counting(ctx, NEAP_F32, NEAP_SHAPE(100)), 2), 0);
    neap_backward(neap_sum(joined));
    EXPECT_VALUES(neap_grad(x), 4950);
}

TEST(indexing, gather_picks_along_one_axis) {
    neap_tensor x = counting(ctx, NEAP_F32, NEAP_SHAPE(2, 3));
    EXPECT_VALUES(neap_gather(x, 1, TENSOR(ctx, NEAP_I64, NEAP_SHAPE(2, 2), 2, 2, 1, 0)), 2, 2, 4,
                  3);
    EXPECT_VALUES(neap_gather(x, 0, TENSOR(ctx, NEAP_U8, NEAP_SHAPE(1, 3), 1, 0, 1)), 3, 1, 5);
}

TEST(indexing, a_row_that_is_looked_up_twice_gets_both_gradients) {
    neap_tensor table = neap_variable(counting(ctx, NEAP_F32, NEAP_SHAPE(3, 2)));
    neap_tensor rows = neap_apply_embedding(VECTOR(ctx, NEAP_I32, 2, 0, 2), table);
    EXPECT_VALUES(rows, 4, 5, 0, 1, 4, 5);
    neap_backward_from(rows, counting(ctx, NEAP_F32, NEAP_SHAPE(3, 2)));
    EXPECT_VALUES(neap_grad(table), 2, 3, 0, 0, 4, 6);
}
