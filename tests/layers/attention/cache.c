/* The key-value cache, against calls on the whole sequence. */
#include "tests/support/support.h"

enum { BATCH = 3, STEPS = 9, WIDTH = 8, SOURCE_STEPS = 4 };
enum { X, MASK, MEMORY, MEMORY_MASK, INPUT_COUNT };

/* Each attention layer sees a chunk of the batch at a time while there are several steps. */
static neap_layer *new_decoder(neap_ctx *ctx) {
    neap_layer *stack = neap_reversible(neap_root(ctx), NULL, .chunk_rows = 2);
    neap_layer *block = neap_coupling(stack, NULL);
    neap_attention(block, "self", WIDTH, 4, .causal = true, .rotary = true, .head_groups = 2);
    neap_route(neap_cross_attention(block, "cross", WIDTH, 2), (int[]){1, 2}, 2);
    block = neap_coupling(stack, NULL);
    neap_attention(block, "near", WIDTH, 2, .causal = true, .rotary = true, .sliding_window = 3);
    neap_mlp(block, "mlp", WIDTH, 12, .gated = true);
    return stack;
}

struct inputs {
    neap_tensor at[INPUT_COUNT];
};

/* Only the first steps have padding, as prompts of different lengths would. */
static struct inputs new_inputs(neap_ctx *ctx) {
    neap_tensor steps = counting(ctx, NEAP_I32, NEAP_SHAPE(1, STEPS));
    neap_tensor padding = counting(ctx, NEAP_I32, NEAP_SHAPE(BATCH, 1));
    return (struct inputs){{noise(ctx, NEAP_F32, NEAP_SHAPE(BATCH, STEPS, WIDTH), 1),
                            neap_greater_equal(steps, padding),
                            noise(ctx, NEAP_F32, NEAP_SHAPE(BATCH, SOURCE_STEPS, WIDTH), 2),
                            neap_greater_equal(neap_slice(steps, 1, 0, SOURCE_STEPS), padding)}};
}

static neap_tensor call_whole(neap_layer *layer, const struct inputs *inputs) {
    neap_tensor output;
    neap_call_many(layer, inputs->at, INPUT_COUNT, &output, 1);
    return output;
}

/* The next steps. Only the first call has side inputs. */
static neap_tensor call_next(neap_cache *cache, const struct inputs *inputs, int64_t count) {
    int64_t first = neap_cache_length(cache);
    struct inputs part = *inputs;
    for (int i = X; i <= MASK; i++)
        part.at[i] = neap_slice(inputs->at[i], 1, first, first + count);
    neap_tensor output;
    neap_cache_call_many(cache, part.at, first == 0 ? INPUT_COUNT : 1, &output, 1);
    return output;
}

static void expect_next(neap_cache *cache, const struct inputs *inputs, int64_t count,
                        neap_tensor whole) {
    int64_t first = neap_cache_length(cache);
    struct values expected = values_of(neap_slice(whole, 1, first, first + count));
    expect_close(text("from step %d", (int)first), values_of(call_next(cache, inputs, count)),
                 expected, 1e-5, 1e-5 * (1 + largest_magnitude(expected)));
}

TEST(cache, gives_what_the_whole_sequence_gives_however_it_is_cut) {
    neap_layer *decoder = new_decoder(ctx);
    struct inputs inputs = new_inputs(ctx);
    neap_tensor whole = call_whole(decoder, &inputs);
    const int64_t cuts[][6] = {{2, 1, 1, 1, 1, 3}, {7, 0, 2}}, capacities[] = {0, 8};
    for (int i = 0; i < LENGTH(cuts); i++) {
        neap_cache *cache = neap_cache_open(decoder, .capacity = capacities[i]);
        for (int j = 0; neap_cache_length(cache) < STEPS && !neap_error(ctx); j++)
            expect_next(cache, &inputs, cuts[i][j], whole);
        neap_cache_clear(cache);
        cr_expect_not(neap_needs_grad(call_next(cache, &inputs, 2)));
        expect_next(cache, &inputs, 1, whole);
    }
}

