/* What nvcc adds to C++, for the host compiler. It is included ahead of each of the back end's
 * sources, which are then compiled unchanged against the toolkit's real headers. */
#ifndef NEAP_TESTS_EMULATOR_EMULATED_CUDA_H
#define NEAP_TESTS_EMULATOR_EMULATED_CUDA_H

/* Blocks run one at a time, so one copy of a shared variable serves them all. */
#define __shared__ static
#define __launch_bounds__(...)

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emulator {

void wait_for_block(int line);
uint64_t read_from_lane(unsigned mask, uint64_t bits, unsigned lane, int line);
cudaError_t queue_kernel(const cudaLaunchConfig_t *config, const void *kernel,
                         std::function<void()> thread);

/* The runtime's own template hides the arguments' types, and with them how to call the kernel. */
template <typename... Parameters, typename... Arguments>
cudaError_t launch(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                   const Arguments &...arguments) {
    static_assert((sizeof(Parameters) + ... + 0) <= 32764, "too many bytes of arguments");
    static_assert((std::is_trivially_copyable_v<Parameters> && ...), "arguments go as bytes");
    std::tuple<Parameters...> copies(arguments...);
    return queue_kernel(config, reinterpret_cast<const void *>(kernel),
                        [kernel, copies] { std::apply(kernel, copies); });
}

} // namespace emulator

#define cudaLaunchKernelEx emulator::launch

inline void __syncthreads(int line = __builtin_LINE()) {
    emulator::wait_for_block(line);
}

template <typename T> T __shfl_sync(unsigned mask, T value, int lane, int line = __builtin_LINE()) {
    static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t));
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = emulator::read_from_lane(mask, bits, unsigned(lane), line);
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
    return __shfl_sync(mask, value, int(threadIdx.x % 32) ^ distance, line);
}

template <typename T> void __stwb(T *address, T value) {
    using any_type __attribute__((may_alias, vector_size(sizeof(T)))) = char;
    any_type bytes;
    memcpy(&bytes, &value, sizeof bytes);
    *reinterpret_cast<any_type *>(address) = bytes;
}

/* Threads switch only where they wait, so a plain access is atomic. There are no atomics on floats
 * here, which keeps them out of the back end. */
inline unsigned atomicAdd(unsigned *address, unsigned value) {
    unsigned before = *address;
    *address = before + value;
    return before;
}

inline unsigned atomicMin(unsigned *address, unsigned value) {
    unsigned before = *address;
    *address = value < before ? value : before;
    return before;
}

inline unsigned atomicMax(unsigned *address, unsigned value) {
    unsigned before = *address;
    *address = value > before ? value : before;
    return before;
}

inline unsigned atomicCAS(unsigned *address, unsigned expected, unsigned value) {
    unsigned before = *address;
    if (before == expected)
        *address = value;
    return before;
}

#endif
