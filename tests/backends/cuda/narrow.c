/* Activations in bf16, and the fused kernels. The same model in f32 on the reference says what is
 * right, to within what bf16 rounds away. */
#include "tests/backends/cuda/emulated.h"
#include "tests/reversible/models.h"

enum { BATCH = 2, STEPS = 9, WIDTH = 16 };
enum { IS_STACK = 1, HAS_ADAPTERS = 2, IS_CUT = 4, IS_GATED = 8 };

static void add_branches(neap_layer *first, neap_layer *second, bool is_gated) {
    const neap_norm_options *head_norm = is_gated ? NEAP_NORM_OPTIONS() : NULL;
    neap_attention(first, "attn", WIDTH, 2, .causal = true, .dropout = 0.2, .rotary = is_gated,
                   .separate = is_gated, .head_groups = is_gated ? 1 : 2, .head_norm = head_norm);
    neap_mlp(second, "mlp", WIDTH, 24, .gated = is_gated,
             .norm = is_gated ? NEAP_NORM_RMS : NEAP_NORM_LAYER);
}

static void randomise(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    if (strstr(name, "lora_B"))
        neap_assign(weight,
                    neap_mul_scalar(noise(weight.ctx, NEAP_F32, neap_shape_of(weight), 3), 0.2));
}

static void build_in_f32(struct model *model) {
    int64_t rows = model->variant & IS_CUT ? 5 : BATCH * STEPS;
    neap_linear(model->net, "in", WIDTH, WIDTH);
    if (model->variant & IS_STACK) {
        neap_layer *block =
            neap_coupling(neap_reversible(model->net, NULL, .chunk_rows = rows), NULL);
        add_branches(block, block, model->variant & IS_GATED);
    } else {
        neap_layer *block = neap_mark_block(neap_sequential(model->net, NULL), .chunk_rows = rows);
        neap_layer *first = neap_residual(block, "first");
        add_branches(first, neap_residual(block, "second"), model->variant & IS_GATED);
    }
    if (model->variant & HAS_ADAPTERS) {
        neap_add_lora(model->net, 8, .alpha = 16);
        neap_visit(model->net, randomise, NULL);
    }
    model->inputs[0] = noise(model->ctx, NEAP_F32, NEAP_SHAPE(BATCH, STEPS, WIDTH), 1);
}

static void build(struct model *model) {
    build_in_f32(model);
    neap_set_precision(model->ctx, NEAP_PRECISION_BF16);
}

static void expect_near(const char *what, struct values actual, struct values expected) {
    expect_close(what, actual, expected, 0, 0x1p-6 * largest_magnitude(expected));
}

/* Its output, and then its gradients. */
static void differentiate(const char *device, model_builder *builder, uint64_t variant,
                          struct values results[2]) {
    neap_ctx *ctx = OPEN_ON(device, .guard_memory = true);
    struct model model = {.ctx = ctx,
                          .net = neap_sequential(neap_root(ctx), "net"),
                          .input_count = 1,
                          .variant = variant};
    builder(&model);
    neap_set_training(ctx, true);
    neap_set_policy(model.net, NEAP_POLICY_REVERSE);
    neap_tensor y = model_output(&model);
    cr_expect_eq(neap_format_of(y), NEAP_FORMAT_PLAIN);
    neap_backward_from(y, noise(ctx, NEAP_F32, neap_shape_of(y), 2));
    results[0] = values_of(y);
    results[1] = gradients_of(model.net);
    close_context(ctx);
}

static void expect_to_follow_f32(model_builder *narrow, model_builder *exact, uint64_t variant) {
    struct values actual[2], expected[2];
    differentiate(test_device(), narrow, variant, actual);
    differentiate("reference", exact, variant, expected);
    for (int i = 0; i < 2; i++)
        expect_near(text("variant %d, result %d", (int)variant, i), actual[i], expected[i]);
    cr_expect_not(same_bits(actual[0], expected[0]));
}

TEST(narrow, blocks_follow_the_same_in_f32) {
    require_tensor_cores(ctx);
    const uint64_t variants[] = {IS_STACK, IS_GATED | HAS_ADAPTERS, IS_GATED | IS_CUT,
                                 IS_STACK | IS_CUT | HAS_ADAPTERS};
    for (int i = 0; i < LENGTH(variants); i++)
        expect_to_follow_f32(build, build_in_f32, variants[i]);
}

