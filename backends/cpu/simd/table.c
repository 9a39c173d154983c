/* One instruction set's table of kernels. */
#include "backends/cpu/simd/table.h"

#include "backends/cpu/simd/tuned.h"

#define RUN_ENTRY(name, arguments) .name.run = TUNED(name),
#define SCRATCH_ENTRY(name, arguments) .name.scratch = TUNED(name##_scratch),
const struct kernels TUNED(kernels) = {FOR_EACH_KERNEL(RUN_ENTRY)
                                           FOR_EACH_KERNEL_WITH_SCRATCH(SCRATCH_ENTRY)};