TEST(cache, reordering_copies_and_drops_sequences_with_their_memory_and_masks) {
    neap_layer *decoder = new_decoder(ctx);
    neap_cache *cache = neap_cache_open(decoder);
    struct inputs inputs = new_inputs(ctx), picked;
    const int rows[] = {2, 0, 2, 2};
    for (int i = 0; i < INPUT_COUNT; i++) {
        neap_tensor parts[LENGTH(rows)];
        for (int j = 0; j < LENGTH(rows); j++)
            parts[j] = neap_slice(inputs.at[i], 0, rows[j], rows[j] + 1);
        picked.at[i] = neap_concatenate(parts, LENGTH(rows), 0);
    }
    call_next(cache, &inputs, 4);
    neap_cache_reorder(cache, neap_from_array(ctx, NEAP_I32, NEAP_SHAPE(LENGTH(rows)), rows));
    expect_next(cache, &picked, 2, call_whole(decoder, &picked));
}

static void call_twice(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                       void *user) {
    neap_layer *child = neap_child_at(self, 0);
    outputs[0] = neap_call(child, neap_add(inputs[0], neap_call(child, inputs[0])));
}

/* Each step's mean with all before it, plus a term that grows with its position. */
static void swell(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    neap_ctx *ctx = inputs->ctx;
    int64_t batch = neap_dim(inputs[0], 0), steps = neap_dim(inputs[0], 1);
    neap_tensor x = neap_reshape(inputs[0], NEAP_SHAPE(batch, 1, steps, WIDTH));
    neap_tensor all = neap_cache_append(self, 0, x, -2);
    neap_tensor mean = neap_apply_attention(neap_mul_scalar(x, 0), all, all, .causal = true);
    neap_tensor positions = neap_add_scalar(counting(ctx, NEAP_F32, NEAP_SHAPE(steps, 1)),
                                            (double)neap_cache_position(ctx));
    outputs[0] =
        neap_reshape(neap_add(mean, neap_mul_scalar(positions, 600)), neap_shape_of(inputs[0]));
}

TEST(cache, serves_shared_layers_and_your_own_and_counts_once_despite_an_overflow) {
    neap_layer *stack = neap_reversible(neap_root(ctx), NULL), *block = neap_coupling(stack, NULL);
    neap_attention(neap_callback(block, "f", call_twice), NULL, WIDTH, 2, .causal = true);
    neap_callback(block, "g", swell);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, STEPS, WIDTH), 1), parts[STEPS];
    neap_cache *cache = neap_cache_open(stack);
    int bits = neap_fraction_bits(stack);
    for (int step = 0; step < STEPS; step++)
        parts[step] = neap_cache_call(cache, neap_slice(x, 1, step, step + 1));
    cr_expect_gt(600 * (STEPS - 1), ldexp(1, 31 - bits), "the last steps should overflow");
    cr_expect_eq(neap_fraction_bits(stack), bits);
    expect_close(HERE, values_of(neap_concatenate(parts, STEPS, 1)), values_of(neap_call(stack, x)),
                 0, 1e-3);
}

TEST(cache, a_window_bounds_its_memory_and_takes_a_bias_over_all_positions) {
    enum { LONG = 24 };
    neap_layer *layer = neap_attention(neap_root(ctx), NULL, WIDTH, 2, .causal = true,
                                       .sliding_window = 3, .additive_bias = true);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(1, LONG, WIDTH), 1), whole, y;
    neap_tensor bias = noise(ctx, NEAP_F32, NEAP_SHAPE(1, 2, LONG, LONG), 2);
    neap_call_many(layer, (neap_tensor[]){x, NEAP_NONE, bias}, 3, &whole, 1);
    neap_cache *cache = neap_cache_open(layer);
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_WORKING), live[LONG];
    for (int step = 0; step < LONG; step++) {
        neap_scope scope = neap_scope_open(ctx);
        neap_tensor row = neap_slice(neap_slice(bias, 2, step, step + 1), 3, 0, step + 1);
        neap_cache_call_many(
            cache, (neap_tensor[]){neap_slice(x, 1, step, step + 1), NEAP_NONE, row}, 3, &y, 1);
        EXPECT_CLOSE(y, neap_slice(whole, 1, step, step + 1), 1e-5);
        neap_scope_close(scope);
        live[step] = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
    }
    cr_expect(live[LONG - 1] == live[3] && live[3] > before);
    neap_cache_clear(cache);
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_WORKING), before);
}

struct token {
    neap_cache *cache;
    const struct inputs *inputs;
};

static void add_token(void *user) {
    const struct token *token = user;
    call_next(token->cache, token->inputs, 1);
}

static void count_products(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    if (neap_rank(weight) == 2 && !strstr(name, ".kv."))
        *(double *)user += (double)neap_count(weight);
}

