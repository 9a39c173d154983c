/* What both passes of a recurrence share. The recurrent weight is packed in shares of the hidden
 * units, one for each task. */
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
    int tasks;
};

/* One step of some rows of the batch, in some shares of the units. */
struct cells {
    int64_t turn;
    struct range rows, shares;
};

/* `count` turns from `first` on, in the `direction` 1 or -1. */
struct turns {
    const struct recurrence *job;
    void (*step)(const struct recurrence *job, struct cells cells);
    int64_t first, count, direction;
};

void TUNED(take_turns)(const struct device *device, struct turns turns);

/* A step must be worth a meeting of the threads. */
static inline int recurrence_tasks(const struct device *device, const struct recurrent_args *args) {
    int64_t per_vector = (args->batch + TILE_ROWS) * gate_width(args) * LANES;
    return few_tasks_for(device, divide_up(args->hidden, LANES), 2 * product_cost(per_vector));
}

static inline struct range units_of(const struct recurrent_args *args, struct task task) {
    return share_of(task, args->hidden, LANES);
}

static inline struct range units_in_share(const struct recurrence *job, int64_t share) {
    return units_of(job->args, (struct task){(int)share, job->tasks});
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
