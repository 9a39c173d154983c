/* What all kernels are built from: launches, loops over a grid, packs, shuffles and faults. */
#ifndef NEAP_BACKENDS_CUDA_COMMON_KERNEL_CUH
#define NEAP_BACKENDS_CUDA_COMMON_KERNEL_CUH

#include "backends/cuda/device/gpu.h"
#include "backends/kernels/math/bf16.h"

#include <type_traits>

#define DEVICE_INLINE __device__ __forceinline__
#define KERNEL __global__ __launch_bounds__(BLOCK_THREADS) void

/* For a kernel that ptxas would otherwise spill, to fit one more block on a multiprocessor. */
#define ROOMY_KERNEL __global__ __launch_bounds__(BLOCK_THREADS, 2) void

/* A struct parameter that is read where it lies, even if it is indexed or passed by reference. */
#define IN_PLACE const __grid_constant__

/* A kernel template's instance for a dtype: floats only, any, or any whose bits are only moved. */
#define FOR_FLOAT(kernel, dtype) ((dtype) == NEAP_F32 ? &kernel<float> : &kernel<double>)
#define FOR_INTEGER(kernel, dtype)            \
    ((dtype) == NEAP_I32   ? &kernel<int32_t> \
     : (dtype) == NEAP_I64 ? &kernel<int64_t> \
                           : &kernel<uint8_t>)
#define FOR_ANY(kernel, dtype) \
    (is_float(dtype) ? FOR_FLOAT(kernel, dtype) : FOR_INTEGER(kernel, dtype))
#define FOR_BITS(kernel, dtype)                      \
    (element_bytes(dtype) == 4   ? &kernel<uint32_t> \
     : element_bytes(dtype) == 8 ? &kernel<uint64_t> \
                                 : &kernel<uint8_t>)

namespace neap_cuda {

constexpr int WARP = 32, BLOCK_THREADS = 256, BLOCK_WARPS = BLOCK_THREADS / WARP;

constexpr size_t USUAL_SHARED_BYTES = 48 << 10; /* a kernel must ask for more */

struct grid {
    int64_t blocks;
    int threads = BLOCK_THREADS;
    size_t shared_bytes = 0; /* besides what the kernel declares */
};

/* For a kernel that loops over its work, however much there is. */
inline grid grid_of_blocks(const gpu *gpu, int64_t wanted) {
    return {smaller(wanted, gpu->most_blocks)};
}

inline grid grid_of_threads(const gpu *gpu, int64_t wanted) {
    if (wanted < BLOCK_THREADS)
        return {1, int(divide_up(wanted, WARP)) * WARP};
    return grid_of_blocks(gpu, divide_up(wanted, BLOCK_THREADS));
}

/* Does nothing after a failure, since the kernel's inputs may then never have been written. */
template <typename... Parameters, typename... Arguments>
void launch(gpu *gpu, void (*kernel)(Parameters...), grid shape, const Arguments &...arguments) {
    if (shape.blocks > INT32_MAX)
        fail(gpu, "a kernel needs %lld blocks, more than a grid has", (long long)shape.blocks);
    if (shape.shared_bytes > USUAL_SHARED_BYTES && !has_failed(gpu))
        CALL(gpu, cudaFuncSetAttribute, reinterpret_cast<const void *>(kernel),
             cudaFuncAttributeMaxDynamicSharedMemorySize, int(shape.shared_bytes));
    if (has_failed(gpu))
        return;
    cudaLaunchConfig_t config = {};
    config.dynamicSmemBytes = shape.shared_bytes;
    config.gridDim = dim3(unsigned(shape.blocks));
    config.blockDim = dim3(unsigned(shape.threads));
    config.stream = gpu->stream;
    if (CALL(gpu, cudaLaunchKernelEx, &config, kernel, arguments...) && gpu->building)
        graph_note_kernel(gpu);
}

/* Spreads body(i), for i in [0, count), over the grid's threads. */
template <typename Body> DEVICE_INLINE void for_each_index(int64_t count, Body body) {
    int64_t stride = int64_t(gridDim.x) * blockDim.x;
    for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += stride)
        body(i);
}

/* Four neighbouring elements. A pack moves in one vector access where its address allows, and
 * element by element elsewhere. The arithmetic on it is the same code either way, so alignment
 * cannot change a result. */
constexpr int PACK = 4;

template <typename T> struct alignas(sizeof(T) < 4 ? PACK * sizeof(T) : 16) pack { T at[PACK]; };

#define FOR_EACH_IN_PACK(i) _Pragma("unroll") for (int i = 0; i < PACK; i++)

/* How many elements the pack at `first` has, of `count` in all. */
DEVICE_INLINE int pack_size(int64_t first, int64_t count) {
    return int(smaller<int64_t>(count - first, PACK));
}

template <typename T> DEVICE_INLINE bool is_one_access(const T *first, int size, int64_t stride) {
    return size == PACK && stride == 1 &&
           reinterpret_cast<uintptr_t>(first) % alignof(pack<T>) == 0;
}

template <typename T> DEVICE_INLINE pack<T> pack_of(T value) {
    return {{value, value, value, value}};
}

