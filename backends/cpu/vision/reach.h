/* Walks a sliding window one tap at a time. For one tap, the outputs that read inside the image
 * form a box, whose lines are runs that need no test for the padding. */
#ifndef NEAP_BACKENDS_CPU_VISION_REACH_H
#define NEAP_BACKENDS_CPU_VISION_REACH_H

#include "backends/cpu/simd/tuned.h"

/* Along each axis: the outputs that the tap reaches, and the input that output 0 would read. */
struct reach {
    struct range outs[SPATIAL_AXES];
    int64_t origin[SPATIAL_AXES];
};

static inline struct reach reach_of(const struct sliding *sliding, int64_t tap) {
    struct reach reach;
    for (int axis = SLIDE_WIDTH; axis >= 0; axis--) {
        const struct slide *slide = &sliding->axes[axis];
        int64_t origin = slide_source(slide, 0, tap % slide->taps);
        int64_t end = divide_up(most(0, slide->in - origin), slide->stride);
        reach.outs[axis] =
            (struct range){divide_up(most(0, -origin), slide->stride), least(slide->out, end)};
        reach.origin[axis] = origin;
        tap /= slide->taps;
    }
    return reach;
}

/* Output out + i reads input in + i * step, for i below count. Both count within a plane. */
struct run {
    int64_t out, in, step, count;
};

typedef void run_function(const void *job, struct run run);

VECTOR_INLINE void for_each_run(const struct sliding *sliding, const struct reach *reach,
                                run_function *visit, const void *job) {
    const struct slide *depth = &sliding->axes[SLIDE_DEPTH], *height = &sliding->axes[SLIDE_HEIGHT];
    const struct slide *width = &sliding->axes[SLIDE_WIDTH];
    struct range columns = reach->outs[SLIDE_WIDTH], rows = reach->outs[SLIDE_HEIGHT];
    int64_t first_in = reach->origin[SLIDE_WIDTH] + columns.first * width->stride;
    if (columns.first >= columns.end)
        return;
    for (int64_t d = reach->outs[SLIDE_DEPTH].first; d < reach->outs[SLIDE_DEPTH].end; d++) {
        int64_t slice = (reach->origin[SLIDE_DEPTH] + d * depth->stride) * height->in;
        for (int64_t h = rows.first; h < rows.end; h++) {
            int64_t line = slice + reach->origin[SLIDE_HEIGHT] + h * height->stride;
            visit(job, (struct run){.out = (d * height->out + h) * width->out + columns.first,
                                    .in = line * width->in + first_in,
                                    .step = width->stride,
                                    .count = columns.end - columns.first});
        }
    }
}

#endif
