/* Stands in for the back end's file of this name, which says what each function does. */
#ifndef NEAP_BACKENDS_CUDA_COMMON_PTX_CUH
#define NEAP_BACKENDS_CUDA_COMMON_PTX_CUH

#include "backends/cuda/common/kernel.cuh"
#include "tests/emulator/machine/tensor_cores.h"

namespace neap_cuda {

using emulator::begin_copy;
using emulator::dynamic_shared_memory;
using emulator::multiply_add;
using emulator::wait_for_copies;

template <bool TRANSPOSED>
void load_squares(uint32_t (&to)[4], const void *row, int line = __builtin_LINE()) {
    emulator::load_squares(to, row, TRANSPOSED, line);
}

inline uint32_t round_pair(float first, float second) {
    return nearest_bf16(first) | uint32_t(nearest_bf16(second)) << 16;
}

inline float quick_exp2(float x) {
    return x < -126 ? 0 : exp2f(x);
}

} // namespace neap_cuda

#endif
