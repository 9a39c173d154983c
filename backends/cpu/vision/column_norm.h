/* Batch norm of [batch, channels], whose planes are too small to fill a vector. */
#ifndef NEAP_BACKENDS_CPU_VISION_COLUMN_NORM_H
#define NEAP_BACKENDS_CPU_VISION_COLUMN_NORM_H

#include "backends/cpu/simd/tuned.h"

static inline bool suits_columns(const struct channel_norm_args *args) {
    return args->plane == 1 && args->groups == 0;
}

/* As the kernels channel_norm and channel_norm_backward, with no scratch. */
void TUNED(column_norm)(const struct device *device, const struct channel_norm_args *args);
void TUNED(column_norm_backward)(const struct device *device, const struct channel_norm_args *args);

#endif
