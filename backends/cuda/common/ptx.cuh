/* The instructions that CUDA C++ has no names for. They need compute capability 8.0, and the
 * emulator has a file of its own in the place of this one.
 *
 * Lanes hold matrices as PTX documents. Lane 4g + t has, of each square of 8 by 8, row g at the
 * columns 2t and 2t + 1. In bf16 those two share a word, with the first in its low half. */
#ifndef NEAP_BACKENDS_CUDA_COMMON_PTX_CUH
#define NEAP_BACKENDS_CUDA_COMMON_PTX_CUH

#include "backends/cuda/common/kernel.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define PTX(...) __trap()
#else
#define PTX(...) asm volatile(__VA_ARGS__)
#endif

namespace neap_cuda {

/* What the launch has asked for. */
DEVICE_INLINE void *dynamic_shared_memory() {
    extern __shared__ uint4 memory[];
    return memory;
}

DEVICE_INLINE uint32_t shared_address(const void *pointer) {
    return uint32_t(__cvta_generic_to_shared(pointer));
}

/* Starts to copy 16 aligned bytes to shared memory. Unless they exist, it writes zeros. */
DEVICE_INLINE void begin_copy(void *to, const void *from, bool exists) {
    PTX("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
        "r"(exists ? 16 : 0)
        : "memory");
}

/* For this thread's own. */
DEVICE_INLINE void wait_for_copies() {
    PTX("cp.async.wait_all;" ::: "memory");
}

/* Four squares of bf16 from shared memory. Lane 8i + r names row r of square i. */
template <bool TRANSPOSED> DEVICE_INLINE void load_squares(uint32_t (&to)[4], const void *row) {
    if constexpr (TRANSPOSED)
        PTX("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
            : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
            : "r"(shared_address(row))
            : "memory");
    else
        PTX("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
            : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
            : "r"(shared_address(row))
            : "memory");
}

/* sums [16, 8] += left [16, 16] times the transpose of right [8, 16]. The squares of `left` go down
 * and then across. */
DEVICE_INLINE void multiply_add(float (&sums)[4], const uint32_t (&left)[4], uint32_t right_first,
                                uint32_t right_second) {
    PTX("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_first),
          "r"(right_second));
}

DEVICE_INLINE uint32_t round_pair(float first, float second) {
    uint32_t pair = 0;
    PTX("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

/* To 2 units in the last place, and 0 for what would be subnormal. */
DEVICE_INLINE float quick_exp2(float x) {
    float power = 0;
    PTX("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

} // namespace neap_cuda

#endif
