/* Resampling along one axis. Backward, each input sums its readers in order, without atomics. */
#include "backends/cuda/common/kernel.cuh"

namespace neap_cuda {
namespace {

/* Spreads body(outer, along, column, size) over the packs of an array [outer, length, inner]. */
template <typename Body>
DEVICE_INLINE void for_each_row_pack(const resample_args &args, int64_t length, Body body) {
    int64_t packs = divide_up(args.inner, PACK);
    for_each_index(args.outer * length * packs, [&](int64_t i) {
        int64_t row = i / packs, column = i % packs * PACK;
        body(row / length, row % length, column, pack_size(column, args.inner));
    });
}

grid grid_of_rows(const gpu *gpu, const resample_args &args, int64_t length) {
    return grid_of_threads(gpu, args.outer * length * divide_up(args.inner, PACK));
}

template <typename T> KERNEL forward_kernel(IN_PLACE resample_args args) {
    const resampling &axis = args.axis;
    for_each_row_pack(args, axis.out, [&](int64_t outer, int64_t out, int64_t column, int size) {
        blend mix = blend_of(&axis, out);
        int64_t left = (outer * axis.in + mix.left) * args.inner + column;
        pack<T> values = load<T>(args.x, left, size);
        if (mix.share > 0) {
            pack<T> right = load<T>(args.x, left + args.inner, size);
            FOR_EACH_IN_PACK (i)
                values.at[i] = T(1 - mix.share) * values.at[i] + T(mix.share) * right.at[i];
        }
        store(args.y, (outer * axis.out + out) * args.inner + column, size, values);
    });
}

template <typename T> ROOMY_KERNEL backward_kernel(IN_PLACE resample_args args) {
    const resampling &axis = args.axis;
    for_each_row_pack(args, axis.in, [&](int64_t outer, int64_t in, int64_t column, int size) {
        pack<T> sums = pack_of(T(0));
        int64_t end = first_output_from(&axis, in + 1);
        for (int64_t out = first_output_from(&axis, axis.blends ? in - 1 : in); out < end; out++) {
            blend mix = blend_of(&axis, out);
            if (mix.left != in && mix.share == 0)
                continue;
            T share = T(mix.left == in ? 1 - mix.share : mix.share);
            pack<T> dy = load<T>(args.dy, (outer * axis.out + out) * args.inner + column, size);
            FOR_EACH_IN_PACK (i)
                sums.at[i] += share * dy.at[i];
        }
        store(args.dx, (outer * axis.in + in) * args.inner + column, size, sums);
    });
}

} // namespace

void run_resample(gpu *gpu, const resample_args &args, void *scratch) {
    launch(gpu, FOR_FLOAT(forward_kernel, args.dtype), grid_of_rows(gpu, args, args.axis.out),
           args);
}

void run_resample_backward(gpu *gpu, const resample_args &args, void *scratch) {
    launch(gpu, FOR_FLOAT(backward_kernel, args.dtype), grid_of_rows(gpu, args, args.axis.in),
           args);
}

} // namespace neap_cuda
