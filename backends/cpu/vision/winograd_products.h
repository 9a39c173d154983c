/* The sums over channels, or over tiles, at one of Winograd's points. They can be as short as 16
 * terms, so they have register tiles of their own, in which every stride is a constant. */
#ifndef NEAP_BACKENDS_CPU_VISION_WINOGRAD_PRODUCTS_H
#define NEAP_BACKENDS_CPU_VISION_WINOGRAD_PRODUCTS_H

#include "backends/cpu/vision/winograd_images.h"

/* At one point. `in` and `out` are laid out as in winograd_images.h, and the weight as [groups of
 * outputs, inputs, GROUP]. */
struct point_product {
    int64_t tiles, inputs, outputs;
    float *in, *weight, *out;
};

/* out = in times the weight. A few rows past the last tile may be multiplied too, to no effect. */
void TUNED(convolve_point)(const struct point_product *product);

/* weight += the transpose of in, times out. */
void TUNED(correlate_point)(const struct point_product *product);

#endif
