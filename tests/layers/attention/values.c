/* Attention, rotary positions and SwiGLU, against their formulas written with simpler ops. */
#include "tests/support/support.h"

#include <float.h>

enum { QUERY, KEY, VALUE, BIAS, INPUT_COUNT };

struct problem {
    int64_t batch, groups, members, queries, keys, width;
    neap_shape bias;
    neap_apply_attention_options options;
};

/* Lengths reach past the tiles of every back end, and a bias is shared along any set of axes. */
static struct problem draw_problem(neap_ctx *ctx, uint64_t *state, int number) {
    int longest = number % 4 == 0 ? 140 : 7;
    struct problem problem = {.options.size = sizeof problem.options};
    int64_t *sizes[] = {&problem.batch,   &problem.groups, &problem.members,
                        &problem.queries, &problem.keys,   &problem.width};
    const int limits[] = {2, 2, 2, longest, longest, 5};
    for (int i = 0; i < LENGTH(sizes); i++)
        *sizes[i] = 1 + next_below(state, limits[i]);
    problem.bias =
        NEAP_SHAPE(problem.batch, problem.groups * problem.members, problem.queries, problem.keys);
    for (int axis = 0; axis < 4; axis++)
        problem.bias.dims[axis] = next_below(state, 3) ? problem.bias.dims[axis] : 1;
    neap_apply_attention_options *options = &problem.options;
    options->causal = next_below(state, 2);
    options->sliding_window = next_below(state, 2) ? 1 + next_below(state, longest / 2) : 0;
    options->dropout = next_below(state, 2) ? 0.4 : 0;
    options->dropout_key = neap_make_key((uint64_t)number);
    neap_tensor coins = noise(ctx, NEAP_F32, NEAP_SHAPE(problem.batch, problem.keys), *state);
    options->key_mask = neap_less(coins, neap_scalar_like(coins, next_below(state, 2) ? 0.6 : 1));
    return problem;
}

static neap_tensor visible_pairs(neap_ctx *ctx, const struct problem *problem) {
    struct values sees = new_values(problem->queries * problem->keys);
    int64_t window = problem->options.sliding_window;
    for (int64_t at = 0; at < sees.count; at++) {
        int64_t behind = at / problem->keys + problem->keys - problem->queries - at % problem->keys;
        sees.at[at] = (behind >= 0 || !problem->options.causal) &&
                      (window == 0 || (behind < window && -behind < window));
    }
    return neap_logical_and(
        tensor_of(ctx, NEAP_BOOL, NEAP_SHAPE(problem->queries, problem->keys), sees),
        neap_reshape(problem->options.key_mask, NEAP_SHAPE(problem->batch, 1, 1, problem->keys)));
}

static neap_tensor for_each_member(const struct problem *p, neap_tensor x) {
    x = neap_reshape(x, NEAP_SHAPE(p->batch, p->groups, 1, p->keys, p->width));
    x = neap_broadcast(x, NEAP_SHAPE(p->batch, p->groups, p->members, p->keys, p->width));
    return neap_reshape(x, NEAP_SHAPE(p->batch, -1, p->keys, p->width));
}

static neap_tensor with_all_scores(const struct problem *problem, const neap_tensor *x) {
    neap_tensor sees = visible_pairs(x->ctx, problem);
    neap_tensor dots =
        neap_matmul(x[QUERY], neap_transpose(for_each_member(problem, x[KEY]), 2, 3));
    neap_tensor scores = neap_add(neap_mul_scalar(dots, 1 / sqrt((double)problem->width)), x[BIAS]);
    neap_tensor weights =
        neap_softmax(neap_where(sees, scores, neap_scalar_like(scores, -1e4)), -1);
    weights = neap_where(sees, weights, neap_scalar_like(weights, 0));
    /* The op draws its mask as dropout would on [batch, heads, keys, queries]. */
    weights = neap_apply_dropout(neap_transpose(weights, 2, 3), problem->options.dropout,
                                 problem->options.dropout_key);
    return neap_matmul(neap_transpose(weights, 2, 3), for_each_member(problem, x[VALUE]));
}

static neap_tensor streamed(const struct problem *problem, const neap_tensor *x) {
    neap_apply_attention_options options = problem->options;
    options.bias = x[BIAS];
    return neap_apply_attention_with(x[QUERY], x[KEY], x[VALUE], &options);
}

