/* One instruction set's table of kernels. */
#include "backends/cpu/simd/table.h"

#include "backends/cpu/simd/tuned.h"

#define OF_NO_SCRATCH(name) NULL
#define OF_SCRATCH(name) TUNED(name##_scratch)
#define ENTRY(name, arguments, cost, cpu, ...) .name = {OF_##cpu(name), TUNED(name)},
const struct kernels TUNED(kernels) = {FOR_EACH_KERNEL(ENTRY)};
