/* Kernels against the reference at the sizes where a vector, a tile, a cache block or a thread's
 * share begins or ends. */
#include "tests/backends/cpu/contest.h"

/* With its gradients, this is a product in each of three layouts. */
static neap_tensor linear(const neap_tensor *x) {
    return neap_apply_linear(x[0], x[1], x[2]);
}

static neap_tensor product(const neap_tensor *x) {
    return neap_matmul(x[0], x[1]);
}

static neap_tensor product_of_transposes(const neap_tensor *x) {
    return neap_matmul(neap_transpose(x[0], -1, -2), neap_transpose(x[1], -1, -2));
}

TEST_ON_EACH_SET(edges, products_match_for_every_shape_of_tile) {
    struct contest contest = open_contest(device, 1e-5);
    const int widths[] = {1, 4, 7, 9, 16, 17, 33, 49, 64, 65};
    for (int m = 1; m <= 13; m++)
        for (int i = 0; i < LENGTH(widths); i++)
            COMPARE(linear, NEAP_SHAPE(m, 5), NEAP_SHAPE(widths[i], 5), NEAP_SHAPE(widths[i]));
    for (int m = 1; m <= 6; m++) /* deep enough for the unrolled loop, with b read in place */
        COMPARE(product, NEAP_SHAPE(m, 67), NEAP_SHAPE(67, 80));
    close_contest(&contest);
}

static neap_tensor product_of_a_transpose(const neap_tensor *x) {
    return neap_matmul(neap_transpose(x[0], -1, -2), x[1]);
}

TEST_ON_EACH_SET(edges, thin_products_match) {
    struct contest contest = open_contest(device, 5e-5);
    /* Narrow ones past a strip, few long dot products, and rows that end inside a vector. */
    const int sizes[][3] = {{531, 1, 1},  {531, 3, 1}, {300, 270, 8}, {257, 9, 2}, {40, 70, 4},
                            {3, 1100, 4}, {1, 67, 3},  {1, 47, 35},   {4, 784, 9}, {2, 1, 515}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        int m = sizes[i][0], k = sizes[i][1], n = sizes[i][2];
        COMPARE(linear, NEAP_SHAPE(m, k), NEAP_SHAPE(n, k), NEAP_SHAPE(n));
        COMPARE(product, NEAP_SHAPE(m, k), NEAP_SHAPE(k, n));
        COMPARE(product_of_a_transpose, NEAP_SHAPE(2, k, m), NEAP_SHAPE(2, k, n));
    }
    close_contest(&contest);
}

TEST_ON_EACH_SET(edges, products_match_across_blocks_batches_and_threads) {
    struct contest contest = open_contest(device, 5e-5);
    const int sizes[][3] = {
        {49, 256, 257}, {7, 512, 300}, {101, 259, 67}, {1, 256, 300}, {300, 256, 2}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        int m = sizes[i][0], k = sizes[i][1], n = sizes[i][2];
        COMPARE(linear, NEAP_SHAPE(m, k), NEAP_SHAPE(n, k), NEAP_SHAPE(n));
    }
    COMPARE(product, NEAP_SHAPE(2, 50, 256), NEAP_SHAPE(2, 256, 70));
    COMPARE(product, NEAP_SHAPE(130, 9, 33), NEAP_SHAPE(130, 33, 17));
    COMPARE(product_of_transposes, NEAP_SHAPE(261, 256), NEAP_SHAPE(19, 261));
    COMPARE(product, NEAP_SHAPE(5, 3, 131), NEAP_SHAPE(5, 131, 1)); /* as dot products */
    COMPARE(product, NEAP_SHAPE(8, 300), NEAP_SHAPE(300, 528));     /* with a wide b in place */
    COMPARE(product, NEAP_SHAPE(40, 20), NEAP_SHAPE(20, 1536));     /* with a task for each block */
    close_contest(&contest);
}

static neap_tensor padded_convolution(const neap_tensor *x) {
    return neap_apply_convolution(x[0], x[1], x[2], .padding = NEAP_SHAPE(1, 2));
}

static neap_tensor convolution(const neap_tensor *x) {
    return neap_apply_convolution(x[0], x[1], NEAP_NONE);
}

/* Lines of more than one run, the narrowest image, and more than one block; each with a last tile
 * that overlaps, and together with every width of register tile. */
