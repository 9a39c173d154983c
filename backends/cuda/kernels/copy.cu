/* Kernels that fill, copy, convert, compare and select elements of any dtype. */
#include "backends/cuda/common/walk.cuh"

namespace neap_cuda {
namespace {

template <typename T> KERNEL fill_kernel(void *out, int64_t count, uint64_t low_bytes) {
    for_each_pack(count,
                  [&](int64_t first, int size) { store(out, first, size, pack_of(T(low_bytes))); });
}

template <typename T> KERNEL copy_kernel(IN_PLACE copy_args args) {
    for_each_place(args.walk, {&args.out, &args.x},
                   [](const place *at) { store(at[0], load<T>(at[1])); });
}

KERNEL round_kernel(IN_PLACE round_args args) {
#pragma unroll 1
    for (const auto &array : args.arrays)
        for_each_pack(array.count, [&](int64_t first, int size) {
            store_floats(array.to, true, first, size, load<float>(array.from, first, size));
        });
}

KERNEL convert_kernel(IN_PLACE copy_args args) {
    for_each_place(args.walk, {&args.out, &args.x}, [&](const place *at) {
#pragma unroll 1
        for (int i = 0; i < at[0].size; i++)
            convert_element(args.out_dtype, at[0].data, at[0].offset + i * at[0].stride,
                            args.x_dtype, at[1].data, at[1].offset + i * at[1].stride);
    });
}

template <typename T> DEVICE_INLINE bool holds(relation relation, T x, T y) {
    switch (relation) {
    case RELATION_EQUAL: return x == y;
    case RELATION_NOT_EQUAL: return x != y;
    case RELATION_LESS: return x < y;
    default: return x <= y;
    }
}

template <typename T> KERNEL compare_kernel(IN_PLACE compare_args args) {
    for_each_place(args.walk, {&args.out, &args.x, &args.y}, [&](const place *at) {
        pack<T> x = load<T>(at[1]), y = load<T>(at[2]);
        pack<uint8_t> out;
        FOR_EACH_IN_PACK (i)
            out.at[i] = holds(args.relation, x.at[i], y.at[i]);
        store(at[0], out);
    });
}

template <typename T> KERNEL where_kernel(IN_PLACE where_args args) {
    for_each_place(args.walk, {&args.out, &args.condition, &args.x, &args.y}, [](const place *at) {
        pack<uint8_t> condition = load<uint8_t>(at[1]);
        pack<T> x = load<T>(at[2]), y = load<T>(at[3]);
        FOR_EACH_IN_PACK (i)
            x.at[i] = condition.at[i] ? x.at[i] : y.at[i];
        store(at[0], x);
    });
}

/* The bytes of one element. Hosts of NVIDIA's GPUs are little-endian. */
uint64_t element_bits(neap_dtype dtype, double value) {
    union {
        float f32;
        double f64;
        int32_t i32;
        int64_t i64;
    } element = {};
    store_real(dtype, &element, 0, value);
    uint64_t bits = 0;
    memcpy(&bits, &element, element_bytes(dtype));
    return bits;
}

} // namespace

cudaError_t probe_kernels(cudaFuncAttributes *attributes) {
    return cudaFuncGetAttributes(attributes, reinterpret_cast<const void *>(&convert_kernel));
}

void run_fill(gpu *gpu, const fill_args &args, void *scratch) {
    uint64_t bits = element_bits(args.dtype, args.value);
    size_t bytes = element_bytes(args.dtype);
    if (bits == 0 || bytes == 1)
        CALL(gpu, cudaMemsetAsync, args.out, int(bits), size_t(args.count) * bytes, gpu->stream);
    else
        launch(gpu, bytes == 4 ? &fill_kernel<uint32_t> : &fill_kernel<uint64_t>,
               grid_of_packs(gpu, args.count), args.out, args.count, bits);
}

void run_copy(gpu *gpu, const copy_args &args, void *scratch) {
    /* A bool may come as any byte, and leaves as 0 or 1. */
    bool same_bits = args.out_dtype == args.x_dtype && args.x_dtype != NEAP_BOOL;
    launch(gpu,
           args.out.is_narrow || args.x.is_narrow ? &copy_kernel<float>
           : same_bits                            ? FOR_BITS(copy_kernel, args.x_dtype)
                                                  : &convert_kernel,
           grid_of_walk(gpu, args.walk), args);
}

void run_round(gpu *gpu, const round_args &args, void *scratch) {
    int64_t most = 0;
    for (const auto &array : args.arrays)
        most = larger(most, array.count);
    launch(gpu, &round_kernel, grid_of_packs(gpu, most), args);
}

void run_compare(gpu *gpu, const compare_args &args, void *scratch) {
    launch(gpu, FOR_ANY(compare_kernel, args.dtype), grid_of_walk(gpu, args.walk), args);
}

void run_where(gpu *gpu, const where_args &args, void *scratch) {
    launch(gpu, FOR_BITS(where_kernel, args.dtype), grid_of_walk(gpu, args.walk), args);
}

} // namespace neap_cuda
