/* What gather and scatter share. A pick is the `inner` elements picked[o, p]. */
#ifndef NEAP_BACKENDS_CPU_KERNELS_GATHER_H
#define NEAP_BACKENDS_CPU_KERNELS_GATHER_H

#include "backends/cpu/simd/tuned.h"

#include <stdatomic.h>

/* Following an index takes as long as this many elements of a simple loop. */
enum { PICK_COST = 4 };

/* Calls an inline function with the indices' dtype as a constant first argument. */
#define WITH_INDEX_DTYPE(function, args, ...)                                 \
    ((args).index_dtype == NEAP_I64   ? function(NEAP_I64, args, __VA_ARGS__) \
     : (args).index_dtype == NEAP_I32 ? function(NEAP_I32, args, __VA_ARGS__) \
                                      : function(NEAP_U8, args, __VA_ARGS__))

/* Tasks skip the indices that are out of range, and say here that they did. */
struct picking {
    const struct gather_args *args;
    atomic_bool *has_skipped;
};

/* The first bad index is the one to report, whichever task came to one first. */
static inline void run_picking(const struct device *device, int tasks, task_function *function,
                               const struct gather_args *args) {
    atomic_bool has_skipped = false;
    run_tasks(device, tasks, function, &(struct picking){args, &has_skipped});
    for (int64_t i = 0; has_skipped; i++) {
        int64_t index = load_integer(args->index_dtype, args->indices, i);
        if (index < 0 || index >= args->size) {
            fault_raise(args->fault, FAULT_INDEX, index, args->size);
            return;
        }
    }
}

#endif
