/* The emulated tensor cores, behind include/mma.h. Every lane of a warp must make each call. */
#ifndef NEAP_TESTS_EMULATOR_TENSOR_CORES_H
#define NEAP_TESTS_EMULATOR_TENSOR_CORES_H

#include "emulated_cuda.h"

#include <cmath>

namespace emulator {

/* One lane's part of a matrix. */
struct matrix_share {
    int rows, columns;
    float elements[8] = {NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN};
};

/* Elements of 2 bytes are bf16. */
struct matrix_place {
    const void *first;
    size_t element_bytes;
    unsigned stride;
    bool by_rows;
};

void load_matrix(matrix_share &to, matrix_place from, int line);
void store_matrix(matrix_place to, const matrix_share &from, int line);
matrix_share multiply_matrices(const matrix_share &left, const matrix_share &right,
                               const matrix_share &sums, int line);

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
