/* Sequences that go through a block in chunks of steps. The same layers outside a block say what is
 * right. */
#include "tests/reversible/models.h"

enum { BATCH = 2, STEPS = 11, WIDTH = 8, CHUNK = 4 };
enum { IS_CUT = 1, IS_MASKED = 2, HAS_WINDOW = 4, IS_GENERAL = 8, IS_STACK = 16, VARIANTS = 32 };

static void add_attention(neap_layer *parent, uint64_t variant) {
    bool is_general = variant & IS_GENERAL;
    neap_attention(parent, "attn", WIDTH, 2, .causal = true, .rotary = true, .dropout = 0.3,
                   .sliding_window = variant & HAS_WINDOW ? 6 : 0, .separate = is_general,
                   .packed = is_general, .head_groups = is_general ? 1 : 2);
}

static void build(struct model *model) {
    neap_ctx *ctx = model->ctx;
    int64_t rows = model->variant & IS_CUT ? CHUNK : BATCH * STEPS;
    neap_linear(model->net, "in", WIDTH, WIDTH);
    if (model->variant & IS_STACK) {
        neap_layer *block =
            neap_coupling(neap_reversible(model->net, NULL, .chunk_rows = rows), NULL);
        add_attention(block, model->variant);
        neap_mlp(block, "mlp", WIDTH, 5);
    } else {
        neap_layer *block = neap_sequential(model->net, NULL);
        add_attention(neap_residual(block, "first"), model->variant);
        neap_mlp(neap_mark_block(neap_residual(block, "mlp")), "f", WIDTH, 5, .dropout = 0.3);
        add_attention(neap_residual(block, "second"), model->variant);
        if (model->variant & IS_CUT)
            neap_mark_block(block, .chunk_rows = rows);
    }
    neap_shape steps = NEAP_SHAPE(BATCH, STEPS);
    neap_tensor draws = noise(ctx, NEAP_F32, steps, 2);
    model->inputs[0] = noise(ctx, NEAP_F32, NEAP_SHAPE(BATCH, STEPS, WIDTH), 1);
    model->inputs[1] =
        model->variant & IS_MASKED ? neap_less(draws, neap_scalar_like(draws, 0.5)) : NEAP_NONE;
    model->inputs[2] = TENSOR(ctx, NEAP_I32, steps, 0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 0, 1, 2, 0, 1,
                              2, 3, 4, 5, 6, 7);
    model->input_count = model->variant & IS_GENERAL ? 3 : 2;
}

TEST(long_sequences, chunks_change_neither_outputs_nor_gradients) {
    for (uint64_t variant = 0; variant < VARIANTS; variant += (uint64_t)heavy(2, 14))
        expect_close(text("variant %d", (int)variant),
                     output_and_gradients(build, variant | IS_CUT, NEAP_POLICY_REVERSE),
                     output_and_gradients(build, variant, NEAP_POLICY_REVERSE), 1e-4, 1e-4);
}

TEST(long_sequences, every_policy_gives_the_same_bits) {
    expect_same_under_every_policy(build, IS_CUT | IS_MASKED | IS_GENERAL);
    expect_same_under_every_policy(build, IS_CUT | HAS_WINDOW | IS_STACK);
}

/* Each step times its position, plus the sum of the steps up to it. */
static void look_back(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                      void *user) {
    neap_ctx *ctx = inputs[0].ctx;
    int64_t first = neap_cache_position(ctx), end = first + neap_dim(inputs[0], 1);
    cr_expect_leq(end - first, *(int64_t *)user);
    neap_tensor places = neap_slice(counting(ctx, NEAP_F32, NEAP_SHAPE(STEPS, 1)), 0, first, end);
    neap_tensor sight =
        neap_less(counting(ctx, NEAP_F32, NEAP_SHAPE(end)), neap_add_scalar(places, 1));
    neap_tensor seen = neap_cache_append(self, 0, neap_sin(inputs[0]), 1);
    outputs[0] =
        neap_add(neap_mul(inputs[0], places), neap_matmul(neap_cast(sight, NEAP_F32), seen));
}

static void build_own(struct model *model) {
    static int64_t most_steps;
    most_steps = model->variant & IS_CUT ? CHUNK : STEPS;
    neap_linear(model->net, "in", WIDTH, WIDTH);
    neap_layer *own = neap_callback(model->net, NULL, look_back, .user = &most_steps,
                                    .causal = true, .independent = NEAP_INDEPENDENT_EXAMPLES);
    if (model->variant & IS_CUT)
        neap_mark_block(own, .chunk_rows = CHUNK);
    model->inputs[0] = noise(model->ctx, NEAP_F32, NEAP_SHAPE(BATCH, STEPS, WIDTH), 1);
}

TEST(long_sequences, a_causal_callback_looks_back_as_it_does_with_a_cache) {
    expect_close(HERE, output_and_gradients(build_own, IS_CUT, NEAP_POLICY_REVERSE),
                 output_and_gradients(build_own, 0, NEAP_POLICY_REVERSE), 1e-4, 1e-4);
}

static void call_child(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                       void *user) {
    outputs[0] = neap_call(neap_child(self, "attn"), inputs[0]);
}

TEST(long_sequences, a_causal_callback_may_not_call_a_layer_that_looks_ahead) {
    neap_layer *own = neap_callback(neap_root(ctx), "own", call_child, .causal = true,
                                    .independent = NEAP_INDEPENDENT_EXAMPLES);
    neap_attention(neap_mark_block(own, .chunk_rows = CHUNK), "attn", WIDTH, 2);
    EXPECT_REFUSED(neap_call(own, neap_ones(ctx, NEAP_F32, NEAP_SHAPE(1, STEPS, WIDTH))), ARGUMENT,
                   "own/attn", "needs whole sequences");
    EXPECT_REFUSED(neap_callback(neap_root(ctx), NULL, call_child, .causal = true), ARGUMENT,
                   ".independent");
}

TEST(long_sequences, a_block_holds_only_a_few_tensors_of_the_whole_length) {
    enum { LONG = 64, HIDDEN = 256 };
    neap_layer *block = neap_sequential(neap_root(ctx), NULL);
    add_attention(block, IS_GENERAL);
    neap_mlp(neap_mark_block(block, .chunk_rows = 2), "mlp", WIDTH, HIDDEN);
    neap_set_policy(block, NEAP_POLICY_RECOMPUTE);
    neap_backward(neap_sum(neap_call(block, neap_ones(ctx, NEAP_F32, NEAP_SHAPE(1, LONG, WIDTH)))));
    cr_expect_lt(neap_peak_bytes(ctx, NEAP_MEMORY_ACTIVATIONS),
                 (int64_t)sizeof(float) * LONG * HIDDEN / 2);
}