TEST_ON_EACH_SET(edges, winograd_matches_across_runs_blocks_and_channels) {
    struct contest contest = open_contest(device, 5e-5);
    COMPARE(padded_convolution, NEAP_SHAPE(1, 16, 5, 33), NEAP_SHAPE(112, 16, 3, 3),
            NEAP_SHAPE(112));
    COMPARE(padded_convolution, NEAP_SHAPE(4, 32, 6, 4), NEAP_SHAPE(16, 32, 3, 3), NEAP_SHAPE(16));
    COMPARE(convolution, NEAP_SHAPE(6, 16, 11, 13), NEAP_SHAPE(16, 16, 3, 3));
    close_contest(&contest);
}

static neap_tensor causal_attention(const neap_tensor *x) {
    return neap_apply_attention(x[0], x[1], x[2], .causal = true);
}

static neap_tensor masked_attention(const neap_tensor *x) {
    neap_tensor draws =
        noise(x->ctx, NEAP_F32, NEAP_SHAPE(neap_dim(x[1], 0), neap_dim(x[1], 2)), 5);
    neap_tensor mask = neap_less(draws, neap_scalar_like(draws, 0.9));
    /* What padding holds must not matter. */
    neap_tensor is_real = neap_reshape(mask, NEAP_SHAPE(neap_dim(mask, 0), 1, -1, 1));
    neap_tensor value = neap_where(is_real, x[2], neap_scalar_like(x[2], NAN));
    return neap_apply_attention(x[0], x[1], value, .key_mask = mask);
}

TEST_ON_EACH_SET(edges, attention_matches_across_tiles_and_blocks) {
    struct contest contest = open_contest(device, 1e-5);
    const int sizes[][3] = {{1, 97, 3},    {64, 48, 16}, {65, 49, 7},
                            {130, 130, 5}, {17, 145, 9}, {140, 3, 70}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        neap_shape queries = NEAP_SHAPE(2, 2, sizes[i][0], sizes[i][2]);
        neap_shape keys = NEAP_SHAPE(2, 2, sizes[i][1], sizes[i][2]);
        COMPARE(causal_attention, queries, keys, keys);
        COMPARE(masked_attention, queries, keys, keys);
    }
    close_contest(&contest);
}

static neap_tensor layer_norm(const neap_tensor *x) {
    return neap_apply_layer_norm(x[0], x[1], x[2], 1e-2);
}

static neap_tensor norm_of_huge_values(const neap_tensor *x) {
    return neap_apply_rms_norm(neap_mul_scalar(x[0], 0x1p80), NEAP_NONE, 1e-5);
}

static neap_tensor softmax(const neap_tensor *x) {
    return neap_softmax(neap_mul_scalar(x[0], 64), -1);
}

static neap_tensor softmax_of_columns(const neap_tensor *x) {
    return neap_add(neap_softmax(neap_mul_scalar(x[0], 8), 0), neap_log_softmax(x[0], 0));
}

TEST_ON_EACH_SET(edges, row_kernels_match_for_short_long_and_many_rows) {
    struct contest contest = open_contest(device, 3e-5);
    const int sizes[][2] = {{3, 3}, {3, 15}, {3, 17}, {3, 64}, {3, 65}, {2, 20001}, {1100, 33}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        neap_shape shape = NEAP_SHAPE(sizes[i][0], sizes[i][1]), row = NEAP_SHAPE(sizes[i][1]);
        COMPARE(layer_norm, shape, row, row);
        COMPARE(norm_of_huge_values, shape);
        COMPARE(softmax, shape);
        COMPARE(softmax_of_columns, shape);
    }
    close_contest(&contest);
}

static neap_tensor mean(const neap_tensor *x) {
    return neap_mean(neap_add_scalar(x[0], 100), .axes = NEAP_AXES(1));
}

/* Of views that have a gap after each element, and end where their buffer does. */
static neap_tensor stepped_sums(const neap_tensor *x) {
    neap_tensor sums[2];
    for (int step = 2; step <= 3; step++) {
        neap_shape shape = neap_shape_of(x[0]);
        neap_tensor all = neap_repeat_interleave(neap_reshape(x[0], NEAP_SHAPE(-1)), 0, step);
        all = neap_add(
            all, neap_sin(neap_range(x->ctx, neap_dtype_of(all), 0, (double)neap_count(all), 1)));
        sums[step - 2] = mean((neap_tensor[]){
            neap_reshape(neap_slice_step(all, 0, step - 1, NEAP_TO_END, step), shape)});
    }
    return neap_stack(sums, 2, 0);
}

