/* A run that is saved and resumed has the bits of one that never stopped. */
#include "tests/train/checkpoint/job.h"

FOLDER_SUITE(resuming);

static void expect_unbroken_bits(struct recipe recipe) {
    int half = recipe.meddles ? 5 : heavy(5, 2);
    struct job whole, rest;
    job_open(&whole, OPEN(.seed = 7), recipe);
    job_train(&whole, half);
    job_save(&whole, "half");
    cr_expect_lt(neap_fraction_bits(whole.body), 20, "%s", recipe.name);
    struct values losses = job_train(&whole, half);

    job_open(&rest, OPEN(.seed = 7), recipe);
    job_resume(&rest, "half");
    cr_expect_eq(neap_fraction_bits(rest.body), neap_fraction_bits(whole.body), "%s", recipe.name);
    expect_same_bits(recipe.name, job_train(&rest, half), losses);
    expect_same_bits(recipe.name, weights_of(neap_root(rest.ctx)),
                     weights_of(neap_root(whole.ctx)));
    cr_expect(same_bytes(job_state(&rest), job_state(&whole)), "%s", recipe.name);
    cr_expect_eq(neap_skipped_updates(rest.optim), recipe.meddles, "%s", recipe.name);
    cr_expect_eq(neap_applied_updates(rest.optim), 2 * half - recipe.meddles, "%s", recipe.name);
    close_context(whole.ctx);
    close_context(rest.ctx);
}

TEST(resuming, every_optimizer_goes_on_with_the_same_bits) {
    const struct recipe recipes[] = {
        {"int8 in backward", .optim = NEAP_ADAMW_OPTIONS(.lr = 0.1, .state = NEAP_STATE_INT8,
                                                         .update_in_backward = true)},
        {"adafactor", .optim = NEAP_ADAFACTOR_OPTIONS()},
        {"captured", .optim = NEAP_ADAMW_OPTIONS(.lr = 0.1, .warmup_steps = 3, .cosine_steps = 10),
         .captures = true},
        {"sgd", .optim = NEAP_SGD_OPTIONS(.lr = 0.1)},
        {"nesterov", .optim = NEAP_SGD_OPTIONS(.lr = 0.1, .momentum = 0.9, .nesterov = true)},
        {"bf16", .optim = NEAP_ADAM_OPTIONS(.lr = 0.1, .state = NEAP_STATE_BF16, .clip_norm = 0.1)},
        {"rmsprop", .optim = NEAP_RMSPROP_OPTIONS(.momentum = 0.5, .accumulate = 2)},
        {"sparse", .optim = NEAP_ADAM_OPTIONS(.lr = 0.1, .lazy_rows = true), .is_sparse = true},
        {"lora", .optim = NEAP_ADAMW_OPTIONS(.lr = 0.1), .lora = 2},
        {"two optimizers", .optim = NEAP_ADAM_OPTIONS(.lr = 0.1), .has_two_optimizers = true},
    };
    for (int i = 0; i < heavy(LENGTH(recipes), 3); i++)
        expect_unbroken_bits(recipes[i]);
}

TEST(resuming, rates_groups_freezing_and_skips_are_those_of_the_moment) {
    expect_unbroken_bits(
        (struct recipe){"meddled", .optim = NEAP_ADAMW_OPTIONS(.lr = 0.1), .meddles = true});
}

TEST(resuming, a_running_job_can_go_back_also_to_before_its_first_step) {
    struct job job;
    job_open(
        &job, ctx,
        (struct recipe){.optim = NEAP_ADAMW_OPTIONS(.lr = 0.1, .accumulate = 2), .captures = true});
    job_save(&job, "start");
    struct values first = job_train(&job, 1);
    job_save(&job, "later");
    struct values second = job_train(&job, 2);
    job_call(&job); /* whose gradients must be forgotten */
    job_resume(&job, "later");
    EXPECT_SAME_BITS(job_train(&job, 2), second);
    job_resume(&job, "start");
    EXPECT_SAME_BITS(job_train(&job, 1), first);
    cr_expect(same_bytes(job_state(&job), read_bytes(path_of("later"))));
}

