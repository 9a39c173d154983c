/* What both passes of a recurrence share. Threads divide the hidden units and meet once a step, so
 * that each keeps its own part of the recurrent weight, packed, in its own cache. */
#ifndef NEAP_BACKENDS_CPU_RECURRENT_RECURRENT_H
#define NEAP_BACKENDS_CPU_RECURRENT_RECURRENT_H

#include "backends/cpu/recurrent/symbols.h"
#include "backends/cpu/simd/vector_math.h"
#include "backends/kernels/math/recurrent_products.h"

struct recurrence {
    const struct recurrent_args *args;
    struct symbols symbols;
    real *scratch;
    int64_t task_reals; /* of scratch, for each task */
    int64_t turn;
    int tasks;
};

/* A step must be worth a meeting of the threads. */
static inline int recurrence_tasks(const struct device *device, const struct recurrent_args *args) {
    enum { MULTIPLY_ADDS_PER_ELEMENT = 16 };
    int64_t per_vector = (args->batch + TILE_ROWS) * gate_width(args) * LANES;
    return few_tasks_for(device, divide_up(args->hidden, LANES),
                         divide_up(per_vector, MULTIPLY_ADDS_PER_ELEMENT));
}

static inline struct range units_of(const struct recurrent_args *args, struct task task) {
    return share_of(task, args->hidden, LANES);
}

/* Of the first task, which has the most, rounded up to whole vectors. */
static inline int64_t most_units(const struct recurrent_args *args, int tasks) {
    return round_up(units_of(args, (struct task){0, tasks}).end, LANES);
}

/* How many columns of `depth` rows stay in the second-level cache while the batch passes by. */
static inline int64_t cached_columns(int64_t depth) {
    enum { CACHED_REALS = 1 << 16 };
    return most(1, CACHED_REALS / depth / TILE_COLUMNS) * TILE_COLUMNS;
}

#endif
