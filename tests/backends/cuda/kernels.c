/* The sizes at which CUDA kernels take a path that the op table does not reach. */
#include "tests/backends/cuda/emulated.h"

typedef neap_tensor function(const neap_tensor *inputs);

enum { MOST_INPUTS = 3 };

struct inputs {
    neap_shape shapes[MOST_INPUTS]; /* those of rank 0 are absent */
    int offset;                     /* in elements, from the start of each one's buffer */
};

#define INPUTS(...) ((struct inputs){.shapes = {__VA_ARGS__}})

/* The output and each input's gradient, end to end. */
static struct values evaluate(neap_ctx *ctx, neap_dtype dtype, function *call,
                              struct inputs given) {
    neap_scope scope = neap_scope_open(ctx);
    neap_tensor buffers[MOST_INPUTS], inputs[MOST_INPUTS];
    int count = 0;
    for (; count < MOST_INPUTS && given.shapes[count].rank > 0; count++) {
        neap_shape shape = given.shapes[count];
        neap_tensor parts[] = {neap_zeros(ctx, dtype, NEAP_SHAPE(given.offset)),
                               noise(ctx, dtype, NEAP_SHAPE(elements_in(shape)), count + 1)};
        buffers[count] = neap_variable(neap_concatenate(parts, 2, 0));
        inputs[count] =
            neap_reshape(neap_slice(buffers[count], 0, given.offset, NEAP_TO_END), shape);
    }
    neap_tensor output = call(inputs);
    struct values all = values_of(output);
    neap_backward_from(output, noise(ctx, dtype, neap_shape_of(output), 9));
    for (int i = 0; i < count; i++)
        all = join_values(
            all, values_of(neap_slice(neap_grad(buffers[i]), 0, given.offset, NEAP_TO_END)));
    neap_scope_close(scope);
    return all;
}

static void expect_like_reference(neap_ctx *ctx, function *call, struct inputs given) {
    neap_ctx *reference = OPEN_ON("reference", .seed = 1);
    for (neap_dtype dtype = NEAP_F32; dtype <= NEAP_F64; dtype++) {
        double tolerance = dtype == NEAP_F32 ? 1e-5 : 1e-12;
        struct values expected = evaluate(reference, dtype, call, given);
        expect_close(text("%s in %s", HERE, neap_dtype_name(dtype)),
                     evaluate(ctx, dtype, call, given), expected, tolerance,
                     tolerance * largest_magnitude(expected));
    }
    close_context(reference);
}

static neap_tensor attend_causally(const neap_tensor *x) {
    return neap_apply_attention(x[0], x[1], x[2], .causal = true);
}

static neap_tensor apply_linear(const neap_tensor *x) {
    return neap_apply_linear(x[0], x[1], x[2]);
}

static neap_tensor multiply(const neap_tensor *x) {
    return neap_matmul(x[0], x[1]);
}

static neap_tensor sum_rows(const neap_tensor *x) {
    return neap_sum(x[0], .axes = NEAP_AXES(0));
}

static neap_tensor sum_columns(const neap_tensor *x) {
    return neap_sum(x[0], .axes = NEAP_AXES(1));
}

static neap_tensor normalise(const neap_tensor *x) {
    return neap_softmax(neap_gelu(neap_apply_layer_norm(x[0], x[1], x[2], 1e-5)), -1);
}

TEST(kernels, attention_takes_heads_wider_than_a_tile) {
    neap_shape queries = NEAP_SHAPE(1, 1, 21, 133), keys = NEAP_SHAPE(1, 1, 66, 133);
    expect_like_reference(ctx, attend_causally, INPUTS(queries, keys, keys));
}

TEST(kernels, attention_takes_lengths_that_fill_whole_tiles) {
    neap_shape shape = NEAP_SHAPE(1, 1, 128, 4);
    expect_like_reference(ctx, attend_causally, INPUTS(shape, shape, shape));
}

TEST(kernels, attention_ignores_what_masked_keys_hold) {
    neap_shape shape = NEAP_SHAPE(1, 1, 2, 1);
    for (neap_precision precision = NEAP_PRECISION_F32; precision <= NEAP_PRECISION_BF16;
         precision++) {
        neap_set_precision(ctx, precision);
        neap_tensor query = neap_variable(TENSOR(ctx, NEAP_F32, shape, 1, 2));
        neap_tensor out = neap_apply_attention(
            query, TENSOR(ctx, NEAP_F32, shape, NAN, 3), TENSOR(ctx, NEAP_F32, shape, INFINITY, 5),
            .key_mask = TENSOR(ctx, NEAP_BOOL, NEAP_SHAPE(1, 2), 0, 1));
        EXPECT_VALUES(out, 5, 5);
        neap_backward(neap_sum(out));
        EXPECT_VALUES(neap_grad(query), 0, 0);
    }
}

TEST(kernels, a_sum_down_long_columns_takes_three_passes) {
    expect_like_reference(ctx, sum_rows, INPUTS(NEAP_SHAPE(256 * 256 + 3, 2)));
}

