/* What attention, rotary positions and the cache refuse, and how they say so. */
#include "tests/support/support.h"

#define ZEROS(...) neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(__VA_ARGS__))

TEST(refusals, the_ops_name_what_does_not_fit) {
    neap_tensor x = ZEROS(2, 4, 5, 6), three = ZEROS(2, 3, 5, 6), none = ZEROS(2, 0, 5, 6);
    EXPECT_REFUSED(neap_apply_attention(x, three, three), SHAPE, "divide", "[2, 3, 5, 6]");
    EXPECT_REFUSED(neap_apply_attention(x, none, none), SHAPE, "divide", "[2, 0, 5, 6]");
    EXPECT_REFUSED(neap_apply_attention(x, x, x, .bias = ZEROS(2, 5, 5)), SHAPE, "[2, 4, 5, 5]");
    EXPECT_REFUSED(neap_apply_attention(x, x, x, .bias = neap_scalar(ctx, NEAP_BOOL, 1)), DTYPE,
                   "bool");
    EXPECT_REFUSED(neap_apply_attention(x, x, x, .sliding_window = -1), ARGUMENT, "window", "-1");
    EXPECT_REFUSED(neap_apply_attention(x, x, x, .dropout = NAN), ARGUMENT, "dropout");
    EXPECT_REFUSED(neap_apply_rotary(ZEROS(4, 3)), SHAPE, "even", "[4, 3]");
    EXPECT_REFUSED(neap_apply_rotary(ZEROS(4)), SHAPE, "[4]");
    EXPECT_REFUSED(neap_apply_rotary(x, .base = 0), ARGUMENT, "base");
    EXPECT_REFUSED(neap_apply_rotary(x, .offset = INT64_MAX), ARGUMENT, "2^31");
}

TEST(refusals, the_layers_name_the_option_or_the_input) {
    neap_layer *root = neap_root(ctx);
    EXPECT_REFUSED(neap_attention(root, "a", 8, 4, .head_groups = 3), ARGUMENT, "a: 4 heads", "3");
    EXPECT_REFUSED(neap_attention(root, "a", 6, 2, .rotary = true), ARGUMENT, "even");
    EXPECT_REFUSED(neap_attention(root, "a", 8, 2, .rotary_base = 0), ARGUMENT, "rotary_base");
    EXPECT_REFUSED(neap_attention(root, "a", 8, 2, .sliding_window = -2), ARGUMENT, "window");
    EXPECT_REFUSED(neap_attention(root, "a", 8, 2, .attention_dropout = 2), ARGUMENT, "dropout");
    EXPECT_REFUSED(neap_attention(root, "a", 8, 2, .memory_width = 4), ARGUMENT, "memory_width");
    EXPECT_REFUSED(neap_attention(root, "a", INT64_MAX, 1), OVERFLOW, "too large");
    EXPECT_REFUSED(neap_cross_attention(root, "a", 8, 2, .causal = true), ARGUMENT, "causal");
    EXPECT_REFUSED(neap_cross_attention(root, "a", 8, 2, .memory_width = -1), ARGUMENT, "a/kv");

    neap_layer *cross = neap_cross_attention(root, "a", 8, 2, .additive_bias = true);
    neap_tensor x = ZEROS(2, 3, 8), y;
    EXPECT_REFUSED(neap_call(cross, x), SHAPE, "a: ", "memory", "none");
    EXPECT_REFUSED(neap_call_many(cross, (neap_tensor[]){x, ZEROS(1, 3, 8)}, 2, &y, 1), SHAPE,
                   "memory [2, ", "[1, 3, 8]");
    EXPECT_REFUSED(neap_call_many(cross, (neap_tensor[]){x, x, NEAP_NONE, ZEROS(3, 3)}, 4, &y, 1),
                   SHAPE, "bias", "[3, 3]");
}

static void meddle(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    neap_cache_clear(*(neap_cache **)user);
}

static void append_input(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                         void *user) {
    outputs[0] = neap_cache_append(self, 0, inputs[0], *(int *)user);
}

TEST(refusals, a_cache_names_what_it_cannot_continue) {
    neap_layer *root = neap_root(ctx), *causal = neap_attention(root, "c", 4, 2, .causal = true);
    neap_tensor x = ZEROS(2, 3, 4), y;
    EXPECT_REFUSED(neap_cache_open(causal, .capacity = -1), ARGUMENT, "capacity");
    EXPECT_REFUSED(neap_cache_call(neap_cache_open(causal, .capacity = INT64_MAX), x), OVERFLOW,
                   "c/");
    EXPECT_REFUSED(neap_cache_call(NULL, x), ARGUMENT, "NULL");
    EXPECT_REFUSED(neap_cache_reorder(NULL, x), ARGUMENT, "NULL");
    EXPECT_REFUSED(neap_cache_call(neap_cache_open(neap_attention(root, "a", 4, 2)), x), ARGUMENT,
                   "a/heads", "not causal");

    neap_cache *cache = neap_cache_open(causal);
    neap_cache_call(cache, x);
    EXPECT_REFUSED(neap_cache_call(cache, ZEROS(4)), SHAPE, "[4]");
    EXPECT_REFUSED(neap_cache_call(cache, ZEROS(1, 1, 4)), SHAPE, "batch of 2", "[1, 1, 4]");
    neap_tensor with_whole_mask[] = {x, neap_ones(ctx, NEAP_BOOL, NEAP_SHAPE(2, 6))};
    EXPECT_REFUSED(neap_cache_call_many(cache, with_whole_mask, 2, &y, 1), SHAPE, "own steps");
    cr_expect_eq(neap_cache_length(cache), 3);
    EXPECT_REFUSED(neap_cache_reorder(cache, VECTOR(ctx, NEAP_I32, 0, 2)), INDEX, "2");
    EXPECT_REFUSED(neap_cache_reorder(cache, ZEROS(2)), DTYPE, "rows");
    cr_expect_eq(neap_cache_length(cache), 0);

    cache = neap_cache_open(neap_callback(root, NULL, meddle, .user = &cache));
    EXPECT_REFUSED(neap_cache_call(cache, x), ARGUMENT, "its own call");
    int axis = 0;
    cache = neap_cache_open(neap_callback(root, NULL, append_input, .user = &axis));
    EXPECT_REFUSED(neap_cache_call(cache, x), SHAPE, "axis 0");
    axis = 1;
    neap_cache_call(cache, x);
    EXPECT_REFUSED(neap_cache_call(cache, ZEROS(2, 1, 5)), SHAPE, "[2, 1, 4]", "[2, 1, 5]");
    axis = 2;
    EXPECT_REFUSED(neap_cache_call(cache, x), ARGUMENT, "had axis 1");
}
