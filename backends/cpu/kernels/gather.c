/* Kernels that move elements by index. A pick is the `inner` elements picked[o, p]. */
#include "backends/cpu/simd/tuned.h"

static int64_t index_at(const struct gather_args *args, int64_t i) {
    return load_integer(args->index_dtype, args->indices, i);
}

VECTOR_INLINE void find_largest(neap_dtype dtype, const void *indices, int64_t count,
                                uint64_t *largest) {
    uint64_t found = 0;
    for (int64_t i = 0; i < count; i++) {
        uint64_t index = (uint64_t)load_integer(dtype, indices, i);
        found = index > found ? index : found;
    }
    *largest = found;
}

static bool all_in_range(const struct gather_args *args) {
    int64_t count = args->outer * args->picks * (args->whole_rows ? 1 : args->inner);
    uint64_t largest = 0;
    WITH_CONSTANT_DTYPE(find_largest, args->index_dtype, args->indices, count, &largest);
    return largest < (uint64_t)args->size;
}

static int64_t table_row(const struct gather_args *args, int64_t pick, int64_t index) {
    return args->outer == 1 ? index : pick / args->picks * args->size + index;
}

VECTOR_INLINE void gather_picks(neap_dtype dtype, const struct gather_args *args,
                                struct range picks) {
    int64_t inner = args->inner, row_bytes = inner * (int64_t)element_bytes(dtype);
    for (int64_t pick = picks.first; pick < picks.end; pick++) {
        const char *table = (const char *)args->table + table_row(args, pick, 0) * row_bytes;
        char *picked = (char *)args->picked + pick * row_bytes;
        if (args->whole_rows) {
            memcpy(picked, table + index_at(args, pick) * row_bytes, (size_t)row_bytes);
            continue;
        }
        for (int64_t i = 0; i < inner; i++)
            move_element(dtype, picked, i, table, index_at(args, pick * inner + i) * inner + i);
    }
}

static void gather_task(const void *job, struct task task) {
    const struct gather_args *args = job;
    struct range share = share_of(task, args->outer * args->picks, 1);
    WITH_CONSTANT_DTYPE(gather_picks, args->dtype, args, share);
}

void TUNED(gather)(struct device *device, const struct gather_args *args, void *scratch) {
    if (all_in_range(args))
        run_tasks(device, tasks_for(device, args->outer * args->picks, args->inner), gather_task,
                  args);
    else
        reference_gather(device, args, scratch);
}

VECTOR_INLINE void join_row(float *to, const float *from, int64_t count, bool keeps_larger) {
    for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES) {
        floats old = load_up_to(to + i, left), value = load_up_to(from + i, left);
        store_up_to(to + i,
                    keeps_larger ? choose((value > old) | is_nan(value), value, old) : old + value,
                    left);
    }
}

/* Every task reads all the indices, and adds to just the rows that are dealt to it. They are dealt
 * in runs, since threads that share a cache line would fight over it. */
static void scatter_rows_task(const void *job, struct task task) {
    enum { PICKS_AT_ONCE = 256, RUN_BITS = 3 };
    const struct gather_args *args = job;
    int64_t count = args->outer * args->picks, inner = args->inner;
    for (int64_t first = 0; first < count; first += PICKS_AT_ONCE) {
        int64_t picks[PICKS_AT_ONCE], rows[PICKS_AT_ONCE], own = 0;
        for (int64_t pick = first; pick < least(first + PICKS_AT_ONCE, count); pick++) {
            picks[own] = pick;
            rows[own] = table_row(args, pick, index_at(args, pick));
            own += (uint32_t)(rows[own] >> RUN_BITS) % (uint32_t)task.count == (uint32_t)task.index;
        }
        for (int64_t i = 0; i < own; i++)
            join_row((float *)args->table + rows[i] * inner,
                     (const float *)args->picked + picks[i] * inner, inner, args->keeps_larger);
    }
}

static void scatter_elements_task(const void *job, struct task task) {
    const struct gather_args *args = job;
    const float *picked = args->picked;
    struct range outer = share_of(task, args->outer, 1);
    for (int64_t pick = outer.first * args->picks; pick < outer.end * args->picks; pick++) {
        float *table = (float *)args->table + table_row(args, pick, 0) * args->inner;
        for (int64_t i = 0, at = pick * args->inner; i < args->inner; i++, at++)
            table[index_at(args, at) * args->inner + i] += picked[at];
    }
}

void TUNED(scatter_add)(struct device *device, const struct gather_args *args, void *scratch) {
    if (args->dtype != NEAP_F32 || (args->keeps_larger && !args->whole_rows) ||
        !all_in_range(args)) {
        reference_scatter_add(device, args, scratch);
    } else if (args->whole_rows) {
        int tasks = args->inner < CACHE_LINE
                        ? 1
                        : tasks_for(device, args->outer * args->picks, args->inner);
        run_tasks(device, tasks, scatter_rows_task, args);
    } else {
        run_tasks(device, tasks_for(device, args->outer, args->picks * args->inner),
                  scatter_elements_task, args);
    }
}
