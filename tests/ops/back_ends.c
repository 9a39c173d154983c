/* Runs every op case on each back end, and compares values and gradients with the reference's. */
#include "tests/ops/cases.h"

#include <stdlib.h>

enum { MAX_CONTEXTS = 2, MAX_RESULTS = 1 + MAX_INPUTS };

/* The output, and then the gradient of each float input. */
struct results {
    int count;
    struct values values[MAX_RESULTS];
    neap_shape shape;
    neap_dtype dtype;
};

/* A trial's inputs in one context, with variables for the floats. */
struct bench {
    neap_scope scope;
    struct storage storage;
    neap_tensor gradient;
};

static struct bench open_bench(neap_ctx *ctx, const struct trial *trial) {
    struct bench bench = {.scope = neap_scope_open(ctx)};
    bench.storage = make_storage(ctx, trial);
    for (int i = 0; i < bench.storage.count; i++)
        if (is_float(bench.storage.tensors[i]))
            bench.storage.tensors[i] = neap_variable(bench.storage.tensors[i]);
    return bench;
}

/* No results if the trial fails. */
static struct results run(struct bench *bench, const char *where) {
    neap_ctx *ctx = bench->scope.ctx;
    neap_tensor *tensors = bench->storage.tensors;
    neap_tensor output = call_case(tensors, &bench->storage);
    if (neap_needs_grad(output)) {
        if (neap_is_none(bench->gradient))
            bench->gradient = noise(ctx, neap_dtype_of(output), neap_shape_of(output), 9);
        neap_backward_from(output, bench->gradient);
    }
    if (neap_synchronize(ctx) != NEAP_OK) {
        cr_expect_fail("%s: %s", where, neap_message(ctx));
        neap_recover(ctx);
        return (struct results){0};
    }
    struct results results = {1, {values_of(output)}, neap_shape_of(output), neap_dtype_of(output)};
    for (int i = 0; i < bench->storage.count; i++) {
        if (is_float(tensors[i])) {
            results.values[results.count++] = values_of(neap_grad(tensors[i]));
            neap_zero_grad(tensors[i]);
        }
    }
    return results;
}

static const char *result_name(const char *where, int index) {
    return index == 0 ? text("%s: output", where) : text("%s: gradient %d", where, index - 1);
}

/* An element of a sum may cancel to nearly nothing, so its error is measured against its peers. */
static void expect_agreement(const char *where, const struct results *actual,
                             const struct results *expected, neap_dtype dtype) {
    cr_expect(actual->dtype == expected->dtype && actual->shape.rank == expected->shape.rank,
              "%s: the dtype or the rank differs", where);
    for (int i = 0; i < actual->count && i < expected->count; i++) {
        bool is_exact = i == 0 && !(1 << expected->dtype & FLOATS);
        double tolerance = dtype == NEAP_F32 ? 1e-5 : 1e-12;
        if (is_exact)
            tolerance = 0;
        double peers = largest_magnitude(expected->values[i]);
        expect_close(result_name(where, i), actual->values[i], expected->values[i], tolerance,
                     tolerance * (peers + 0.1));
    }
}

struct contenders {
    neap_ctx *reference;
    int count;
    neap_ctx *contexts[MAX_CONTEXTS];
    bool repeats;
};

static void compare_trial(const struct trial *trial, void *user) {
    const struct contenders *contenders = user;
    struct bench bench = open_bench(contenders->reference, trial);
    struct results expected = run(&bench, text("reference: %s", trial_name(trial)));
    neap_scope_close(bench.scope);
    for (int i = 0; i < contenders->count && expected.count > 0; i++) {
        const char *where = text("context %d: %s", i, trial_name(trial));
        bench = open_bench(contenders->contexts[i], trial);
        struct results first = run(&bench, where);
        expect_agreement(where, &first, &expected, trial->dtype);
        /* The last context has the most threads, and so the most ways to be unrepeatable. */
        bool repeats = contenders->repeats && i == contenders->count - 1;
        struct results second = repeats ? run(&bench, where) : first;
        for (int j = 0; j < second.count && second.values[j].at != first.values[j].at; j++)
            expect_same_bits(result_name(text("%s, run again", where), j), second.values[j],
                             first.values[j]);
        neap_scope_close(bench.scope);
    }
}

static void compare_with_reference(struct contenders contenders, enum trial_size size) {
    /* The emulator is slow, and with its one fixed order of threads it cannot but repeat itself. */
    contenders.repeats = size == SMALL || !getenv("NEAP_EMULATOR_ORDER");
    contenders.reference = OPEN_ON("reference", .guard_memory = true);
    int64_t before = neap_live_bytes(contenders.contexts[0], NEAP_MEMORY_WORKING);
    for_each_trial(size, compare_trial, &contenders);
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
    struct contenders contenders = {.count = MAX_CONTEXTS};
    const int threads[MAX_CONTEXTS] = {1, 3};
    for (int i = 0; i < MAX_CONTEXTS; i++)
        contenders.contexts[i] = OPEN_ON(device, .threads = threads[i], .guard_memory = true);
    compare_with_reference((struct contenders){.count = 1, .contexts = {contenders.contexts[1]}},
                           SMALL);
    /* A sanitized reference is slow. There, the test above and tests/cpu have the large shapes. */
    compare_with_reference(contenders, heavy(LARGE, SMALL));
    for (int i = 0; i < MAX_CONTEXTS; i++)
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
