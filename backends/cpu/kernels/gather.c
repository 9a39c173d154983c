/* Picks elements by index. */
#include "backends/cpu/kernels/gather.h"

/* These return whether all their indices were in range. */
VECTOR_INLINE bool gather_elements(neap_dtype index_dtype, struct gather_args args,
                                   neap_dtype dtype, struct range share) {
    int64_t slab = args.picks * args.inner, outer = share.first / slab,
            column = share.first % args.inner;
    bool is_good = true;
    for (int64_t at = share.first; at < share.end; outer++) {
        int64_t table = outer * args.size * args.inner;
        for (int64_t end = least(share.end, (outer + 1) * slab); at < end; at++) {
            int64_t index = load_integer(index_dtype, args.indices, at);
            if (__builtin_expect((uint64_t)index < (uint64_t)args.size, 1)) {
                move_element(dtype, args.picked, at, args.table,
                             table + index * args.inner + column);
            } else {
                store_integer(dtype, args.picked, at, 0);
                is_good = false;
            }
            column = column + 1 < args.inner ? column + 1 : 0;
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
    struct range share = share_of(task, args.outer * args.picks * args.inner, CACHE_LINE);
    switch (element_bytes(args.dtype)) {
    case sizeof(int64_t): return WITH_INDEX_DTYPE(gather_elements, args, NEAP_I64, share);
    case sizeof(int32_t): return WITH_INDEX_DTYPE(gather_elements, args, NEAP_I32, share);
    default: return WITH_INDEX_DTYPE(gather_elements, args, NEAP_U8, share);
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
