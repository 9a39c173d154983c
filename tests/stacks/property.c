/* Whatever can be built trains: random stacks give the same bits under every policy, and those are
 * the right gradients. */
#include "tests/stacks/generator.h"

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

TEST(random_stacks, pass_both_checks) {
    for_each_stack(heavy(40, 1), false, expect_checks_pass);
}