/* The output, and then every gradient. */
static struct values results_of(neap_ctx *ctx, const struct problem *p,
                                neap_tensor (*attend)(const struct problem *,
                                                      const neap_tensor *)) {
    neap_shape queries = NEAP_SHAPE(p->batch, p->groups * p->members, p->queries, p->width);
    neap_shape keys = NEAP_SHAPE(p->batch, p->groups, p->keys, p->width);
    const neap_shape shapes[INPUT_COUNT] = {queries, keys, keys, p->bias};
    neap_tensor x[INPUT_COUNT];
    for (int i = 0; i < INPUT_COUNT; i++)
        x[i] = neap_variable(noise(ctx, NEAP_F32, shapes[i], (uint64_t)i));
    neap_tensor out = attend(p, x);
    neap_backward_from(out, noise(ctx, NEAP_F32, queries, 9));
    struct values all = values_of(out);
    for (int i = 0; i < INPUT_COUNT; i++)
        all = join_values(all, values_of(neap_grad(x[i])));
    return all;
}

TEST(attention, any_mix_of_options_matches_the_formula_with_all_scores) {
    uint64_t state = 7;
    for (int number = 0; number < heavy(160, 24); number++) {
        neap_scope scope = neap_scope_open(ctx);
        struct problem problem = draw_problem(ctx, &state, number);
        expect_close(text("problem %d", number), results_of(ctx, &problem, streamed),
                     results_of(ctx, &problem, with_all_scores), 1e-4, 2e-5);
        neap_scope_close(scope);
        free_scratch();
    }
}

TEST(attention, a_bias_of_minus_infinity_hides_keys_and_may_hide_them_all) {
    neap_tensor x = neap_variable(TENSOR(ctx, NEAP_F32, NEAP_SHAPE(1, 1, 2, 1), 3, 5));
    neap_tensor bias =
        neap_variable(TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 2), -INFINITY, 1, -INFINITY, -INFINITY));
    neap_tensor out = neap_apply_attention(x, x, x, .bias = bias);
    EXPECT_NEAR(out, 1e-6, 5, 0);
    neap_backward(neap_sum(out));
    EXPECT_NEAR(neap_grad(x), 1e-5, 0, 1);
    EXPECT_NEAR(neap_grad(bias), 1e-5, 0, 0, 0, 0);
}

TEST(attention, the_widest_window_and_a_rate_of_one_are_no_special_cases) {
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(1, 2, 3, 2), 1);
    EXPECT_SAME_BITS(values_of(neap_apply_attention(x, x, x, .sliding_window = INT64_MAX)),
                     values_of(neap_apply_attention(x, x, x)));
    cr_expect(largest_magnitude(values_of(neap_apply_attention(x, x, x, .dropout = 1))) == 0);
}

/* The output, and then the gradients of the query and of the one step that is repeated. */
static struct values attend_to_repeats(neap_ctx *ctx, int64_t queries, int64_t keys, bool copies) {
    neap_tensor query = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(2, 1, queries, 3), 1));
    neap_tensor step = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(3), 2));
    neap_tensor repeats = neap_broadcast(step, NEAP_SHAPE(2, 1, keys, 3));
    repeats = copies ? neap_copy(repeats) : repeats;
    neap_tensor out = neap_apply_attention(query, repeats, repeats);
    neap_backward_from(out, noise(ctx, NEAP_F32, neap_shape_of(out), 3));
    return join_values(values_of(out),
                       join_values(values_of(neap_grad(query)), values_of(neap_grad(step))));
}

TEST(attention, keys_and_values_may_be_broadcast_along_their_steps) {
    const int64_t lengths[][2] = {{2, 1}, {64, 3}};
    for (int i = 0; i < LENGTH(lengths); i++)
        expect_close(HERE, attend_to_repeats(ctx, lengths[i][0], lengths[i][1], false),
                     attend_to_repeats(ctx, lengths[i][0], lengths[i][1], true), 1e-6, 1e-6);
}

