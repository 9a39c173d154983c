/* Opening the cpu device, and how it lives with a program's own use of OpenMP. */
#include "tests/backends/cpu/sets.h"

#ifdef _OPENMP
#include <omp.h>
#endif

static neap_device_info info_of(neap_ctx *ctx) {
    neap_device_info info = {.size = sizeof info};
    cr_expect(neap_context_device(ctx, &info));
    close_context(ctx);
    return info;
}

static void expect_refusal(const char *device, const char *cause) {
    neap_ctx *ctx = neap_open(.device = device);
    cr_expect(strstr(neap_message(ctx), cause), "%s: \"%s\"", device, neap_message(ctx));
    neap_close(ctx);
}

TEST_ON_EACH_SET(device, a_variant_keeps_its_name) {
    neap_device_info info = info_of(open_with_threads(device, 0));
    cr_expect_str_eq(info.name, device);
}

TEST(device, the_default_is_the_best_set_present) {
    const char *best = HAS_AVX2 ? "AVX2" : "baseline";
    neap_device_info info = info_of(open_with_threads("cpu", 0));
    cr_expect(strstr(info.description, HAS_AVX512 ? "AVX-512" : best), "%s", info.description);
}

TEST(device, an_unknown_set_is_refused_by_name) {
    expect_refusal("cpu:avx3", "unknown instruction set \"avx3\"");
}

TEST(device, a_set_that_the_cpu_lacks_is_refused_by_name) {
    if (HAS_AVX512)
        skip_test("this CPU has every set");
    expect_refusal("cpu:avx512", "lacks AVX-512");
}

#ifdef _OPENMP

enum { SIDE = 300 };

/* Products and sums, on several threads. False on an error. */
static bool compute(float *results) {
    neap_ctx *ctx = neap_open(.device = "cpu", .threads = 4);
    neap_tensor x = neap_random_normal(ctx, NEAP_F32, NEAP_SHAPE(SIDE, SIDE), neap_make_key(1));
    neap_tensor y = neap_matmul(x, x);
    neap_tensor sums = neap_add(neap_sum(y, .axes = NEAP_AXES(0)), neap_sum(y));
    bool ok = neap_to_array(sums, NEAP_F32, results, SIDE) == NEAP_OK;
    neap_close(ctx);
    return ok;
}

TEST(device, bits_are_the_same_inside_a_parallel_region) {
    float results[3][SIDE];
    int successes = compute(results[2]);
#pragma omp parallel for num_threads(2) reduction(+ : successes)
    for (int i = 0; i < 2; i++)
        successes += compute(results[i]);
    cr_assert_eq(successes, 3);
    cr_expect_arr_eq(results[0], results[2], sizeof *results);
    cr_expect_arr_eq(results[1], results[2], sizeof *results);
}

TEST(device, the_callers_thread_count_is_the_default_and_is_left_alone) {
    omp_set_num_threads(5);
    neap_ctx *alone = open_with_threads("cpu", 1);
    neap_tensor x = noise(alone, NEAP_F32, NEAP_SHAPE(SIDE, SIDE), 1);
    neap_matmul(x, x);
    close_context(alone);
    cr_expect_eq(omp_get_max_threads(), 5);

    omp_set_num_threads(1);
    cr_expect_eq(info_of(open_with_threads("cpu", 0)).threads, 1);
    omp_set_num_threads(1000);
    cr_expect_leq(info_of(open_with_threads("cpu", 0)).threads, NEAP_MAX_THREADS);
}

#else

TEST(device, without_openmp_the_default_is_one_thread) {
    cr_expect_eq(info_of(open_with_threads("cpu", 0)).threads, 1);
}

#endif
