/* Takes tiles between a batch of images and Winograd's points. The images have a plane for each
 * channel, and the points a channel in each lane, so pixels are turned four at a time. */
#ifndef NEAP_BACKENDS_CPU_VISION_WINOGRAD_IMAGES_H
#define NEAP_BACKENDS_CPU_VISION_WINOGRAD_IMAGES_H

#include "backends/cpu/matmul/multiply.h"
#include "backends/cpu/vision/winograd_tile.h"

/* A block's points lie as [groups of channels, SLOTS, tiles, GROUP], so that every stride is a
 * constant. A group is a cache line, and a slot is an odd number of those, since slots a power of
 * two apart would compete for a few sets of the cache. */
enum { GROUP = CACHE_LINE, TILES_PER_BLOCK = 24, SLOTS = POINTS + 1 };
enum { SLOT_FLOATS = (TILES_PER_BLOCK | 1) * GROUP, GROUP_FLOATS = SLOTS * SLOT_FLOATS };

/* In an array whose groups of channels lie `stride` apart. */
static inline int64_t channel_offset(int64_t channel, int64_t stride) {
    return (int64_t)((uint64_t)channel / GROUP) * stride + (int64_t)((uint64_t)channel % GROUP);
}

static inline int64_t point_offset(int64_t tile, int64_t channel) {
    return channel_offset(channel, GROUP_FLOATS) + tile * GROUP;
}

/* The batch on one side of the convolution, at least OUT_SIDE wide. Tile (0, 0) starts in the
 * padding. */
struct images {
    float *data;
    int64_t channels, height, width, padding_above, padding_left;
};

enum { LONGEST_RUN = 8 };

/* Up to LONGEST_RUN tiles side by side, from the output pixel (line, column) on. A tile that would
 * start past `last_column` starts there, so that it is whole and overlaps the one before. */
struct tile_run {
    int64_t image, line, column, last_column, count;
};

void TUNED(inputs_to_points)(const struct images *images, const struct tile_run *run,
                             float *points);

/* A pixel that two tiles cover counts only in the first. */
void TUNED(gradients_to_points)(const struct images *images, const struct tile_run *run,
                                float *points);

/* `bias` may be NULL. */
void TUNED(points_to_outputs)(const struct images *images, const struct tile_run *run,
                              const float *points, const float *bias);

#endif