TEST(attention, no_option_makes_it_hold_all_scores) {
    int64_t steps = heavy(1024, 512);
    neap_ctx *plain = OPEN(.threads = 1);
    neap_tensor query = neap_variable(noise(plain, NEAP_F32, NEAP_SHAPE(1, 2, steps, 2), 1));
    neap_tensor key = neap_variable(noise(plain, NEAP_F32, NEAP_SHAPE(1, 1, steps, 2), 2));
    neap_tensor bias = neap_variable(noise(plain, NEAP_F32, NEAP_SHAPE(2, 1, steps), 3));
    neap_tensor out =
        neap_apply_attention(query, key, key, .bias = bias, .dropout = 0.1, .sliding_window = 9);
    neap_backward_from(out, neap_detach(query));
    cr_expect_gt(largest_magnitude(values_of(neap_grad(bias))), 0);
    int64_t score_bytes = 2 * steps * steps * (int64_t)sizeof(float);
    cr_expect_lt(neap_peak_bytes(plain, NEAP_MEMORY_WORKING), score_bytes / 8);
    close_context(plain);
}

TEST(rotary, turns_each_pair_by_its_position_times_its_frequency) {
    neap_tensor x = TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 4), 1, 2, 3, 4, 1, 0, 0, 2);
    EXPECT_NEAR(neap_apply_rotary(x, .base = 100), 1e-6, 1, 2, 3, 4, cos(1), -2 * sin(0.1), sin(1),
                2 * cos(0.1));
    EXPECT_NEAR(neap_apply_rotary(x, .base = 100, .offset = -1, .interleaved = true), 1e-6,
                cos(1) + 2 * sin(1), 2 * cos(1) - sin(1), 3 * cos(0.1) + 4 * sin(0.1),
                4 * cos(0.1) - 3 * sin(0.1), 1, 0, 0, 2);
}

TEST(rotary, scores_depend_on_distance_alone_even_two_billion_positions_on) {
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(5, 18), 1), scores[2];
    for (int i = 0; i < 2; i++) {
        neap_tensor turned = neap_apply_rotary(x, .offset = i * (int64_t)2000000000);
        scores[i] = neap_matmul(turned, neap_transpose(turned, 0, 1));
    }
    EXPECT_CLOSE(scores[1], scores[0], 1e-5);
}

/* It is silu in the tensor's dtype and then a product, so a gate whose silu underflows gives 0
 * where a formula in f64 would not. That keeps it out of the pointwise rows of cases.def. */
TEST(swiglu, is_silu_of_the_gate_times_the_other_even_at_extremes) {
    struct values gates = LIST(0, 1e-30, -0.5, 5.5, -20, 89, -80, -750, 3e9, INFINITY, NAN);
    struct values expected = new_values(gates.count);
    const double factors[] = {0, -1.5, 0x1p90, -INFINITY};
    for (int i = 0; i < LENGTH(factors); i++) {
        for (int64_t j = 0; j < gates.count; j++)
            expected.at[j] = gates.at[j] / (1 + exp(-gates.at[j])) * factors[i];
        neap_tensor out =
            neap_swiglu(vector_of(ctx, NEAP_F32, gates), neap_scalar(ctx, NEAP_F32, factors[i]));
        expect_close(text("times %g", factors[i]), values_of(out), expected, 2e-6, 0);
    }
}

TEST(attention, a_row_with_one_huge_bias_on_every_key_takes_their_mean) {
    const double biases[] = {-1e9, -FLT_MAX, 1e9};
    for (int i = 0; i < 2 * LENGTH(biases); i++) {
        neap_ctx *own = OPEN_ON(i % 2 ? "reference" : test_device(), .guard_memory = true);
        neap_shape keys = NEAP_SHAPE(1, 1, 8, 1);
        neap_tensor value = neap_variable(counting(own, NEAP_F32, keys));
        neap_tensor ones = neap_ones(own, NEAP_F32, keys);
        neap_tensor bias = neap_full(own, NEAP_F32, NEAP_SHAPE(1, 1, 8, 8), biases[i / 2]);
        neap_tensor out = neap_apply_attention(ones, ones, value, .bias = bias);
        EXPECT_NEAR(out, 1e-5, 3.5, 3.5, 3.5, 3.5, 3.5, 3.5, 3.5, 3.5);
        neap_backward(neap_sum(out));
        EXPECT_NEAR(neap_grad(value), 1e-5, 1, 1, 1, 1, 1, 1, 1, 1);
        close_context(own);
    }
}
