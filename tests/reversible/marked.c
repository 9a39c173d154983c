/* Layers that are marked as blocks, outside any stack. */
#include "tests/reversible/models.h"

enum { BATCH = 5, STEPS = 3, WIDTH = 6 };
enum { IS_MARKED = 1, IS_MASKED = 2, IS_NESTED = 4 };

static void build_transformer(struct model *model) {
    for (int i = 0; i < 2; i++) {
        neap_layer *block = neap_sequential(model->net, NULL);
        neap_attention(neap_residual(block, "attn"), "f", WIDTH, 2, .dropout = 0.3);
        neap_layer *mlp = neap_residual(block, "mlp");
        neap_mlp(mlp, "f", WIDTH, 11, .dropout = 0.3);
        if (model->variant & IS_MARKED)
            neap_mark_block(block, .chunk_rows = 7);
        if (model->variant & IS_NESTED)
            neap_mark_block(mlp, .chunk_rows = 4);
    }
    model->inputs[0] = noise(model->ctx, NEAP_F32, NEAP_SHAPE(BATCH, STEPS, WIDTH), 1);
    if (model->variant & IS_MASKED) {
        neap_tensor draws = noise(model->ctx, NEAP_F32, NEAP_SHAPE(BATCH, STEPS), 2);
        model->inputs[model->input_count++] = neap_less(draws, neap_scalar_like(draws, 0.5));
    }
}

TEST(marked, residual_blocks_give_the_same_bits_under_every_policy) {
    expect_same_under_every_policy(build_transformer, IS_MARKED | IS_MASKED | IS_NESTED);
}

TEST(marked, chunks_change_neither_dropout_masks_nor_gradients) {
    expect_close(HERE,
                 output_and_gradients(build_transformer, IS_MARKED | IS_MASKED | IS_NESTED,
                                      NEAP_POLICY_RECOMPUTE),
                 output_and_gradients(build_transformer, IS_MASKED, NEAP_POLICY_RECOMPUTE), 1e-4,
                 1e-4);
}

static void gate(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = neap_mul(neap_tanh(inputs[0]), inputs[1]);
    outputs[1] = inputs[0];
}

static void fork_in_two(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                        void *user) {
    outputs[0] = neap_call(neap_child(self, "linear"), inputs[0]);
    outputs[1] = neap_sin(inputs[0]);
}

static void join(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = neap_mul(inputs[0], inputs[1]);
}

static void build_fork(struct model *model) {
    neap_layer *fork = neap_callback(model->net, NULL, fork_in_two, .outputs = 2,
                                     .independent = NEAP_INDEPENDENT_ROWS);
    neap_linear(fork, "linear", WIDTH, WIDTH);
    neap_callback(model->net, NULL, gate, .inputs = 2, .outputs = 2,
                  .independent = NEAP_INDEPENDENT_EXAMPLES);
    neap_callback(model->net, NULL, join, .inputs = 2);
    for (int i = 0; model->variant & IS_MARKED && i < neap_child_count(model->net); i++)
        neap_mark_block(neap_child_at(model->net, i), .chunk_rows = 4);
    model->inputs[0] = noise(model->ctx, NEAP_F32, NEAP_SHAPE(BATCH, STEPS, WIDTH), 1);
}

TEST(marked, a_block_takes_and_gives_several_tensors) {
    expect_close(HERE, output_and_gradients(build_fork, IS_MARKED, NEAP_POLICY_RECOMPUTE),
                 output_and_gradients(build_fork, 0, NEAP_POLICY_RECOMPUTE), 1e-5, 1e-5);
    expect_same_under_every_policy(build_fork, IS_MARKED);
}

TEST(marked, a_recomputed_block_keeps_only_its_input) {
    neap_layer *block = neap_mark_block(neap_mlp(neap_root(ctx), "block", 64, 1024));
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(16, 64), 1);
    int64_t kept[NEAP_POLICY_REVERSE + 1];
    FOR_EACH_POLICY(policy) {
        neap_set_policy(block, policy);
        int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
        neap_tensor y = neap_call(block, x);
        kept[policy] = neap_live_bytes(ctx, NEAP_MEMORY_WORKING) - before;
        neap_drop(y);
    }
    cr_expect_gt(kept[NEAP_POLICY_STORE], NEAP_KIB(128));
    cr_expect_lt(kept[NEAP_POLICY_RECOMPUTE], NEAP_KIB(6));
    cr_expect_eq(kept[NEAP_POLICY_REVERSE], kept[NEAP_POLICY_RECOMPUTE]);
}

TEST(marked, batch_norm_counts_once) {
    neap_layer *norm = neap_mark_block(neap_batch_norm(neap_root(ctx), "norm", 1));
    neap_backward(neap_sum(neap_call(norm, TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 1), 1, 3))));
    EXPECT_NEAR(neap_weight(norm, "running_mean"), 1e-7, 0.2);
}

static void sum_rows(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                     void *user) {
    outputs[0] = neap_sum(inputs[0], .axes = NEAP_AXES(0));
}

static void forget(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
}

TEST(marked, mistakes_are_named) {
    neap_layer *root = neap_root(ctx);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(BATCH, WIDTH), 1);
    neap_layer *liar = neap_callback(root, "liar", sum_rows, .independent = NEAP_INDEPENDENT_ROWS);
    EXPECT_REFUSED(neap_call(neap_mark_block(liar, .chunk_rows = 2), x), SHAPE, "liar",
                   "declares independence");
    EXPECT_REFUSED(neap_call(neap_mark_block(neap_callback(root, "idle", forget)), x), HANDLE,
                   "idle", "did not set output 0");
    EXPECT_REFUSED(neap_mark_block(root), ARGUMENT, "cannot be called");
    EXPECT_REFUSED(neap_mark_block(liar, .chunk_rows = -1), ARGUMENT, "chunk_rows");

    neap_layer *widening = neap_residual(root, "widening");
    neap_linear(widening, NULL, WIDTH, 1);
    EXPECT_REFUSED(neap_call(widening, x), SHAPE, "widening", "[5, 6]", "[5, 1]");

    neap_tensor y = neap_call(neap_mark_block(neap_linear(root, "linear", WIDTH, 2)), x);
    neap_assign(x, neap_scalar_like(x, 1));
    EXPECT_REFUSED(neap_backward(neap_sum(y)), REPLAY, "linear", "does not match");
}
