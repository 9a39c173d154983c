/* Whatever can be built trains: random stacks give the same bits under every policy, and those are
 * the right gradients. */
#include "tests/reversible/stacks/generator.h"

static void set_policies(neap_layer *layer, neap_policy policy, uint64_t *random) {
    neap_set_policy(layer, random ? (neap_policy)next_below(random, 4) : policy);
    for (int i = 0; i < neap_child_count(layer); i++)
        set_policies(neap_child_at(layer, i), policy, random);
}

static struct values results_under(const struct specimen *specimen, neap_policy policy,
                                   uint64_t *random) {
    set_policies(specimen->stack, policy, random);
    return results_of(specimen->stack, specimen->inputs, specimen->input_count,
                      specimen->output_count);
}

static void expect_policies_agree(const struct specimen *specimen, uint64_t seed) {
    struct values stored = results_under(specimen, NEAP_POLICY_STORE, NULL);
    const char *where = text("seed %d", (int)seed);
    expect_same_bits(where, results_under(specimen, NEAP_POLICY_REVERSE, NULL), stored);
    expect_same_bits(where, results_under(specimen, NEAP_POLICY_RECOMPUTE, NULL), stored);
    for (int mix = 0; mix < 2; mix++)
        expect_same_bits(where, results_under(specimen, NEAP_POLICY_INHERIT, &seed), stored);
}

static void freeze_some(neap_layer *layer, uint64_t *random) {
    for (int i = 0; i < neap_child_count(layer); i++) {
        if (next_below(random, 4) == 0)
            neap_freeze(neap_child_at(layer, i));
        freeze_some(neap_child_at(layer, i), random);
    }
}

/* Weights are frozen, inputs need no gradient or outgrow the range, and outputs go unused. */
static void expect_policies_agree_in_part(const struct specimen *specimen, uint64_t seed) {
    const char *where = text("seed %d", (int)seed);
    freeze_some(neap_root(neap_layer_context(specimen->stack)), &seed);
    struct specimen changed = *specimen;
    neap_tensor *x = changed.inputs;
    if (next_below(&seed, 3) == 0)
        neap_assign(x[0], neap_mul_scalar(x[0], 1e4));
    for (int i = 0; i < changed.input_count; i++)
        x[i] = next_below(&seed, 3) ? neap_detach(x[i]) : x[i];
    uint32_t used = 1 + (uint32_t)next_below(&seed, (1 << changed.output_count) - 1);

    struct values results[3];
    for (int i = 0; i < LENGTH(results); i++) {
        set_policies(changed.stack, i ? NEAP_POLICY_STORE : NEAP_POLICY_REVERSE,
                     i > 1 ? &seed : NULL);
        results[i] =
            partial_results_of(changed.stack, x, changed.input_count, changed.output_count, used);
    }
    expect_same_bits(where, results[0], results[1]);
    expect_same_bits(where, results[2], results[1]);
}

static void expect_checks_pass(const struct specimen *specimen, uint64_t seed) {
    neap_ctx *ctx = neap_layer_context(specimen->stack);
    neap_check_report report = {.size = sizeof report};
    neap_verdict verdict =
        neap_check_reversible(ctx, specimen->stack, specimen->inputs, specimen->input_count,
                              .model = neap_root(ctx), .report = &report);
    cr_expect_eq(verdict, NEAP_CHECK_PASSED, "seed %d: %s", (int)seed, report.text);
    set_policies(specimen->stack, NEAP_POLICY_REVERSE, NULL);
    verdict = neap_check_gradients(ctx, specimen->stack, specimen->inputs, specimen->input_count,
                                   .model = neap_root(ctx), .max_elements = 8, .report = &report);
    cr_expect_eq(verdict, NEAP_CHECK_PASSED, "seed %d: %s", (int)seed, report.text);
}

/* Tries seeds from 1 on, at least `count` of them, and until every feature has been used. */
static void for_each_stack(int count, bool guard_memory,
                           void (*test)(const struct specimen *specimen, uint64_t seed)) {
    int uses[FEATURES] = {0}, unused = FEATURES;
    for (int seed = 1; seed <= count || unused > 0; seed++) {
        cr_assert_lt(seed, count + 100, "%d features never come up", unused);
        neap_ctx *ctx = OPEN(.seed = (uint64_t)seed, .guard_memory = guard_memory);
        struct specimen specimen = generate(ctx, (uint64_t)seed, uses);
        int was_unused = unused;
        unused = 0;
        for (int i = 0; i < FEATURES; i++)
            unused += uses[i] == 0;
        if (seed <= count || unused < was_unused)
            test(&specimen, (uint64_t)seed);
        close_context(ctx);
        free_scratch();
    }
}

TEST(random_stacks, give_the_stored_bits_under_any_mix_of_policies) {
    for_each_stack(heavy(200, 10), true, expect_policies_agree);
}

TEST(random_stacks, give_the_stored_bits_when_only_some_gradients_are_wanted) {
    for_each_stack(heavy(200, 10), false, expect_policies_agree_in_part);
}

TEST(random_stacks, pass_both_checks) {
    for_each_stack(heavy(40, 1), false, expect_checks_pass);
}

static void expect_second_derivatives(const struct specimen *specimen, uint64_t seed) {
    neap_ctx *ctx = neap_layer_context(specimen->stack);
    uint64_t random = seed;
    set_policies(specimen->stack, NEAP_POLICY_REVERSE, seed % 2 ? &random : NULL);
    if (seed % 3 == 0)
        freeze_some(neap_root(ctx), &random);
    neap_check_report report = {.size = sizeof report};
    neap_verdict verdict =
        neap_check_second_gradients(ctx, specimen->stack, specimen->inputs, specimen->input_count,
                                    .model = neap_root(ctx), .max_elements = 4, .report = &report);
    cr_expect_eq(verdict, NEAP_CHECK_PASSED, "seed %d: %s", (int)seed, report.text);
}