/* Elements past `size` get the filler. */
template <typename T>
DEVICE_INLINE pack<T> load(const void *array, int64_t offset, int size, T filler = 0,
                           int64_t stride = 1) {
    const T *first = static_cast<const T *>(array) + offset;
    if (is_one_access(first, size, stride))
        return *reinterpret_cast<const pack<T> *>(first);
    pack<T> values;
    FOR_EACH_IN_PACK (i)
        values.at[i] = i < size ? first[i * stride] : filler;
    return values;
}

/* Through an intrinsic, because nvcc splits a plain assignment to share code with the other
 * path. */
template <typename T> DEVICE_INLINE void store_aligned(T *first, const pack<T> &values) {
    using word = std::conditional_t<sizeof(T) == 1, unsigned,
                                    std::conditional_t<sizeof(T) == 2, uint2, uint4>>;
    word words[sizeof values / sizeof(word)];
    memcpy(words, &values, sizeof values);
    for (size_t i = 0; i < sizeof values / sizeof(word); i++)
        __stwb(reinterpret_cast<word *>(first) + i, words[i]);
}

template <typename T>
DEVICE_INLINE void store(void *array, int64_t offset, int size, const pack<T> &values,
                         int64_t stride = 1) {
    T *first = static_cast<T *>(array) + offset;
    if (is_one_access(first, size, stride)) {
        store_aligned(first, values);
        return;
    }
    FOR_EACH_IN_PACK (i)
        if (i < size)
            first[i * stride] = values.at[i];
}

/* The same two for an array that may be narrow, which only one of f32 can be. */
template <typename T = float>
DEVICE_INLINE pack<T> load_floats(const void *array, bool is_narrow, int64_t offset, int size,
                                  T filler = 0, int64_t stride = 1) {
    if constexpr (std::is_same_v<T, float>) {
        if (is_narrow) {
            pack<uint16_t> halves = load<uint16_t>(array, offset, size, 0, stride);
            pack<T> values;
            FOR_EACH_IN_PACK (i)
                values.at[i] = i < size ? from_bf16(halves.at[i]) : filler;
            return values;
        }
    }
    return load<T>(array, offset, size, filler, stride);
}

template <typename T>
DEVICE_INLINE void store_floats(void *array, bool is_narrow, int64_t offset, int size,
                                const pack<T> &values, int64_t stride = 1) {
    if constexpr (std::is_same_v<T, float>) {
        if (is_narrow) {
            pack<uint16_t> halves;
            FOR_EACH_IN_PACK (i)
                halves.at[i] = nearest_bf16(values.at[i]);
            store(array, offset, size, halves, stride);
            return;
        }
    }
    store(array, offset, size, values, stride);
}

template <typename T = float>
DEVICE_INLINE T load_float(const void *array, bool is_narrow, int64_t offset) {
    if (std::is_same_v<T, float> && is_narrow)
        return T(from_bf16(static_cast<const uint16_t *>(array)[offset]));
    return static_cast<const T *>(array)[offset];
}

template <typename T>
DEVICE_INLINE void store_float(void *array, bool is_narrow, int64_t offset, T value) {
    if (std::is_same_v<T, float> && is_narrow)
        static_cast<uint16_t *>(array)[offset] = nearest_bf16(float(value));
    else
        static_cast<T *>(array)[offset] = value;
}

inline grid grid_of_packs(const gpu *gpu, int64_t count) {
    return grid_of_threads(gpu, divide_up(count, PACK));
}

/* Spreads body(first, size), for the packs of `count` elements, over the grid's threads. */
template <typename Body> DEVICE_INLINE void for_each_pack(int64_t count, Body body) {
    for_each_index(divide_up(count, PACK),
                   [&](int64_t index) { body(index * PACK, pack_size(index * PACK, count)); });
}

struct add {
    template <typename T> DEVICE_INLINE T operator()(T a, T b) const {
        return a + b;
    }
};

/* For values that are not NaN. */
struct keep_larger {
    template <typename T> DEVICE_INLINE T operator()(T a, T b) const {
        return larger(a, b);
    }
};

/* Combines the values of each run of LANES lanes, and gives all of them the same result. The whole
 * warp must call it. */
template <int LANES = WARP, typename T, typename Combine>
DEVICE_INLINE T across_lanes(T value, Combine combine) {
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(0xFFFFFFFFU, value, distance));
    return value;
}

/* The same for a whole block. */
template <typename T, typename Combine> DEVICE_INLINE T across_block(T value, Combine combine) {
    __shared__ T of_warp[BLOCK_WARPS];
    value = across_lanes(value, combine);
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
        value = combine(value, of_warp[warp]);
    __syncthreads(); /* before a next call overwrites them */
    return value;
}

/* fault_raise for any number of threads. The first to claim the record fills it in. */
DEVICE_INLINE void raise_fault(const fault_target &target, fault_code code, int64_t value = 0,
                               int64_t limit = 0) {
    if (atomicCAS(&target.record->code, unsigned(FAULT_NONE), unsigned(code)) != FAULT_NONE)
        return;
    target.record->site = target.site;
    target.record->value = value;
    target.record->limit = limit;
}

} // namespace neap_cuda

#endif
