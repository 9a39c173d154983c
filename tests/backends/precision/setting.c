/* The precision is part of what derivatives, replays, captures and plans know of a call. */
#include "tests/capture/twins.h"
#include "tests/reversible/models.h"

enum { WIDTH = 6, CLASSES = 5 };

static void add_blocks(neap_layer *net, int depth) {
    neap_layer *stack = neap_reversible(net, "body", .chunk_rows = 4);
    for (int i = 0; i < depth; i++) {
        neap_layer *block = neap_coupling(stack, NULL);
        neap_attention(block, "f", WIDTH, 2, .causal = true, .dropout = 0.25);
        neap_mlp(block, "g", WIDTH, 7, .dropout = 0.25);
    }
}

/* The variant is the precision. */
static void build_transformer(struct model *model) {
    neap_set_precision(model->ctx, (neap_precision)model->variant);
    add_blocks(model->net, 2);
    neap_linear(model->net, "head", WIDTH, CLASSES);
    model->inputs[0] = neap_variable(noise(model->ctx, NEAP_F32, NEAP_SHAPE(2, 3, WIDTH), 1));
}

TEST(setting, every_policy_gives_the_same_bits_in_bf16) {
    expect_same_under_every_policy(build_transformer, NEAP_PRECISION_BF16);
}

static struct values gradients_in(neap_policy policy, neap_precision forward,
                                  neap_precision backward) {
    struct model model = open_model(build_transformer, forward, policy);
    neap_tensor loss = model.loss(&model);
    neap_set_precision(model.ctx, backward);
    neap_backward(loss);
    cr_expect_eq(neap_current_precision(model.ctx), backward);
    struct values gradients = gradients_of(model.net);
    close_context(model.ctx);
    return gradients;
}

TEST(setting, backward_keeps_the_precision_of_the_forward_pass) {
    const neap_precision f32 = NEAP_PRECISION_F32, bf16 = NEAP_PRECISION_BF16;
    struct values exact = gradients_in(NEAP_POLICY_STORE, f32, f32);
    struct values rounded = gradients_in(NEAP_POLICY_STORE, bf16, bf16);
    cr_expect_not(same_bits(rounded, exact));
    expect_close(HERE, rounded, exact, 0, 0.03 * largest_magnitude(exact));
    FOR_EACH_POLICY(policy) {
        EXPECT_SAME_BITS(gradients_in(policy, bf16, f32), rounded);
        EXPECT_SAME_BITS(gradients_in(policy, f32, bf16), exact);
    }
}

static void call_in_f32(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    neap_set_precision(in[0].ctx, NEAP_PRECISION_F32);
    out[0] = neap_call(neap_child_at(self, 0), in[0]);
}

static void build_mixed(struct model *model) {
    neap_set_precision(model->ctx, NEAP_PRECISION_BF16);
    neap_layer *branch =
        add_coupling_around(neap_reversible(model->net, "body"), call_in_f32, NULL, WIDTH);
    neap_linear(branch, "exact", WIDTH, WIDTH);
    model->inputs[0] = noise(model->ctx, NEAP_F32, NEAP_SHAPE(3, WIDTH), 1);
}

TEST(setting, a_change_inside_a_layer_ends_with_its_call) {
    neap_layer *wrapper = neap_callback(neap_root(ctx), "wrapper", call_in_f32);
    neap_layer *linear = neap_linear(wrapper, "linear", WIDTH, WIDTH);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(3, WIDTH), 1);
    struct values exact = values_of(neap_call(linear, x));
    neap_set_precision(ctx, NEAP_PRECISION_BF16);
    EXPECT_SAME_BITS(values_of(neap_call(wrapper, x)), exact);
    cr_expect_not(same_bits(values_of(neap_call(linear, x)), exact));
    expect_same_under_every_policy(build_mixed, 0);
}

static void build_twin(struct twin *twin) {
    add_blocks(twin->net, 1);
    twin->shape = NEAP_SHAPE(1, 3, WIDTH);
}

TEST(setting, a_capture_keeps_a_recording_for_each_precision) {
    struct twins *twins = open_twins(build_twin, 0);
    STEP_BOTH(twins, 2); /* until the optimizer has its state */
    int64_t recorded = neap_recorded_calls(twins->step),
            replayed = neap_replayed_calls(twins->step);
    for (int turn = 0; turn < 3; turn++) {
        FOR_BOTH (twin, twins)
            neap_set_precision(twin->ctx, turn == 1 ? NEAP_PRECISION_F32 : NEAP_PRECISION_BF16);
        STEP_BOTH(twins, 1);
    }
    EXPECT_CALLS(twins->step, (int)recorded + 1, (int)replayed + 2);
    close_twins(twins);
}

/* Of a product whose rounded operands are more than all else in its scratch. */
static int64_t workspace_on(const char *device, bool dry, int64_t rows) {
    neap_ctx *ctx = OPEN_ON(device, .precision = NEAP_PRECISION_BF16, .dry = dry);
    neap_matmul(neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(rows, 9)),
                neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(9, 2)));
    int64_t bytes = neap_peak_bytes(ctx, NEAP_MEMORY_WORKSPACE);
    close_context(ctx);
    return bytes;
}

TEST(setting, plans_count_the_rounded_copies) {
    const int64_t few = 100, many = 10000000;
    cr_expect_eq(workspace_on(test_device(), true, few), workspace_on(test_device(), false, few));
    int64_t bound = workspace_on("cuda:99", true, many);
    cr_expect_geq(bound, many * 9 * 2);
    cr_expect_geq(bound, workspace_on(test_device(), true, many));
}

static void multiply(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = neap_matmul(inputs[0], inputs[0]);
}

TEST(setting, the_checker_runs_an_op_without_f64_in_true_f32) {
    neap_set_precision(ctx, NEAP_PRECISION_BF16);
    neap_op *op = neap_composite_op(ctx, "square", multiply, NULL, .dtypes = NEAP_BIT(NEAP_F32));
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, 2), 1);
    cr_expect_eq(neap_check_gradients(ctx, op, &x, 1), NEAP_CHECK_PASSED);
}

TEST(setting, refuses_what_is_not_a_precision) {
    EXPECT_REFUSED(neap_set_precision(ctx, (neap_precision)3), ARGUMENT, "precision", "got 3");
    cr_expect_eq(neap_current_precision(ctx), NEAP_PRECISION_F32);
    cr_expect_str_eq(neap_precision_name((neap_precision)3), "?");
    neap_ctx *wrong = neap_open(.precision = (neap_precision)3);
    cr_expect(strstr(neap_message(wrong), "NEAP_PRECISION_BF16, got 3"), "%s", neap_message(wrong));
    neap_close(wrong);
}