TEST(narrow, every_policy_gives_the_same_bits) {
    expect_same_under_every_policy(build, IS_STACK);
    expect_same_under_every_policy(build, IS_GATED | HAS_ADAPTERS);
}

/* Ops that know nothing of bf16, on what a linear layer gives. */
static void meddle(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    neap_tensor h = neap_call(neap_child(self, "linear"), inputs[0]);
    bool is_narrow = neap_current_precision(h.ctx) == NEAP_PRECISION_BF16;
    cr_expect_eq(neap_dtype_of(h), NEAP_F32);
    cr_expect_eq(neap_format_of(h), is_narrow ? NEAP_FORMAT_BF16 : NEAP_FORMAT_PLAIN);
    cr_expect_eq(neap_format_of(neap_exp(h)), NEAP_FORMAT_PLAIN);
    neap_tensor scratch = neap_detach(neap_relu(h)), halves[2];
    neap_assign(scratch, neap_scalar_like(h, 0.5));
    neap_split(h, -1, NULL, 2, halves);
    neap_tensor swapped =
        neap_concatenate((neap_tensor[]){halves[1], neap_softmax(halves[0], -1)}, 2, -1);
    neap_tensor mixed =
        neap_matmul(neap_matmul(h, neap_transpose(h, 1, 2)), neap_mul(swapped, scratch));
    neap_tensor wide = neap_cast(neap_cast(neap_slice(h, 1, 0, 1), NEAP_F64), NEAP_F32);
    outputs[0] = neap_add(neap_mul(h, neap_mean(h)), neap_add(mixed, wide));
}

static void build_own_in_f32(struct model *model) {
    neap_linear(neap_mark_block(neap_callback(model->net, NULL, meddle)), "linear", WIDTH, WIDTH);
    model->inputs[0] = noise(model->ctx, NEAP_F32, NEAP_SHAPE(BATCH, STEPS, WIDTH), 1);
}

static void build_own(struct model *model) {
    build_own_in_f32(model);
    neap_set_precision(model->ctx, NEAP_PRECISION_BF16);
}

TEST(narrow, a_callback_sees_f32) {
    require_tensor_cores(ctx);
    expect_to_follow_f32(build_own, build_own_in_f32, 0);
}

/* The loss, and then each gradient. */
static void score(neap_ctx *ctx, int64_t classes, neap_reduction reduction,
                  struct values results[4]) {
    neap_tensor inputs[] = {
        neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(7, 8), 1)),
        neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(classes, 8), 2)),
        neap_variable(neap_add_scalar(noise(ctx, NEAP_F32, NEAP_SHAPE(classes), 3), -2))};
    neap_tensor targets = VECTOR(ctx, NEAP_I32, 0, (double)classes - 1, -100, 3, 5, 1, 2), guesses;
    neap_tensor loss =
        neap_linear_cross_entropy(inputs[0], inputs[1], inputs[2], targets, .chunk_rows = 4,
                                  .reduction = reduction, .predictions = &guesses);
    cr_expect_lt(moments_of(values_of(guesses)).high, (double)classes);
    results[0] = values_of(loss);
    neap_backward(neap_sum(loss));
    for (int i = 0; i < LENGTH(inputs); i++)
        results[1 + i] = values_of(neap_grad(inputs[i]));
}

TEST(narrow, the_output_layer_follows_f32_whether_or_not_it_pads_its_classes) {
    require_tensor_cores(ctx);
    neap_ctx *reference = OPEN_ON("reference", .seed = 0);
    neap_set_precision(ctx, NEAP_PRECISION_BF16);
    for (int i = 0; i < 4; i++) {
        struct values actual[4], expected[4];
        neap_reduction reduction = i < 2 ? NEAP_REDUCE_MEAN : NEAP_REDUCE_NONE;
        score(ctx, i % 2 ? 13 : 16, reduction, actual);
        score(reference, i % 2 ? 13 : 16, reduction, expected);
        for (int j = 0; j < LENGTH(actual); j++)
            expect_near(text("case %d, result %d", i, j), actual[j], expected[j]);
    }
    EXPECT_REFUSED(neap_linear_cross_entropy(neap_ones(ctx, NEAP_F32, NEAP_SHAPE(2, 8)),
                                             neap_ones(ctx, NEAP_F32, NEAP_SHAPE(13, 8)), NEAP_NONE,
                                             VECTOR(ctx, NEAP_I32, 0, 14)),
                   INDEX, "14", "13");
    close_context(reference);
}

