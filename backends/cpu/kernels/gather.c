/* Kernels that move elements by index. A pick is the `inner` elements picked[o, p]. */
#include "backends/cpu/simd/tuned.h"

static int64_t index_at(const struct gather_args *args, int64_t i) {
    return load_integer(args->index_dtype, args->indices, i);
}

static bool is_in_range(const struct gather_args *args, int64_t index) {
    return index >= 0 && index < args->size;
}

static bool all_in_range(const struct gather_args *args) {
    int64_t count = args->outer * args->picks * (args->whole_rows ? 1 : args->inner);
    for (int64_t i = 0; i < count; i++)
        if (!is_in_range(args, index_at(args, i)))
            return false;
    return true;
}

static int64_t table_row(const struct gather_args *args, int64_t pick, int64_t index) {
    return pick / args->picks * args->size + index;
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

/* Every task reads all the indices, and adds to just the rows that are dealt to it. */
static void scatter_rows_task(const void *job, struct task task) {
    const struct gather_args *args = job;
    for (int64_t pick = 0; pick < args->outer * args->picks; pick++) {
        int64_t index = index_at(args, pick), row = table_row(args, pick, index);
        if (!is_in_range(args, index) || row % task.count != task.index)
            continue;
        float *to = (float *)args->table + row * args->inner;
        const float *from = (const float *)args->picked + pick * args->inner;
        for (int64_t i = 0, left = args->inner; left > 0; i += LANES, left -= LANES)
            store_up_to(to + i, load_up_to(to + i, left) + load_up_to(from + i, left), left);
    }
}

static void scatter_elements_task(const void *job, struct task task) {
    const struct gather_args *args = job;
    const float *picked = args->picked;
    struct range outer = share_of(task, args->outer, 1);
    for (int64_t pick = outer.first * args->picks; pick < outer.end * args->picks; pick++) {
        float *table = (float *)args->table + table_row(args, pick, 0) * args->inner;
        for (int64_t i = 0; i < args->inner; i++) {
            int64_t at = pick * args->inner + i, index = index_at(args, at);
            if (is_in_range(args, index))
                table[index * args->inner + i] += picked[at];
        }
    }
}

void TUNED(scatter_add)(struct device *device, const struct gather_args *args, void *scratch) {
    if (args->dtype != NEAP_F32) {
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
