/* Convolution by unfolding, in either dtype. */
#ifndef NEAP_BACKENDS_CPU_VISION_UNFOLD_H
#define NEAP_BACKENDS_CPU_VISION_UNFOLD_H

#include "backends/cpu/simd/tuned.h"
#include "backends/cpu/vision/convolution.h"

typedef size_t convolver_scratch(const struct device *device, const struct convolution *job);
typedef void convolver(const struct device *device, const struct convolution *job, void *scratch);
convolver_scratch ONCE(unfolding_scratch), IN_F64(unfolding_scratch);
convolver ONCE(unfold), IN_F64(unfold);

#endif
