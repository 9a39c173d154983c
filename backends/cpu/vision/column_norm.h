/* Batch norm of [batch, channels], whose planes are too small to fill a vector. */
#ifndef NEAP_BACKENDS_CPU_VISION_COLUMN_NORM_H
#define NEAP_BACKENDS_CPU_VISION_COLUMN_NORM_H

#include "backends/cpu/simd/tuned.h"

static inline bool suits_columns(const struct channel_norm_args *args) {
    return args->plane == 1 && args->groups == 0;
}

/* As the kernel channel_norm, or with dy as channel_norm_backward. */
size_t TUNED(column_norm_scratch)(const struct channel_norm_args *args);
void TUNED(column_norm)(const struct device *device, const struct channel_norm_args *args,
                        void *scratch);

#endif
