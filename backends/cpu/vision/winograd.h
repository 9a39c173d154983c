/* Our own convolution for the commonest window, 3 by 3 with a stride of 1. */
#ifndef NEAP_BACKENDS_CPU_VISION_WINOGRAD_H
#define NEAP_BACKENDS_CPU_VISION_WINOGRAD_H

#include "backends/cpu/simd/tuned.h"
#include "backends/cpu/vision/convolution.h"

bool TUNED(suits_winograd)(const struct convolution_shape *shape);
size_t TUNED(winograd_scratch)(const struct device *device, const struct convolution *job);
void TUNED(winograd)(const struct device *device, const struct convolution *job, float *scratch);

#endif
