/* The instructions behind the emulator's ptx.cuh, by the layouts that PTX documents. */
#ifndef NEAP_TESTS_EMULATOR_TENSOR_CORES_H
#define NEAP_TESTS_EMULATOR_TENSOR_CORES_H

#include "emulated_cuda.h"

#include <cmath>

namespace emulator {

/* It starts as NaN in each block, and ends where the launch's request does. */
void *dynamic_shared_memory();
void begin_shared_memory(size_t bytes);

/* A copy spoils its destination at once, and fills it as late as it may: in its thread's wait. */
void begin_copy(void *to, const void *from, bool exists, int line = __builtin_LINE());
void wait_for_copies();

/* Every lane of a warp must make these calls. */
void load_squares(uint32_t (&to)[4], const void *row, bool is_transposed, int line);
void multiply_add(float (&sums)[4], const uint32_t (&left)[4], uint32_t right_first,
                  uint32_t right_second, int line = __builtin_LINE());

/* What tensor cores make of an operand. */
inline float to_tf32(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if ((bits & 0x7F800000U) != 0x7F800000U)
        bits = (bits + 0x1000U) & ~0x1FFFU;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

/* They add this many products to a sum at once, and truncate the result. */
constexpr int TENSOR_CORE_GROUP = 8;

inline float toward_zero(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= ~uint64_t(0) << (52 - 23);
    memcpy(&value, &bits, sizeof bits);
    return float(value);
}

} // namespace emulator

#endif
