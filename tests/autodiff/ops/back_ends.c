/* Runs every op case on each back end, and compares values and gradients with the reference's. */
#include "selftest/compare.h"
#include "tests/autodiff/ops/trials.h"

#include <stdlib.h>

static void expect_trial_to_match(const struct trial *trial, void *user) {
    const struct contenders *contenders = user;
    struct verdict verdict = compare_trial(trial, contenders);
    if (!verdict.failed)
        return;
    cr_expect_fail("%s", verdict.text);
    neap_recover(contenders->reference);
    for (int i = 0; i < contenders->count; i++)
        neap_recover(contenders->contexts[i]);
}

static void compare_with_reference(struct contenders contenders, enum trial_size size) {
    /* The emulator is slow, and with its one fixed order of threads it cannot but repeat itself. */
    contenders.repeats = size == SMALL || !getenv("NEAP_EMULATOR_ORDER");
    contenders.reference = OPEN_ON("reference", .guard_memory = true);
    int64_t before = neap_live_bytes(contenders.contexts[0], NEAP_MEMORY_WORKING);
    for_each_trial(size, expect_trial_to_match, &contenders);
    cr_expect_eq(neap_live_bytes(contenders.contexts[0], NEAP_MEMORY_WORKING), before,
                 "an op left memory behind");
    close_context(contenders.reference);
}

TEST(back_ends, small_cases_match_the_reference_and_repeat_exactly) {
    compare_with_reference((struct contenders){.count = 1, .contexts = {ctx}}, SMALL);
}

TEST(back_ends, large_cases_match_the_reference_and_repeat_exactly) {
    compare_with_reference((struct contenders){.count = 1, .contexts = {ctx}}, LARGE);
}

#if defined(__x86_64__)
#define CPU_HAS(feature) __builtin_cpu_supports(feature)
#else
#define CPU_HAS(feature) false
#endif

static void compare_instruction_set(const char *device, bool is_present) {
    if (strcmp(test_device(), "cpu") != 0)
        skip_test("NEAP_TEST_DEVICE asks for another device");
    if (!is_present)
        skip_test("this CPU lacks the instruction set");
    struct contenders contenders = {.count = MAX_CONTENDERS};
    const int threads[MAX_CONTENDERS] = {1, 3};
    for (int i = 0; i < MAX_CONTENDERS; i++)
        contenders.contexts[i] = OPEN_ON(device, .threads = threads[i], .guard_memory = true);
    compare_with_reference((struct contenders){.count = 1, .contexts = {contenders.contexts[1]}},
                           SMALL);
    /* A sanitized reference is slow. There, the test above and tests/backends/cpu have the large
     * shapes. */
    compare_with_reference(contenders, heavy(LARGE, SMALL));
    for (int i = 0; i < MAX_CONTENDERS; i++)
        close_context(contenders.contexts[i]);
}

TEST(instruction_sets, baseline_matches_the_reference_on_one_thread_and_on_three) {
    compare_instruction_set("cpu:baseline", true);
}

TEST(instruction_sets, avx2_matches_the_reference_on_one_thread_and_on_three) {
    compare_instruction_set("cpu:avx2", CPU_HAS("avx2") && CPU_HAS("fma"));
}

TEST(instruction_sets, avx512_matches_the_reference_on_one_thread_and_on_three) {
    compare_instruction_set("cpu:avx512", CPU_HAS("avx512f") && CPU_HAS("avx512vl") &&
                                              CPU_HAS("avx512bw") && CPU_HAS("avx512dq"));
}
