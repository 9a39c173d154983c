/* Adds elements where indices say. */
#include "backends/cpu/kernels/gather.h"

VECTOR_INLINE void join_row(real *to, const real *from, int64_t count, bool keeps_larger) {
    for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES) {
        reals old = load_up_to(to + i, left), value = load_up_to(from + i, left);
        store_up_to(to + i,
                    keeps_larger ? choose((value > old) | is_nan(value), value, old) : old + value,
                    left);
    }
}

/* Every task reads all the indices, and adds to just the rows that are dealt to it. They are dealt
 * in runs, since threads that share a cache line would fight over it. */
static void scatter_rows_task(const void *picking, struct task task) {
    enum { PICKS_AT_ONCE = 256, RUN_BITS = 3 };
    const struct picking *job = picking;
    const struct gather_args args = *job->args;
    int64_t count = args.outer * args.picks;
    for (int64_t first = 0; first < count; first += PICKS_AT_ONCE) {
        int64_t picks[PICKS_AT_ONCE], rows[PICKS_AT_ONCE], own = 0;
        for (int64_t pick = first; pick < least(first + PICKS_AT_ONCE, count); pick++) {
            int64_t index = load_integer(args.index_dtype, args.indices, pick);
            if ((uint64_t)index >= (uint64_t)args.size) {
                *job->has_skipped = true;
                continue;
            }
            picks[own] = pick;
            rows[own] = args.outer == 1 ? index : pick / args.picks * args.size + index;
            own += task.count == 1 ||
                   (uint32_t)(rows[own] >> RUN_BITS) % (uint32_t)task.count == (uint32_t)task.index;
        }
        for (int64_t i = 0; i < own; i++)
            join_row((real *)args.table + rows[i] * args.inner,
                     (const real *)args.picked + picks[i] * args.inner, args.inner,
                     args.keeps_larger);
    }
}

/* Of one slab. Returns whether all its indices were in range. */
VECTOR_INLINE bool scatter_columns(neap_dtype index_dtype, struct gather_args args, int64_t outer,
                                   struct range columns) {
    real *table = (real *)args.table + outer * args.size * args.inner;
    bool is_good = true;
    for (int64_t row = outer * args.picks; row < (outer + 1) * args.picks; row++) {
        for (int64_t i = columns.first; i < columns.end; i++) {
            int64_t index = load_integer(index_dtype, args.indices, row * args.inner + i);
            if (__builtin_expect((uint64_t)index < (uint64_t)args.size, 1))
                table[index * args.inner + i] += ((const real *)args.picked)[row * args.inner + i];
            else
                is_good = false;
        }
    }
    return is_good;
}

/* A strip is a cache line's worth of one slab's columns. */
VECTOR_INLINE bool scatter_strips(neap_dtype index_dtype, struct gather_args args,
                                  struct range strips) {
    bool is_good = true;
    if (args.inner == 1) {
        for (int64_t outer = strips.first; outer < strips.end; outer++)
            is_good &= scatter_columns(index_dtype, args, outer, (struct range){0, 1});
        return is_good;
    }
    int64_t across = divide_up(args.inner, CACHE_LINE);
    for (int64_t outer = strips.first / across; outer * across < strips.end; outer++) {
        struct range columns = {most(0, strips.first - outer * across) * CACHE_LINE,
                                least(args.inner, (strips.end - outer * across) * CACHE_LINE)};
        is_good &= scatter_columns(index_dtype, args, outer, columns);
    }
    return is_good;
}

static int64_t count_strips(const struct gather_args *args) {
    return args->outer * divide_up(args->inner, CACHE_LINE);
}

static void scatter_elements_task(const void *picking, struct task task) {
    const struct picking *job = picking;
    if (!WITH_INDEX_DTYPE(scatter_strips, *job->args, share_of(task, count_strips(job->args), 1)))
        *job->has_skipped = true;
}

void TUNED(scatter_add)(struct device *device, const struct gather_args *args, void *scratch) {
    if (args->whole_rows) {
        int tasks = args->inner < REALS_PER_LINE
                        ? 1
                        : few_tasks_for(device, args->outer * args->picks, args->inner);
        run_picking(device, tasks, scatter_rows_task, args);
    } else if (args->keeps_larger) {
        reference_scatter_add(device, args, scratch);
    } else {
        int64_t cost = PICK_COST * args->picks * least(args->inner, CACHE_LINE);
        run_picking(device, few_tasks_for(device, count_strips(args), cost), scatter_elements_task,
                    args);
    }
}
