/* Our own convolution for a few channels on one side, as in a first layer or a flow's coupling.
 * Libraries keep channels in a vector's lanes, and would leave most of those empty. */
#ifndef NEAP_BACKENDS_CPU_VISION_THIN_H
#define NEAP_BACKENDS_CPU_VISION_THIN_H

#include "backends/cpu/simd/tuned.h"
#include "backends/cpu/vision/convolution.h"

bool TUNED(is_thin)(const struct convolution_shape *shape);
size_t TUNED(thin_scratch)(const struct device *device, const struct convolution *job);
void TUNED(convolve_thin)(const struct device *device, const struct convolution *job,
                          float *scratch);

#endif
