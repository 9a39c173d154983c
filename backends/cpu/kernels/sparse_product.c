/* Sparse products, which keep a stretch of each row's sums in registers. */
#include "backends/cpu/simd/tuned.h"

enum { ENTRIES_AHEAD = 32 }; /* whose rows of x are fetched early, as they lie anywhere */

VECTOR_INLINE void multiply_stretch(const struct sparse_product_args *args, int64_t row,
                                    int64_t first, int64_t left, int vectors) {
    const real *x = (const real *)args->x + first, *values = args->values;
    struct entry_range range = entries_of(args, row);
    reals sums[CHAINS] = {0};
    for (int64_t entry = range.first; entry < range.end; entry++) {
        const real *ahead =
            x +
            (uint32_t)args->columns[least(entry + ENTRIES_AHEAD, args->entries - 1)] * args->width;
        if (!is_good_entry(args, entry))
            continue;
        const real *from = x + args->columns[entry] * args->width;
        reals value = splat(values ? values[args->places[entry]] : 1);
        UNROLLED
        for (int64_t i = 0; i < vectors; i++) {
            __builtin_prefetch(ahead + i * LANES);
            sums[i] = multiply_add(value, load_up_to(from + i * LANES, left - i * LANES), sums[i]);
        }
    }
    UNROLLED
    for (int64_t i = 0; i < vectors; i++)
        store_up_to((real *)args->out + row * args->width + first + i * LANES, sums[i],
                    left - i * LANES);
}

static void sparse_product_task(const void *job, struct task task) {
    const struct sparse_product_args args = *(const struct sparse_product_args *)job;
    struct range rows = share_of(task, args.rows, CACHE_LINE);
    for (int64_t row = rows.first; row < rows.end; row++) {
        int64_t first = 0;
        for (; first + CHAINED_LANES <= args.width; first += CHAINED_LANES)
            multiply_stretch(&args, row, first, CHAINED_LANES, CHAINS);
        for (; first + LANES < args.width; first += 2 * (int64_t)LANES)
            multiply_stretch(&args, row, first, args.width - first, 2);
        if (first < args.width)
            multiply_stretch(&args, row, first, args.width - first, 1);
    }
}

void TUNED(sparse_product)(struct device *device, const struct sparse_product_args *args,
                           void *scratch) {
    run_tasks(device, tasks_for(device, args->rows + args->entries, args->width),
              sparse_product_task, args);
}
