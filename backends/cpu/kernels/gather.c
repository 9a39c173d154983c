/* Picks elements by index. */
#include "backends/cpu/kernels/gather.h"

/* These return whether all their indices were in range. */
VECTOR_INLINE bool gather_run(neap_dtype index_dtype, struct gather_args args, neap_dtype dtype,
                              struct range run, int64_t table, int64_t table_step) {
    bool is_good = true;
    for (int64_t at = run.first; at < run.end; at++, table += table_step) {
        int64_t index = load_integer(index_dtype, args.indices, at);
        if (__builtin_expect((uint64_t)index < (uint64_t)args.size, 1)) {
            move_element(dtype, args.picked, at, args.table, table + index * args.inner);
        } else {
            store_integer(dtype, args.picked, at, 0);
            is_good = false;
        }
    }
    return is_good;
}

VECTOR_INLINE bool gather_in_rows(neap_dtype index_dtype, struct gather_args args, neap_dtype dtype,
                                  struct range share) {
    bool is_good = true;
    for (int64_t at = share.first, outer = at / args.picks; at < share.end; outer++) {
        struct range run = {at, least(share.end, (outer + 1) * args.picks)};
        is_good &= gather_run(index_dtype, args, dtype, run, outer * args.size, 0);
        at = run.end;
    }
    return is_good;
}

/* All the picks go through a strip of the table's columns while it is in the cache. */
VECTOR_INLINE bool gather_elements(neap_dtype index_dtype, struct gather_args args,
                                   neap_dtype dtype, struct task task) {
    if (args.inner == 1)
        return gather_in_rows(index_dtype, args, dtype,
                              share_of(task, args.outer * args.picks, CACHE_LINE));
    enum { STRIP_BYTES = 1 << 17, LEAST_COLUMNS = 4 * CACHE_LINE };
    int64_t room = most(LEAST_COLUMNS, STRIP_BYTES / (args.size * (int64_t)element_bytes(dtype)));
    int64_t across = divide_up(args.inner, room);
    struct range share = share_of(task, args.outer * across * args.picks, 1);
    bool is_good = true;
    for (int64_t n = share.first, strip = n / args.picks; n < share.end; strip++) {
        int64_t outer = across == 1 ? strip : strip / across,
                table = outer * args.size * args.inner;
        int64_t row = n + (outer - strip) * args.picks;
        int64_t end = row + least(share.end, (strip + 1) * args.picks) - n;
        n += end - row;
        struct range columns = across == 1
                                   ? (struct range){0, args.inner}
                                   : share_of((struct task){(int)(strip % across), (int)across},
                                              args.inner, CACHE_LINE);
        for (; row < end; row++) {
            struct range run = {row * args.inner + columns.first, row * args.inner + columns.end};
            is_good &= gather_run(index_dtype, args, dtype, run, table + columns.first, 1);
        }
    }
    return is_good;
}

static bool gather_rows(struct gather_args args, struct range picks) {
    int64_t bytes = args.inner * (int64_t)element_bytes(args.dtype);
    bool is_good = true;
    for (int64_t pick = picks.first; pick < picks.end; pick++) {
        int64_t index = load_integer(args.index_dtype, args.indices, pick);
        int64_t row = args.outer == 1 ? index : pick / args.picks * args.size + index;
        if ((uint64_t)index < (uint64_t)args.size) {
            move_bytes((char *)args.picked + pick * bytes, (const char *)args.table + row * bytes,
                       bytes);
        } else {
            memset((char *)args.picked + pick * bytes, 0, (size_t)bytes);
            is_good = false;
        }
    }
    return is_good;
}

static bool gather_share(struct gather_args args, struct task task) {
    if (args.whole_rows)
        return gather_rows(args, share_of(task, args.outer * args.picks, 1));
    switch (element_bytes(args.dtype)) {
    case sizeof(int64_t): return WITH_INDEX_DTYPE(gather_elements, args, NEAP_I64, task);
    case sizeof(int32_t): return WITH_INDEX_DTYPE(gather_elements, args, NEAP_I32, task);
    default: return WITH_INDEX_DTYPE(gather_elements, args, NEAP_U8, task);
    }
}

static void gather_task(const void *picking, struct task task) {
    const struct picking *job = picking;
    if (!gather_share(*job->args, task))
        *job->has_skipped = true;
}

void TUNED(gather)(struct device *device, const struct gather_args *args, void *scratch) {
    int64_t cost = args->whole_rows ? args->inner + PICK_COST : args->inner * PICK_COST;
    run_picking(device, tasks_for(device, args->outer * args->picks, cost), gather_task, args);
}