static neap_tensor running_sums(const neap_tensor *x) {
    return neap_add(neap_cumsum(x[0], 1),
                    neap_transpose(neap_cumsum(neap_transpose(x[0], 0, 1), 0), 0, 1));
}

/* Clamping makes ties, and the logarithm NaN. */
static neap_tensor first_extremes(const neap_tensor *x) {
    neap_tensor found[] = {neap_argmax(neap_clamp(x[0], -1, 0.9), .axes = NEAP_AXES(1)),
                           neap_argmin(neap_log(neap_add_scalar(x[0], 0.9)), .axes = NEAP_AXES(1))};
    return neap_concatenate(found, 2, 0);
}

/* With ties, with a rare NaN, and with zeros whose sign a division shows. */
static neap_tensor extremes(const neap_tensor *x) {
    neap_tensor zeros = neap_mul(neap_relu(neap_add_scalar(x[0], 0x1p-13 - 1)), x[0]);
    neap_tensor found[] = {
        neap_max(neap_clamp(x[0], -1, 0.9), .axes = NEAP_AXES(1)),
        neap_detach(neap_min(neap_log(neap_add_scalar(x[0], 1 - 0x1p-13)), .axes = NEAP_AXES(1))),
        neap_detach(neap_div(neap_scalar_like(x[0], 1), neap_min(zeros, .axes = NEAP_AXES(1))))};
    return neap_concatenate(found, 3, 0);
}

TEST_ON_EACH_SET(edges, reductions_match_however_they_are_cut_up) {
    struct contest contest = open_contest(device, 1e-6);
    const int sizes[][3] = {{5, 3, 1},    {5, 37, 1},   {1, 100001, 1}, {2, 9001, 5}, {1, 300, 257},
                            {40, 65, 19}, {300, 31, 1}, {40, 1301, 1},  {3, 6, 1100}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        COMPARE(mean, NEAP_SHAPE(sizes[i][0], sizes[i][1], sizes[i][2]));
        COMPARE(stepped_sums, NEAP_SHAPE(sizes[i][0], sizes[i][1], sizes[i][2]));
        COMPARE(running_sums, NEAP_SHAPE(sizes[i][0], sizes[i][1], sizes[i][2]));
        COMPARE(extremes, NEAP_SHAPE(sizes[i][0], sizes[i][1], sizes[i][2]));
        COMPARE(first_extremes, NEAP_SHAPE(sizes[i][0], sizes[i][1], sizes[i][2]));
    }
    close_contest(&contest);
}

static neap_tensor transposed_copy(const neap_tensor *x) {
    return neap_copy(neap_transpose(x[0], -1, -2));
}

static neap_tensor strided_difference(const neap_tensor *x) {
    neap_tensor column = neap_slice(x[0], -1, 0, 1);
    return neap_sub(neap_detach(neap_slice_step(x[0], -1, 1, NEAP_TO_END, 2)), neap_detach(column));
}

static neap_tensor dropout(const neap_tensor *x) {
    return neap_apply_dropout(x[0], 0.3, neap_make_key(7));
}

static neap_tensor uniform(const neap_tensor *x) {
    return neap_random_uniform(x->ctx, NEAP_F32, neap_shape_of(x[0]), neap_make_key(7));
}

static neap_tensor normal(const neap_tensor *x) {
    return neap_random_normal(x->ctx, NEAP_F32, neap_shape_of(x[0]), neap_make_key(7));
}

TEST_ON_EACH_SET(edges, moves_and_random_numbers_have_the_reference_bits) {
    struct contest contest = open_contest(device, 0);
    const int sizes[][3] = {{1, 1, 3}, {2, 4, 16}, {3, 67, 131}, {7, 1501, 7}, {1, 33, 2100}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        neap_shape shape = NEAP_SHAPE(sizes[i][0], sizes[i][1], sizes[i][2]);
        COMPARE(transposed_copy, shape);
        COMPARE(strided_difference, shape);
        COMPARE(dropout, shape);
        COMPARE(uniform, shape);
        COMPARE(normal, shape);
    }
    close_contest(&contest);
}

static int64_t wanted_ranks; /* for the next function */

/* Of floats with ties and NaN, and of integers, from both ends. */
static neap_tensor rankings(const neap_tensor *x) {
    neap_tensor whole = neap_cast(neap_mul_scalar(x[0], 40), NEAP_I32), found[4];
    neap_tensor roots = neap_sqrt(neap_add_scalar(neap_cast(whole, neap_dtype_of(x[0])), 38));
    for (int i = 0; i < LENGTH(found); i++)
        neap_top_k(i < 2 ? roots : whole, wanted_ranks, .smallest = i % 2, .indices = found + i);
    return neap_concatenate(found, LENGTH(found), 0);
}

