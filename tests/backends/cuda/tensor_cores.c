/* Attention in bf16. The reference does not round, so it is given operands that need no
 * rounding, and what then differs is the rounding of the weights and their gradients. */
#include "backends/kernels/math/bf16.h"
#include "tests/backends/cuda/emulated.h"

enum { QUERY, KEY, VALUE, BIAS, OUT, RESULT_COUNT };

struct problem {
    const char *name;
    int64_t batch, heads, key_heads, queries, keys, width, window;
    bool causal, masked;
    neap_shape bias; /* of rank 0 for none */
    double dropout;
    int64_t sequence; /* the length of those that are packed together, or 0 */
};

/* Between them they have clear tiles and edges of every kind, at each width. The last is for the
 * kernels that take any shape. */
static const struct problem PROBLEMS[] = {
    {"causal", 1, 1, 1, 140, 140, 64, .causal = true},
    {"plain", 1, 1, 1, 17, 70, 24, .window = 0},
    {"grouped", 2, 2, 1, 19, 37, 8, .masked = true, .dropout = 0.3},
    {"window", 1, 1, 1, 70, 215, 16, .window = 140},
    {"packed", 1, 1, 1, 270, 270, 8, .causal = true, .sequence = 131},
    {"a chunk", 1, 2, 2, 33, 101, 128, .causal = true, .dropout = 0.2, .sequence = 80},
    {"wide", 1, 1, 1, 35, 37, 256, .dropout = 0.1},
    {"biased", 1, 1, 1, 18, 21, 67, .bias = {2, {1, 21}}},
};

static neap_tensor rounded(neap_tensor x) {
    struct values values = values_of(x);
    for (int64_t i = 0; i < values.count; i++)
        values.at[i] = from_bf16(nearest_bf16((float)values.at[i]));
    return tensor_of(x.ctx, NEAP_F32, neap_shape_of(x), values);
}

static neap_tensor positions_of(neap_ctx *ctx, const struct problem *problem) {
    struct values positions = new_values(problem->queries);
    for (int64_t i = 0; problem->sequence && i < problem->queries; i++)
        positions.at[i] = (double)((i + problem->keys - problem->queries) % problem->sequence);
    return problem->sequence ? tensor_of(ctx, NEAP_I32, NEAP_SHAPE(1, problem->queries), positions)
                             : NEAP_NONE;
}

static neap_tensor as_given(neap_tensor x) {
    return x;
}

/* The output, and each input's gradient. */
struct results {
    struct values of[RESULT_COUNT];
};

static struct results attend(neap_ctx *ctx, neap_precision precision, const struct problem *problem,
                             neap_tensor (*prepare)(neap_tensor)) {
    neap_set_precision(ctx, precision);
    neap_shape queries =
        NEAP_SHAPE(problem->batch, problem->heads, problem->queries, problem->width);
    neap_shape keys = NEAP_SHAPE(problem->batch, problem->key_heads, problem->keys, problem->width);
    neap_tensor x[OUT] = {0}, mask = NEAP_NONE;
    for (int i = QUERY; i <= VALUE; i++)
        x[i] = neap_variable(prepare(noise(ctx, NEAP_F32, i == QUERY ? queries : keys, i + 1)));
    if (problem->bias.rank > 0)
        x[BIAS] = neap_variable(noise(ctx, NEAP_F32, problem->bias, 4));
    if (problem->masked)
        mask = neap_less(noise(ctx, NEAP_F32, NEAP_SHAPE(problem->batch, problem->keys), 5),
                         neap_scalar(ctx, NEAP_F32, 0.5));
    neap_tensor out = neap_apply_attention(
        x[QUERY], x[KEY], x[VALUE], .scale = -0.5, .positions = positions_of(ctx, problem),
        .causal = problem->causal, .key_mask = mask, .sliding_window = problem->window,
        .bias = x[BIAS], .dropout = problem->dropout, .dropout_key = neap_make_key(6));
    struct results results = {.of[OUT] = values_of(out)};
    neap_backward_from(out, prepare(noise(ctx, NEAP_F32, queries, 7)));
    for (int i = QUERY; i <= BIAS && !neap_is_none(x[i]); i++)
        results.of[i] = values_of(neap_grad(x[i]));
    return results;
}

static void expect_results(const char *what, struct results actual, struct results expected,
                           double tolerance) {
    for (int i = 0; i < RESULT_COUNT; i++)
        expect_close(text("%s: result %d", what, i), actual.of[i], expected.of[i], 0,
                     tolerance * largest_magnitude(expected.of[i]));
}

/* The tolerance is one step between bf16's numbers. */
TEST(tensor_cores, bf16_attention_matches_the_reference) {
    require_tensor_cores(ctx);
    neap_ctx *reference = OPEN_ON("reference", .seed = 1);
    for (int i = 0; i < LENGTH(PROBLEMS); i++)
        expect_results(PROBLEMS[i].name, attend(ctx, NEAP_PRECISION_BF16, &PROBLEMS[i], rounded),
                       attend(reference, NEAP_PRECISION_F32, &PROBLEMS[i], rounded), 0x1p-7);
    close_context(reference);
}

TEST(tensor_cores, bf16_attention_sees_only_the_rounded_operands) {
    require_tensor_cores(ctx);
    expect_results(HERE, attend(ctx, NEAP_PRECISION_BF16, &PROBLEMS[1], as_given),
                   attend(ctx, NEAP_PRECISION_BF16, &PROBLEMS[1], rounded), 0);
}

/* A query with one key gives that key's value. */
static double through_attention(neap_ctx *ctx, neap_precision precision, double value) {
    neap_set_precision(ctx, precision);
    neap_tensor x = neap_full(ctx, NEAP_F32, NEAP_SHAPE(1, 1, 16, 8), value);
    return values_of(neap_apply_attention(x, x, x, .causal = true)).at[0];
}

TEST(tensor_cores, each_precision_keeps_its_own_bits) {
    require_tensor_cores(ctx);
    double value = 1 + 0x1p-7 + 0x1p-10 + 0x1p-13;
    cr_expect_eq(through_attention(ctx, NEAP_PRECISION_F32, value), value);
    cr_expect_eq(through_attention(ctx, NEAP_PRECISION_TF32, value), value);
    cr_expect_eq(through_attention(ctx, NEAP_PRECISION_BF16, value), 1 + 0x1p-7);
}

TEST(tensor_cores, a_gpu_without_them_keeps_attention_in_f32) {
    require_emulator();
    set_emulator("CAPABILITY", "75");
    neap_ctx *old = OPEN();
    expect_results(HERE, attend(old, NEAP_PRECISION_BF16, &PROBLEMS[1], as_given),
                   attend(old, NEAP_PRECISION_F32, &PROBLEMS[1], as_given), 0);
    close_context(old);
}
