/* Rotary positions. Angles are in f64, in which a GPU is slow, so a thread turns one pair of one
 * step in all the heads of an example. */
#include "backends/cuda/common/kernel.cuh"

namespace neap_cuda {
namespace {

KERNEL_INLINE int64_t pair_count(const rotary_args &args) {
    return args.batch * args.steps * (args.width / 2);
}

template <typename T> ROOMY_KERNEL rotary_kernel(IN_PLACE rotary_args args) {
    int64_t half = args.width / 2, gap = args.interleaved ? 1 : half;
    for_each_index(pair_count(args), [&](int64_t index) {
        int64_t pair = index % half, step = index / half % args.steps;
        auto first_of = [&](const heads &of) {
            return index / half / args.steps * of.batch_stride + step * of.step_stride +
                   (args.interleaved ? 2 * pair : pair);
        };
        double angle = double(args.offset + step) * rotary_frequency(&args, pair);
        T cosine = T(args.gain * cos(angle)), sine = T(args.gain * sin(angle));
        int64_t from = first_of(args.x), to = first_of(args.out);
        for (int64_t head = 0; head < args.heads; head++) {
            T a = load_float<T>(args.x.data, args.is_narrow, from);
            T b = load_float<T>(args.x.data, args.is_narrow, from + gap);
            store_float(args.out.data, args.is_narrow, to, a * cosine - b * sine);
            store_float(args.out.data, args.is_narrow, to + gap, b * cosine + a * sine);
            from += args.x.head_stride;
            to += args.out.head_stride;
        }
    });
}

} // namespace

void run_rotary(gpu *gpu, const rotary_args &args, void *scratch) {
    launch(gpu, FOR_FLOAT(rotary_kernel, args.dtype), grid_of_threads(gpu, pair_count(args)), args);
}

} // namespace neap_cuda