TEST_ON_EACH_SET(edges, rankings_match_for_one_a_few_and_all) {
    struct contest contest = open_contest(device, 0);
    const int sizes[][3] = {{3, 5, 5},    {300, 4, 2},   {9, 16, 7},   {70, 183, 5},
                            {2, 3001, 1}, {2, 1500, 50}, {2, 300, 300}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        wanted_ranks = sizes[i][2];
        COMPARE(rankings, NEAP_SHAPE(sizes[i][0], sizes[i][1]));
    }
    close_contest(&contest);
}

/* The largest elements are far from the diagonal, so every column swaps rows. */
static neap_tensor solutions(const neap_tensor *x) {
    int64_t size = neap_dim(x[0], -1);
    neap_tensor a =
        neap_add(x[0], neap_mul_scalar(neap_eye(x->ctx, neap_dtype_of(x[0]), size), (double)size));
    neap_tensor triangles = neap_add(neap_solve_triangular(a, x[1]),
                                     neap_solve_triangular(neap_mul_scalar(x[0], 0.1), x[1],
                                                           .lower = true, .unit_diagonal = true));
    return neap_add(neap_solve(neap_roll(a, -2, 5), x[1]), triangles);
}

TEST_ON_EACH_SET(edges, systems_match_across_panels_and_a_repeated_row_is_singular) {
    struct contest contest = open_contest(device, 1e-5);
    const int sizes[][2] = {{8, 1}, {17, 3}, {35, 1}, {50, 41}, {61, 3}, {20, 75}};
    for (int i = 0; i < LENGTH(sizes); i++)
        COMPARE(solutions, NEAP_SHAPE(3, sizes[i][0], sizes[i][0]),
                NEAP_SHAPE(3, sizes[i][0], sizes[i][1]));
    neap_ctx *ctx = contest.contenders[0];
    neap_tensor rows = noise(ctx, NEAP_F64, NEAP_SHAPE(49, 50), 1);
    neap_tensor a = neap_concatenate((neap_tensor[]){rows, neap_slice(rows, 0, 7, 8)}, 2, 0);
    EXPECT_REFUSED(neap_inverse(a), ARGUMENT, "singular");
    EXPECT_REFUSED(neap_solve_triangular(neap_triu(a, 1), a), ARGUMENT, "singular");
    close_contest(&contest);
}

static neap_tensor cuts(const neap_tensor *x) {
    neap_shape side = NEAP_SHAPE(neap_dim(x[0], -2), neap_dim(x[0], -1));
    neap_tensor parts[] = {
        neap_tril(x[0], -2), neap_triu(x[0], 3),
        neap_apply_random_crop(x[0], side, 4, neap_make_key(3)), neap_flip(x[0], -1),
        neap_flip(neap_slice_step(neap_repeat(x[0], -1, 2), -1, 1, NEAP_TO_END, 2), -1)};
    return neap_stack(parts, LENGTH(parts), -1);
}

static neap_tensor slices(const neap_tensor *x) {
    neap_tensor y = neap_neg(x[0]);
    for (int axis = 0; axis < 3; axis++)
        y = neap_slice(y, axis, axis % 2, axis % 2 ? NEAP_TO_END : -1);
    return y;
}

static neap_tensor picks(const neap_tensor *x) {
    neap_shape shape = neap_shape_of(x[0]);
    int32_t size = (int32_t)shape.dims[1];
    shape.dims[1] = 7;
    return neap_detach(neap_gather(
        x[0], 1, neap_random_integers(x->ctx, NEAP_I32, shape, 0, size, neap_make_key(1))));
}

TEST_ON_EACH_SET(edges, triangles_crops_flips_slices_and_picks_have_the_reference_bits) {
    struct contest contest = open_contest(device, 0);
    const int sizes[][3] = {{9, 2, 3}, {2, 9001, 2}, {3, 5, 4001}, {5, 97, 101}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        COMPARE(cuts, NEAP_SHAPE(sizes[i][0], sizes[i][1], sizes[i][2]));
        COMPARE(slices, NEAP_SHAPE(sizes[i][0], sizes[i][1], sizes[i][2]));
    }
    COMPARE(picks, NEAP_SHAPE(3, 300, 333)); /* in strips of the table */
    COMPARE(picks, NEAP_SHAPE(9000, 5, 1));
    close_contest(&contest);
}