TEST(random_stacks, have_the_second_derivatives_of_finite_differences) {
    if (!test_device_is_host())
        skip_test("it is too slow for the emulator");
    for_each_stack(20, false, expect_second_derivatives);
}

static void zero_gradient(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    if (is_parameter)
        neap_zero_grad(weight);
}

/* In f32, where reversal is exact, and with inputs that need no gradient. */
static void expect_a_kept_tape_to_serve_again(const struct specimen *specimen, uint64_t seed) {
    neap_ctx *ctx = neap_layer_context(specimen->stack);
    neap_tensor x[NEAP_MAX_PORTS], y[NEAP_MAX_PORTS], parameter = NEAP_NONE;
    struct values results[2];
    set_policies(specimen->stack, NEAP_POLICY_INHERIT, &seed);
    freeze_some(neap_root(ctx), &seed);
    for (int i = 0; i < specimen->input_count; i++)
        x[i] = next_below(&seed, 2) ? neap_detach(specimen->inputs[i]) : specimen->inputs[i];
    neap_list_parameters(neap_root(ctx), &parameter, 1);
    for (int keeps = 0; keeps < 2; keeps++) {
        neap_set_step(ctx, 1);
        neap_call_many(specimen->stack, x, specimen->input_count, y, specimen->output_count);
        if (!neap_needs_grad(y[0]))
            return;
        neap_tensor loss = neap_sum(neap_sin(y[0]));
        if (keeps && !neap_is_none(parameter) && neap_needs_grad(parameter))
            neap_gradient(loss, parameter, .keep_tape = true);
        neap_backward(loss);
        results[keeps] = gradients_of(neap_root(ctx));
        neap_visit(neap_root(ctx), zero_gradient, NULL);
    }
    expect_close(text("seed %d", (int)seed), results[1], results[0], 0,
                 1e-4 * fmax(1, largest_magnitude(results[0])));
}

TEST(random_stacks, give_the_same_gradients_after_a_pass_that_kept_the_tape) {
    for_each_stack(heavy(200, 10), true, expect_a_kept_tape_to_serve_again);
}

static void copy_weight(const char *name, neap_tensor weight, bool is_parameter, void *to) {
    neap_tensor other = neap_weight(to, name);
    neap_assign(
        other, tensor_of(other.ctx, neap_dtype_of(other), neap_shape_of(other), values_of(weight)));
}

static void expect_the_outputs_of_f64(const struct specimen *specimen, uint64_t seed) {
    neap_ctx *ctx = neap_layer_context(specimen->stack);
    neap_ctx *wide = OPEN_ON("reference", .seed = seed, .dtype = NEAP_F64);
    struct specimen twin = generate(wide, seed, (int[FEATURES]){0});
    neap_visit(neap_root(ctx), copy_weight, neap_root(wide));
    for (int i = 0; i < twin.input_count; i++)
        if (neap_dtype_of(twin.inputs[i]) == NEAP_F32)
            twin.inputs[i] = neap_cast(twin.inputs[i], NEAP_F64);
    neap_tensor actual[NEAP_MAX_PORTS], expected[NEAP_MAX_PORTS];
    neap_call_many(specimen->stack, specimen->inputs, twin.input_count, actual, twin.output_count);
    neap_call_many(twin.stack, twin.inputs, twin.input_count, expected, twin.output_count);
    for (int i = 0; i < twin.output_count; i++)
        expect_close(text("seed %d", (int)seed), values_of(actual[i]), values_of(expected[i]), 0,
                     1e-5 * fmax(1, largest_magnitude(values_of(expected[i]))));
    close_context(wide);
}

TEST(random_stacks, are_as_accurate_as_f32) {
    for_each_stack(heavy(200, 10), false, expect_the_outputs_of_f64);
}

/* Wherever memory runs out, the check says so and the model is as it was. */
TEST(random_stacks, survive_a_check_that_runs_out_of_memory) {
    int uses[FEATURES] = {0}, failures = 0, passes = 0;
    for (int i = 0; i < heavy(120, 24); i++) {
        uint64_t seed = 1 + (uint64_t)i % 8;
        neap_ctx *tight = OPEN(.budget = NEAP_MIB(2));
        struct specimen specimen = generate(tight, seed, uses);
        struct values weights = weights_of(neap_root(tight));
        int64_t room = NEAP_KIB(48) * i / heavy(120, 24) * (test_device_is_host() ? 1 : 4);
        int64_t used = neap_live_bytes(tight, NEAP_MEMORY_WORKING) +
                       neap_live_bytes(tight, NEAP_MEMORY_WEIGHTS);
        neap_tensor ballast = neap_zeros(tight, NEAP_U8, NEAP_SHAPE(NEAP_MIB(2) - used - room));
        neap_verdict verdict =
            neap_check_reversible(tight, specimen.stack, specimen.inputs, specimen.input_count,
                                  .model = neap_root(tight));
        if (verdict == NEAP_CHECK_PASSED)
            passes++;
        else
            failures += EXPECT_ERROR(tight, NEAP_ERROR_MEMORY, "budget") && neap_is_live(ballast);
        if (neap_is_live(ballast))
            neap_drop(ballast);
        EXPECT_SAME_BITS(weights_of(neap_root(tight)), weights);
        close_context(tight);
    }
    cr_expect(failures > 0 && passes > 0, "%d failures and %d passes", failures, passes);
}