TEST(resuming, the_end_of_a_cosine_and_updating_in_backward_may_change) {
    struct job first, second;
    job_open(&first, OPEN(),
             (struct recipe){.optim = NEAP_ADAMW_OPTIONS(.lr = 1, .cosine_steps = 2)});
    job_train(&first, 1);
    job_save(&first, "saved");
    job_open(&second, OPEN(),
             (struct recipe){.optim = NEAP_ADAMW_OPTIONS(.lr = 1, .cosine_steps = 3,
                                                         .update_in_backward = true)});
    cr_expect_eq(job_resume(&second, "saved"), NEAP_OK);
    cr_expect_float_eq(neap_lr(second.optim), 0.75, 1e-12);
    close_context(first.ctx);
    close_context(second.ctx);
}

/* Rows of the second are longer than the pieces that a file is written in. */
static void add_wide_layers(neap_ctx *ctx) {
    int length = heavy(33000, 9);
    neap_linear(neap_root(ctx), "tall", 3, length);
    neap_linear(neap_root(ctx), "wide", 2, length, .transposed = true);
}

static void add_adapters(neap_ctx *ctx) {
    neap_add_lora(neap_root(ctx), 2, .alpha = 3);
    const char *const names[] = {"tall.lora_B.weight", "wide.lora_B.weight"};
    for (int i = 0; i < LENGTH(names); i++) {
        neap_tensor up = neap_weight(neap_root(ctx), names[i]);
        neap_assign(up, noise(ctx, NEAP_F32, neap_shape_of(up), (uint64_t)i));
    }
}

TEST(resuming, a_checkpoint_loads_as_weights_with_its_adapters_merged_and_takes_no_memory) {
    neap_ctx *plain = OPEN();
    add_wide_layers(plain);
    add_wide_layers(ctx);
    add_adapters(ctx);
    struct values unmerged = weights_of(neap_root(ctx));
    neap_reset_peaks(ctx);
    int64_t working = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
    neap_save_checkpoint(neap_root(ctx), path_of("saved"));
    neap_resume(neap_root(ctx), path_of("saved"));
    cr_expect_eq(neap_peak_bytes(ctx, NEAP_MEMORY_WORKING), working);
    EXPECT_SAME_BITS(weights_of(neap_root(ctx)), unmerged);

    neap_merge_lora(neap_root(ctx));
    neap_load(neap_root(plain), path_of("saved"));
    expect_close(HERE, weights_of(neap_root(plain)), weights_of(neap_root(ctx)), 0, 1e-6);
    close_context(plain);
}

TEST(resuming, the_step_and_ones_own_metadata_can_be_read_back) {
    neap_metadata best = {"best \"loss\"", "0.5\n"};
    neap_set_step(ctx, 12);
    neap_save_checkpoint(neap_root(ctx), path_of("saved"), .metadata = &best, .metadata_count = 1);
    neap_file *file = neap_file_open(ctx, path_of("saved"));
    cr_expect_eq(neap_checkpoint_step(file), 12);
    cr_expect_str_eq(neap_file_metadata(file, best.key), best.value);
    neap_save(neap_root(ctx), path_of("weights"));
    cr_expect_eq(neap_checkpoint_step(neap_file_open(ctx, path_of("weights"))), -1);
    cr_expect_eq(neap_checkpoint_step(NULL), -1);
}

TEST(resuming, a_fingerprint_is_libxxhashs_xxh64) {
    static const struct {
        size_t count;
        uint64_t seed, hash;
    } cases[] = {
        {0, 0, 0xEF46DB3751D8E999},
        {3, 0, 0xB6E6C910C2FD373A},
        {4, 1, 0xE5ADCA577536F94F},
        {31, 0, 0x6AB1C40E29F50073},
        {32, 0, 0x5A0756FBE9ECD3D1},
        {77, 5, 0x2DEA478D0AFBFCA6},
        {200, UINT64_MAX, 0xDB83ADA452D4E66D},
    };
    uint8_t bytes[200];
    for (int i = 0; i < LENGTH(bytes); i++)
        bytes[i] = (uint8_t)(7 * i + 1);
    for (int i = 0; i < LENGTH(cases); i++)
        cr_expect_eq(neap_fingerprint(cases[i].seed, bytes, cases[i].count), cases[i].hash, "%d",
                     i);
}

TEST(resuming, a_stacks_fraction_bits_can_be_put_back) {
    neap_layer *stack = neap_reversible(neap_root(ctx), "body");
    neap_set_fraction_bits(stack, 7);
    cr_expect_eq(neap_fraction_bits(stack), 7);
    EXPECT_REFUSED(neap_set_fraction_bits(stack, 21), ARGUMENT, "body", "0 to 20", "21");
    EXPECT_REFUSED(neap_set_fraction_bits(neap_root(ctx), 7), ARGUMENT, "only a reversible stack");
}
