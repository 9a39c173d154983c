/* One thread's piece of a matrix product in bf16. */
#ifndef NEAP_BACKENDS_CPU_MATMUL_BF16_PRODUCT_H
#define NEAP_BACKENDS_CPU_MATMUL_BF16_PRODUCT_H

#include "backends/cpu/matmul/bf16_pack.h"
#include "backends/cpu/matmul/piece.h"
#include "backends/cpu/onednn/bf16.h"

/* All blocks of a product have one shape, so one of oneDNN's primitives serves. */
struct bf16_plan {
    struct packing a, b;
    const struct bf16_primitive *primitive; /* or NULL, to multiply rounded floats ourselves */
    int64_t scratch_floats;                 /* for each thread */
};

/* For pieces of at most [m, k] by [k, n]. Not from a task. A failure is left on the device. */
struct bf16_plan TUNED(plan_bf16)(const struct device *device, const struct matmul_args *whole,
                                  int64_t m, int64_t n);

/* Returns NULL, or the cause of a failure. */
const char *TUNED(multiply_bf16)(const struct bf16_plan *plan, const struct piece *piece,
                                 float *scratch);

/* A b that has a format needs this much more scratch, for one block. */
static inline int64_t widened_floats(const struct bf16_plan *plan) {
    return round_up(plan->b.lines * plan->b.words * plan->b.per_word, CACHE_LINE);
}

#endif
