/* Max and average pooling. cuDNN's own backward pass for a maximum is not deterministic. */
#include "backends/cuda/common/sliding.cuh"

namespace neap_cuda {
namespace {

template <typename T> DEVICE_INLINE T terms_of(const pool_args &args, int64_t out) {
    return T(window_terms(&args.sliding, out, args.pooling == POOL_AVERAGE_WITH_PADDING));
}

template <typename T> KERNEL max_kernel(IN_PLACE pool_args args) {
    int64_t plane = out_plane(&args.sliding);
    for_each_index(args.planes * plane, [&](int64_t i) {
        const T *x = static_cast<const T *>(args.x) + i / plane * in_plane(&args.sliding);
        T best = T(-INFINITY);
        int winner = NO_WINNER;
        for_each_tap(args.sliding, i % plane, [&](int tap, int64_t source) {
            T value = x[source];
            if (winner == NO_WINNER || (!isnan(best) && !(value <= best))) {
                best = value;
                winner = tap;
            }
        });
        static_cast<T *>(args.y)[i] = best;
        args.winners[i] = winner;
    });
}

template <typename T> KERNEL average_kernel(IN_PLACE pool_args args) {
    int64_t plane = out_plane(&args.sliding);
    for_each_index(args.planes * plane, [&](int64_t i) {
        const T *x = static_cast<const T *>(args.x) + i / plane * in_plane(&args.sliding);
        T sum = 0;
        for_each_tap(args.sliding, i % plane, [&](int, int64_t source) { sum += x[source]; });
        static_cast<T *>(args.y)[i] = sum / terms_of<T>(args, i % plane);
    });
}

/* dx is the sum of share(tap, out, i) over its readers, where i is `out` within all of dy. */
template <typename T, typename Share>
DEVICE_INLINE void gather_gradient(const pool_args &args, Share share) {
    int64_t plane = in_plane(&args.sliding);
    for_each_index(args.planes * plane, [&](int64_t i) {
        int64_t first = i / plane * out_plane(&args.sliding);
        T sum = 0;
        for_each_reader(args.sliding, i % plane,
                        [&](int tap, int64_t out) { sum += share(tap, out, first + out); });
        static_cast<T *>(args.dx)[i] = sum;
    });
}

template <typename T> KERNEL max_backward_kernel(IN_PLACE pool_args args) {
    gather_gradient<T>(args, [&](int tap, int64_t, int64_t i) {
        return args.winners[i] == tap ? static_cast<const T *>(args.dy)[i] : 0;
    });
}

template <typename T> KERNEL average_backward_kernel(IN_PLACE pool_args args, const T *shares) {
    gather_gradient<T>(args, [&](int, int64_t out, int64_t i) {
        return static_cast<const T *>(args.dy)[i] * shares[out];
    });
}

/* Each output's 1 over its terms, which is the same in every plane. */
template <typename T> KERNEL shares_kernel(IN_PLACE pool_args args, T *shares) {
    for_each_index(out_plane(&args.sliding),
                   [&](int64_t out) { shares[out] = 1 / terms_of<T>(args, out); });
}

template <typename T> void backward(gpu *gpu, const pool_args &args, void *scratch) {
    grid by_input = grid_of_threads(gpu, args.planes * in_plane(&args.sliding));
    if (args.pooling == POOL_MAX) {
        launch(gpu, &max_backward_kernel<T>, by_input, args);
        return;
    }
    T *shares = static_cast<T *>(scratch);
    launch(gpu, &shares_kernel<T>, grid_of_threads(gpu, out_plane(&args.sliding)), args, shares);
    launch(gpu, &average_backward_kernel<T>, by_input, args, shares);
}

} // namespace

void run_pool(gpu *gpu, const pool_args &args, void *scratch) {
    launch(gpu,
           args.pooling == POOL_MAX ? FOR_FLOAT(max_kernel, args.dtype)
                                    : FOR_FLOAT(average_kernel, args.dtype),
           grid_of_threads(gpu, args.planes * out_plane(&args.sliding)), args);
}

void run_pool_backward(gpu *gpu, const pool_args &args, void *scratch) {
    FOR_FLOAT(backward, args.dtype)(gpu, args, scratch);
}

} // namespace neap_cuda
