/* The kernels for each instruction set. Only x86-64 has more than the baseline. */
#ifndef NEAP_BACKENDS_CPU_SIMD_TABLE_H
#define NEAP_BACKENDS_CPU_SIMD_TABLE_H

#include "backends/backend.h"

struct kernels baseline_kernels(void);
struct kernels avx2_kernels(void);
struct kernels avx512_kernels(void);

#endif
