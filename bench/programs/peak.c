/* usage: peak [avx2]
 *
 * Measures the machine's f32 multiply-add peak, and prints a line of JSON for each trial, until it
 * is stopped. Every thread runs independent chains of x = x * a + b in the widest registers that
 * the processor has, or in those of AVX2, and touches no memory. OMP_NUM_THREADS sets the
 * threads. */
#include <math.h>
#include <omp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ITERATIONS = 20 * 1000 * 1000 };

/* Read at run time, so that the compiler cannot work the chains out. */
static volatile const float factor = 0.5F, addend = 1.0F;

/* CHAINS is at least latency times pipes, or units would idle, and all of them fit in registers. */
#if defined(__x86_64__)
#include <immintrin.h>
enum { CHAINS = 14 };
#elif defined(__aarch64__)
#include <arm_neon.h>
enum { CHAINS = 24 };
#else
#error "no multiply-add loop for this architecture"
#endif

/* clang-format off */
#define UNROLLED _Pragma("GCC unroll 32")
#define RETURN_SUM_OF_CHAINS(vector, splat, multiply_add)                 \
    vector a = splat(factor), b = splat(addend), x[CHAINS];               \
    for (int c = 0; c < CHAINS; c++)                                      \
        x[c] = splat((float)c);                                           \
    for (int i = 0; i < ITERATIONS; i++)                                  \
        UNROLLED for (int c = 0; c < CHAINS; c++)                         \
            x[c] = multiply_add(x[c], a, b);                              \
    float sum = 0;                                                        \
    for (int c = 0; c < CHAINS; c++)                                      \
        for (size_t lane = 0; lane < sizeof a / sizeof(float); lane++)    \
            sum += x[c][lane];                                            \
    return sum
/* clang-format on */

struct instruction_set {
    const char *name;
    int lanes;
    float (*run_chains)(void);
};

#if defined(__x86_64__)
#define MULTIPLY_THEN_ADD(x, a, b) ((x) * (a) + (b))

__attribute__((target("avx512f"))) static float run_avx512(void) {
    RETURN_SUM_OF_CHAINS(__m512, _mm512_set1_ps, _mm512_fmadd_ps);
}

__attribute__((target("avx,fma"))) static float run_fma(void) {
    RETURN_SUM_OF_CHAINS(__m256, _mm256_set1_ps, _mm256_fmadd_ps);
}

__attribute__((target("avx"))) static float run_avx(void) {
    RETURN_SUM_OF_CHAINS(__m256, _mm256_set1_ps, MULTIPLY_THEN_ADD);
}

static float run_sse2(void) {
    RETURN_SUM_OF_CHAINS(__m128, _mm_set1_ps, MULTIPLY_THEN_ADD);
}

static struct instruction_set widest_instruction_set(bool only_avx2) {
    if (!only_avx2 && __builtin_cpu_supports("avx512f"))
        return (struct instruction_set){"avx512", 16, run_avx512};
    if (__builtin_cpu_supports("fma"))
        return (struct instruction_set){"avx2", 8, run_fma};
    if (__builtin_cpu_supports("avx"))
        return (struct instruction_set){"avx", 8, run_avx};
    return (struct instruction_set){"sse2", 4, run_sse2};
}
#else
/* Arm's instruction overwrites its addend, so there the chain is x = x + a * b. */
static float run_neon(void) {
    RETURN_SUM_OF_CHAINS(float32x4_t, vdupq_n_f32, vfmaq_f32);
}

static struct instruction_set widest_instruction_set(bool only_avx2) {
    return (struct instruction_set){"neon", 4, run_neon};
}
#endif

/* Counts only threads whose chains end in a number, which keeps the compiler from dropping them. */
static void run_trial(struct instruction_set set) {
    int finished = 0;
    double start = omp_get_wtime();
#pragma omp parallel reduction(+ : finished)
    finished += isnormal(set.run_chains()) ? 1 : 0;
    double seconds = omp_get_wtime() - start;
    double flops = 2.0 * set.lanes * CHAINS * ITERATIONS * finished;
    printf("{\"ms\": %.3f, \"gflops\": %.1f, \"instruction_set\": \"%s\"}\n", 1e3 * seconds,
           1e-9 * flops / seconds, set.name);
}

int main(int argc, char **argv) {
    struct instruction_set set = widest_instruction_set(argc > 1 && strcmp(argv[1], "avx2") == 0);
    do
        run_trial(set);
    while (fflush(stdout) == 0);
    return EXIT_FAILURE;
}