enum { TOKENS = 64, CLASSES = 2048 };

static void differentiate_head(void *head) {
    neap_tensor targets = neap_zeros(neap_layer_context(head), NEAP_I32, NEAP_SHAPE(TOKENS));
    neap_backward(neap_linear_cross_entropy(neap_weight(head, "x"), neap_weight(head, "weight"),
                                            NEAP_NONE, targets, .chunk_rows = TOKENS / 4));
}

/* scripts/gpu-counts rests on this, at a size that could not be emulated. */
TEST(narrow, a_plan_counts_the_traffic_that_the_emulator_does) {
    require_emulator();
    if (read_counts().device_bytes < 0)
        skip_test("this build does not count traffic");
    neap_set_precision(ctx, NEAP_PRECISION_BF16);
    neap_layer *head = neap_linear(neap_root(ctx), "head", WIDTH, CLASSES, .bias = false);
    neap_parameter(head, "x", NEAP_SHAPE(TOKENS, WIDTH), NEAP_NORMAL(1));
    double planned = neap_plan_work(ctx, differentiate_head, head)->kernel_bytes;
    neap_synchronize(ctx);
    int64_t before = read_counts().device_bytes;
    differentiate_head(head);
    neap_synchronize(ctx);
    expect_close(HERE, LIST((double)(read_counts().device_bytes - before)), LIST(planned), 0.03, 0);
}

TEST(narrow, a_quantized_weight_is_decoded_once_for_all_chunks_and_not_for_one_row) {
    require_emulator();
    int64_t launches[3];
    const int64_t rows[] = {8, 16, 1};
    neap_ctx *plain = OPEN(.seed = 1); /* guards take launches of their own */
    neap_layer *linear = neap_linear(neap_root(plain), "linear", 32, 8, .bias = false);
    neap_freeze(neap_mark_block(linear, .chunk_rows = 4));
    neap_set_format(neap_weight(linear, "weight"), NEAP_FORMAT_Q8_0);
    for (int i = 0; i < LENGTH(rows); i++) {
        neap_tensor x = neap_ones(plain, NEAP_F32, NEAP_SHAPE(rows[i], 32));
        neap_scope scope = neap_no_grad(plain);
        int64_t before = read_counts().kernels;
        neap_call(linear, x);
        launches[i] = read_counts().kernels - before;
        neap_scope_close(scope);
    }
    close_context(plain);
    /* Besides that, each chunk only copies its output. */
    EXPECT_SAME_BITS(LIST((double)launches[0], (double)launches[1], (double)launches[2]),
                     LIST(1 + 2, 1 + 4, 1));
}

/* The base gives 1 + 2^-8, which lies halfway between two narrow numbers, and the adapter tips it.
 */
TEST(narrow, an_adapter_that_is_too_small_to_store_still_counts) {
    require_tensor_cores(ctx);
    neap_set_precision(ctx, NEAP_PRECISION_BF16);
    neap_layer *block = neap_sequential(neap_root(ctx), NULL);
    neap_layer *linear =
        neap_linear(block, "linear", 8, 8, .bias = false, .weight_init = NEAP_CONSTANT(1));
    neap_add_lora(neap_mark_block(block), 8);
    neap_assign(neap_weight(neap_child(linear, "lora_A"), "weight"), neap_scalar(ctx, NEAP_F32, 1));
    neap_assign(neap_weight(neap_child(linear, "lora_B"), "weight"),
                neap_scalar(ctx, NEAP_F32, 0x1p-16));
    neap_tensor x =
        neap_broadcast(VECTOR(ctx, NEAP_F32, 1, 0x1p-8, 0, 0, 0, 0, 0, 0), NEAP_SHAPE(2, 8));
    cr_expect_eq(values_of(neap_call(block, x)).at[0], 1 + 0x1p-7);
}