TEST(kernels, a_block_sums_one_line_after_another) {
    expect_like_reference(ctx, sum_columns, INPUTS(NEAP_SHAPE(70, 300)));
}

TEST(kernels, a_linear_layer_matches_the_reference) {
    expect_like_reference(ctx, apply_linear,
                          INPUTS(NEAP_SHAPE(5, 6), NEAP_SHAPE(7, 6), NEAP_SHAPE(7)));
}

TEST(kernels, a_product_takes_more_batches_than_a_grid_has_layers) {
    expect_like_reference(ctx, multiply, INPUTS(NEAP_SHAPE(65541, 1, 2), NEAP_SHAPE(65541, 2, 1)));
}

TEST(kernels, products_are_right_after_their_plans_are_evicted) {
    neap_ctx *unguarded = OPEN();
    for (int round = 0; round < 2; round++) {
        for (int64_t length = 1; length <= 300; length++) {
            neap_tensor ones = neap_ones(unguarded, NEAP_F32, NEAP_SHAPE(length));
            EXPECT_VALUES(neap_matmul(ones, ones), (double)length);
        }
    }
    close_context(unguarded);
}

TEST(kernels, bits_do_not_depend_on_alignment) {
    neap_shape heads = NEAP_SHAPE(1, 1, 9, 8), row = NEAP_SHAPE(1200);
    const struct {
        function *call;
        struct inputs inputs;
    } cases[] = {
        {attend_causally, INPUTS(heads, heads, heads)},
        {apply_linear, INPUTS(NEAP_SHAPE(40, 256), NEAP_SHAPE(32, 256), NEAP_SHAPE(32))},
        {normalise, INPUTS(NEAP_SHAPE(3, 1200), row, row)},
        {sum_columns, INPUTS(NEAP_SHAPE(3, 1200))},
    };
    for (int i = 0; i < LENGTH(cases); i++) {
        struct inputs shifted = cases[i].inputs;
        shifted.offset = 1;
        EXPECT_SAME_BITS(evaluate(ctx, NEAP_F32, cases[i].call, shifted),
                         evaluate(ctx, NEAP_F32, cases[i].call, cases[i].inputs));
    }
}

/* The runs start and end at, before and after the edges of the stretches that they are summed
 * in. */
TEST(kernels, an_embedding_gradient_counts_runs_of_any_length) {
    const int runs[] = {64, 1, 63, 128, 0, 65, 700, 3};
    struct values indices = new_values(1024);
    for (int row = 0, at = 0; row < LENGTH(runs); row++)
        for (int i = 0; i < runs[row]; i++)
            indices.at[at++ * 37 % 1024] = row;
    neap_tensor table = neap_variable(neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(LENGTH(runs), 5)));
    neap_backward(neap_sum(neap_apply_embedding(vector_of(ctx, NEAP_I32, indices), table)));
    EXPECT_VALUES(neap_slice(neap_grad(table), 1, 4, 5), 64, 1, 63, 128, 0, 65, 700, 3);
}

static struct values draw(neap_ctx *ctx) {
    neap_key key = neap_make_key(7);
    neap_shape shape = NEAP_SHAPE(1001);
    neap_tensor parts[] = {
        neap_random_uniform(ctx, NEAP_F32, shape, key),
        neap_random_normal(ctx, NEAP_F32, shape, key),
        neap_random_integers(ctx, NEAP_F32, shape, -5, 1000, key),
        neap_apply_dropout(neap_ones(ctx, NEAP_F32, shape), 0.5, key),
    };
    return values_of(neap_concatenate(parts, LENGTH(parts), 0));
}

TEST(kernels, a_key_gives_the_same_bits_as_on_the_cpu) {
    neap_ctx *cpu = OPEN_ON("cpu", .seed = 1);
    EXPECT_SAME_BITS(draw(ctx), draw(cpu));
    close_context(cpu);
}

static double product_of_fine_numbers(neap_ctx *ctx) {
    neap_shape shape = NEAP_SHAPE(256, 256);
    neap_tensor fine = neap_full(ctx, NEAP_F32, shape, 1 + 0x1p-13);
    return value_of(neap_max(neap_matmul(fine, neap_ones(ctx, NEAP_F32, shape))));
}

TEST(kernels, only_tf32_rounds_the_operands_of_a_product) {
    require_tensor_cores(ctx);
    neap_ctx *rounding = OPEN(.precision = NEAP_PRECISION_TF32);
    cr_expect_eq(product_of_fine_numbers(ctx), 256 * (1 + 0x1p-13));
    cr_expect_eq(product_of_fine_numbers(rounding), 256);
    close_context(rounding);
}

TEST(kernels, an_index_past_two_to_the_32_is_reached) {
    if (is_emulated())
        skip_test("it needs 4 GiB of a real GPU");
    int64_t last = ((int64_t)1 << 32) + 4;
    neap_tensor bytes = neap_zeros(ctx, NEAP_U8, NEAP_SHAPE(last + 1));
    neap_assign(neap_slice(bytes, 0, last, NEAP_TO_END), neap_scalar(ctx, NEAP_U8, 1));
    EXPECT_VALUES(neap_argmax(bytes), (double)last);
}
