/* Divides the columns of an array [slabs, length, columns] among tasks, a cache line at a time. A
 * task works down strips of neighbouring columns. */
#ifndef NEAP_BACKENDS_CPU_KERNELS_STRIPS_H
#define NEAP_BACKENDS_CPU_KERNELS_STRIPS_H

#include "backends/cpu/simd/tuned.h"

struct strips {
    int64_t slabs, length, columns;
    int64_t widest; /* a multiple of CACHE_LINE */
};

/* `at` is the element at the strip's top left. */
typedef void strip_function(const void *job, int64_t at, int64_t width);

/* Strips are narrower than they might be only where a thread would otherwise have none. */
static inline int tasks_for_strips(const struct device *device, struct strips strips,
                                   int64_t element_cost) {
    int worthwhile = tasks_for(device, strips.slabs * divide_up(strips.columns, CACHE_LINE),
                               element_cost * strips.length * least(strips.columns, CACHE_LINE));
    int64_t wide = strips.slabs * divide_up(strips.columns, strips.widest);
    return (int)least(worthwhile, most(device->threads, wide));
}

VECTOR_INLINE void for_each_strip(struct strips strips, struct task task, strip_function *visit,
                                  const void *job) {
    int64_t across = divide_up(strips.columns, CACHE_LINE);
    struct range share = share_of(task, strips.slabs * across, 1);
    int64_t slab = share.first / across, column = share.first % across * CACHE_LINE;
    for (int64_t left = share.end - share.first; left > 0;) {
        int64_t width = least(strips.widest, least(strips.columns - column, left * CACHE_LINE));
        visit(job, slab * strips.length * strips.columns + column, width);
        left -= divide_up(width, CACHE_LINE);
        column = column + width < strips.columns ? column + width : 0;
        slab += column == 0;
    }
}

#endif
