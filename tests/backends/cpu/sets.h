/* Runs a test once for each of the cpu device's instruction sets. */
#ifndef NEAP_TESTS_BACKENDS_CPU_SETS_H
#define NEAP_TESTS_BACKENDS_CPU_SETS_H

#include "tests/support/support.h"

#ifdef __x86_64__
#define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define HAS_AVX512 (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
#else
#define HAS_AVX2 false
#define HAS_AVX512 false
#endif

static inline neap_ctx *open_with_threads(const char *device, int threads) {
    return require_open(neap_open(.device = device, .threads = threads, .guard_memory = true));
}

#define TEST_ON_SET(suite, name, set, present) \
    TEST(suite##_##set, name) {                \
        if (present)                           \
            name("cpu:" #set);                 \
        else                                   \
            skip_test("this CPU lacks " #set); \
    }

/* The body has `device`, a name to open. */
#define TEST_ON_EACH_SET(suite, name)            \
    static void name(const char *device);        \
    TEST_ON_SET(suite, name, baseline, true)     \
    TEST_ON_SET(suite, name, avx2, HAS_AVX2)     \
    TEST_ON_SET(suite, name, avx512, HAS_AVX512) \
    static void name(const char *device)

#endif