/* A plan counts the arithmetic of a dry run, which must also leave the cache as it was. */
TEST(cache, a_token_costs_one_position_in_every_layer_but_attention) {
    neap_layer *decoder = new_decoder(ctx);
    struct inputs inputs = new_inputs(ctx);
    neap_tensor whole = call_whole(decoder, &inputs);
    struct token token = {neap_cache_open(decoder, .capacity = STEPS), &inputs};
    double products = 0; /* of one position with each matrix but the memory's */
    neap_visit(decoder, count_products, &products);
    for (int64_t length = 3; length < STEPS; length += 4) {
        expect_next(token.cache, &inputs, length - neap_cache_length(token.cache), whole);
        const neap_plan *plan = neap_plan_work(ctx, add_token, &token);
        REQUIRE_OK(ctx);
        double attention = 4.0 * WIDTH * (double)(length + 1 + SOURCE_STEPS + 3);
        double pointwise = 10 * WIDTH; /* less than a second position in the smallest matrix */
        cr_expect_geq(plan->flops, 2 * BATCH * products);
        cr_expect_leq(plan->flops, BATCH * (2 * products + attention + pointwise));
        cr_expect_eq(neap_cache_length(token.cache), length);
    }
    expect_next(token.cache, &inputs, 2, whole);
}

static void fail_if_asked(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                          void *user) {
    if (*(bool *)user)
        neap_fail(inputs->ctx, "as asked");
    outputs[0] = inputs[0];
}

static void cached_call(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = neap_cache_call(user, inputs[0]);
}

TEST(cache, a_failed_call_adds_nothing_and_a_captured_one_is_never_skipped) {
    neap_layer *net = neap_sequential(neap_root(ctx), NULL);
    bool fails = false;
    neap_attention(net, NULL, WIDTH, 2, .causal = true, .rotary = true);
    neap_callback(net, NULL, fail_if_asked, .user = &fails);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, 4, WIDTH), 1), whole = neap_call(net, x);
    neap_cache *cache = neap_cache_open(net, .capacity = 4);
    neap_capture *capture = neap_capture_forward(ctx, cached_call, cache);
    for (int step = 0; step < 4; step++) {
        fails = true;
        EXPECT_REFUSED(neap_cache_call(cache, neap_slice(x, 1, 0, 2)), USER, "as asked");
        fails = false;
        neap_tensor y = neap_slice(x, 1, step, step + 1);
        neap_replay(capture, &y, 1, &y, 1);
        EXPECT_CLOSE(y, neap_slice(whole, 1, step, step + 1), 1e-5);
    }
}

TEST(cache, refuses_a_recurrent_layer_that_would_forget_its_state) {
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, 1, WIDTH), 1);
    neap_cache *lstm = neap_cache_open(neap_lstm(neap_root(ctx), "lstm", WIDTH, WIDTH));
    EXPECT_REFUSED(neap_cache_call(lstm, x), ARGUMENT, "lstm would forget its state", "neap_recur");
    neap_cache *gru = neap_cache_open(neap_gru(neap_root(ctx), "gru", WIDTH, WIDTH));
    EXPECT_REFUSED(neap_cache_call(gru, x), ARGUMENT, "gru would forget its state");
}

static void convolve_all_steps(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *u) {
    out[0] = neap_call(neap_child(self, "window"), neap_cache_append(self, 0, in[0], 2));
}

TEST(cache, refuses_a_window_that_would_miss_earlier_steps) {
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, 1, 1), 1);
    neap_layer *joined = neap_callback(neap_root(ctx), "joined", convolve_all_steps);
    neap_layer *windows[] = {
        neap_convolution(joined, "window", 1, 1, NEAP_SHAPE(3), .padding = NEAP_SHAPE(1)),
        neap_max_pool(neap_root(ctx), "pool", NEAP_SHAPE(3), .padding = NEAP_SHAPE(1))};
    for (int i = 0; i < 2; i++) {
        neap_cache *alone = neap_cache_open(windows[i]);
        neap_cache_call(alone, x);
        EXPECT_REFUSED(neap_cache_call(alone, x), ARGUMENT, "would see only the new steps");
    }
    neap_cache *cache = neap_cache_open(joined);
    neap_cache_call(cache, x);
    cr_expect_eq(neap_shape_of(neap_cache_call(cache, x)).dims[2], 2);
}
