/* Kernels against the reference at the sizes where a vector, a tile, a cache block or a thread's
 * share begins or ends, on one thread, on three, and on more than there is work for. */
#include "tests/backends/cpu/sets.h"

enum { MOST_INPUTS = 3, CONTENDERS = 3 };

struct contest {
    neap_ctx *reference, *contenders[CONTENDERS];
    double tolerance;
};

/* An op on noise of the given shapes, of which the unused ones have rank 0. */
struct edge {
    neap_tensor (*op)(const neap_tensor *inputs);
    neap_shape shapes[MOST_INPUTS];
    neap_dtype dtype;
};

static struct contest open_contest(const char *device, double tolerance) {
    const int threads[CONTENDERS] = {1, 3, 16};
    struct contest contest = {open_with_threads("reference", 0), .tolerance = tolerance};
    for (int i = 0; i < CONTENDERS; i++)
        contest.contenders[i] = open_with_threads(device, threads[i]);
    return contest;
}

static void close_contest(const struct contest *contest) {
    close_context(contest->reference);
    for (int i = 0; i < CONTENDERS; i++)
        close_context(contest->contenders[i]);
}

/* The output and then the gradients, end to end. */
static struct values results_of(neap_ctx *ctx, const struct edge *edge) {
    neap_scope scope = neap_scope_open(ctx);
    neap_tensor inputs[MOST_INPUTS] = {{0}};
    int count = 0;
    for (; count < MOST_INPUTS && edge->shapes[count].rank > 0; count++)
        inputs[count] =
            neap_variable(noise(ctx, edge->dtype, edge->shapes[count], (uint64_t)count));
    neap_tensor output = edge->op(inputs);
    struct values results = values_of(output);
    if (neap_needs_grad(output)) {
        neap_backward_from(output, noise(ctx, edge->dtype, neap_shape_of(output), 9));
        for (int i = 0; i < count; i++)
            results = join_values(results, values_of(neap_grad(inputs[i])));
    }
    neap_scope_close(scope);
    return results;
}

static void compare(const struct contest *contest, struct edge edge) {
    const char *where = "shapes";
    for (int i = 0; i < MOST_INPUTS; i++)
        for (int axis = 0; axis < edge.shapes[i].rank; axis++)
            where = text("%s%c%d", where, axis ? 'x' : ' ', (int)edge.shapes[i].dims[axis]);
    struct values expected = results_of(contest->reference, &edge);
    for (int i = 0; i < CONTENDERS; i++)
        expect_close(text("%s in context %d", where, i), results_of(contest->contenders[i], &edge),
                     expected, contest->tolerance, contest->tolerance);
    free_scratch();
}

#define COMPARE(op, ...) compare(&contest, (struct edge){op, {__VA_ARGS__}, NEAP_F32})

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

/* Rows of 256 or 512 elements take our own product, and the others oneDNN's if it is there. */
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
    contest.tolerance = 1e-12;
    compare(&contest, (struct edge){linear,
                                    {NEAP_SHAPE(70, 130), NEAP_SHAPE(101, 130), NEAP_SHAPE(101)},
                                    NEAP_F64});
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
    neap_tensor value = neap_where(is_real, x[2], neap_scalar_like(draws, NAN));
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

TEST_ON_EACH_SET(edges, row_kernels_match_for_short_long_and_many_rows) {
    struct contest contest = open_contest(device, 3e-5);
    const int sizes[][2] = {{3, 3}, {3, 15}, {3, 17}, {3, 64}, {3, 65}, {2, 20001}, {1100, 33}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        neap_shape shape = NEAP_SHAPE(sizes[i][0], sizes[i][1]), row = NEAP_SHAPE(sizes[i][1]);
        COMPARE(layer_norm, shape, row, row);
        COMPARE(norm_of_huge_values, shape);
        COMPARE(softmax, shape);
    }
    close_contest(&contest);
}

static neap_tensor mean(const neap_tensor *x) {
    return neap_mean(neap_add_scalar(x[0], 100), .axes = NEAP_AXES(1));
}

/* Clamping makes ties, and the logarithm NaN. */
static neap_tensor first_extremes(const neap_tensor *x) {
    neap_tensor found[] = {neap_argmax(neap_clamp(x[0], -1, 0.9), .axes = NEAP_AXES(1)),
                           neap_argmin(neap_log(neap_add_scalar(x[0], 0.9)), .axes = NEAP_AXES(1))};
    return neap_concatenate(found, 2, 0);
}

TEST_ON_EACH_SET(edges, reductions_match_however_they_are_cut_up) {
    struct contest contest = open_contest(device, 1e-6);
    const int sizes[][3] = {{5, 3, 1},    {5, 37, 1},    {1, 100001, 1},
                            {2, 9001, 5}, {1, 300, 257}, {40, 65, 19}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        COMPARE(mean, NEAP_SHAPE(sizes[i][0], sizes[i][1], sizes[i][2]));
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
