/* The solving of one triangular system, with which elimination ends too. */
#ifndef NEAP_BACKENDS_CPU_KERNELS_SUBSTITUTE_H
#define NEAP_BACKENDS_CPU_KERNELS_SUBSTITUTE_H

#include "backends/cpu/simd/tuned.h"

/* As for the first system of `args`, but with rows that lie these strides apart. False if the
 * diagonal has a 0. */
bool IN_F64(substitute_one)(const struct substitute_args *args, int64_t matrix_stride,
                            int64_t side_stride);

#endif
