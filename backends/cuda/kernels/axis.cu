/* Kernels that work along one axis. */
#include "backends/cuda/common/rows.cuh"

namespace neap_cuda {
namespace {

/* Floats are summed in double, and integers wrap. */
template <typename T>
using sum_type = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

/* Where the step-th element of a line lies, counting from either end. */
DEVICE_INLINE int64_t locate(const axis_args &args, int64_t line, int64_t step, bool backwards) {
    int64_t position = backwards ? args.length - 1 - step : step;
    return (line / args.inner * args.length + position) * args.inner + line % args.inner;
}

/* A thread for each line, where neighbouring lines are neighbours in memory. */
template <typename T> KERNEL sum_columns_kernel(IN_PLACE axis_args args) {
    int64_t stride = args.backwards ? -args.inner : args.inner;
    for_each_index(args.outer * args.inner, [&](int64_t line) {
        sum_type<T> sum = 0;
        int64_t at = locate(args, line, 0, args.backwards);
        for (int64_t step = 0; step < args.length; step++, at += stride) {
            sum += static_cast<const T *>(args.x)[at];
            static_cast<T *>(args.out)[at] = T(sum);
        }
    });
}

/* A warp for each line. In each round a lane learns the total of a group twice as wide. */
template <typename T> KERNEL sum_rows_kernel(IN_PLACE axis_args args) {
    for_each_index(args.outer * args.inner * WARP, [&](int64_t thread) {
        int lane = int(thread % WARP);
        sum_type<T> before = 0;
        for (int64_t first = 0; first < args.length; first += WARP) {
            bool is_inside = first + lane < args.length;
            int64_t at = locate(args, thread / WARP, first + lane, args.backwards);
            sum_type<T> total = is_inside ? static_cast<const T *>(args.x)[at] : 0, sum = total;
            for (int distance = 1; distance < WARP; distance *= 2) {
                sum_type<T> other = __shfl_xor_sync(0xFFFFFFFFU, total, distance);
                sum += lane & distance ? other : 0;
                total += other;
            }
            if (is_inside)
                static_cast<T *>(args.out)[at] = T(before + sum);
            before += total;
        }
    });
}

template <typename T> void sum_lines(gpu *gpu, const axis_args &args) {
    bool by_warps = args.inner < WARP && args.length >= WARP;
    launch(gpu, by_warps ? &sum_rows_kernel<T> : &sum_columns_kernel<T>,
           grid_of_threads(gpu, args.outer * args.inner * (by_warps ? WARP : 1)), args);
}

template <typename T> KERNEL shift_kernel(IN_PLACE shift_args args) {
    for_each_index(args.batch * args.outer * args.out_length * args.inner, [&](int64_t i) {
        int64_t slab = i / args.inner / args.out_length;
        int64_t from = i / args.inner % args.out_length + shift_of(&args, slab / args.outer);
        int64_t at = (slab * args.length + from) * args.inner + i % args.inner;
        bool is_inside = from >= 0 && from < args.length;
        static_cast<T *>(args.out)[i] = is_inside ? static_cast<const T *>(args.x)[at] : T{0};
    });
}

template <typename T> KERNEL triangle_kernel(IN_PLACE triangle_args args) {
    for_each_index(args.matrices * args.rows * args.columns, [&](int64_t i) {
        T kept = args.x ? static_cast<const T *>(args.x)[i] : T{1};
        static_cast<T *>(args.out)[i] = is_in_triangle(&args, i) ? kept : T{0};
    });
}

/* One pass over the row for each place. That needs no scratch, and k is seldom large. */
KERNEL top_k_kernel(IN_PLACE top_k_args args) {
    for_each_row(args.rows, args.width, [&](row row) {
        ranked last = {INT64_MAX, -1};
        for (int64_t place = 0; place < args.k; place++) {
            ranked best = {INT64_MIN, INT64_MAX};
            for (int64_t i = row.member; i < row.width; i += row.team) {
                ranked element = {rank_of(&args, row.at(i)), i};
                if (outranks(last, element) && outranks(element, best))
                    best = element;
            }
            last.rank = row.largest(best.rank);
            last.position = -row.largest(best.rank == last.rank ? -best.position : -INT64_MAX);
            if (row.member == 0)
                args.positions[row.index * args.k + place] = last.position;
        }
    });
}

KERNEL range_kernel(IN_PLACE range_args args) {
    for_each_index(args.count, [&](int64_t i) {
        store_real(args.dtype, args.out, i, args.start + double(i) * args.step);
    });
}

} // namespace

void run_cumsum(gpu *gpu, const axis_args &args, void *scratch) {
    if (args.dtype == NEAP_F32)
        sum_lines<float>(gpu, args);
    else if (args.dtype == NEAP_F64)
        sum_lines<double>(gpu, args);
    else
        sum_lines<uint64_t>(gpu, args);
}

void run_shift(gpu *gpu, const shift_args &args, void *scratch) {
    launch(gpu, FOR_BITS(shift_kernel, args.dtype),
           grid_of_threads(gpu, args.batch * args.outer * args.out_length * args.inner), args);
}

void run_triangle(gpu *gpu, const triangle_args &args, void *scratch) {
    launch(gpu, FOR_BITS(triangle_kernel, args.dtype),
           grid_of_threads(gpu, args.matrices * args.rows * args.columns), args);
}

void run_top_k(gpu *gpu, const top_k_args &args, void *scratch) {
    launch(gpu, &top_k_kernel, grid_of_rows(gpu, args.rows, args.width), args);
}

void run_range(gpu *gpu, const range_args &args, void *scratch) {
    launch(gpu, &range_kernel, grid_of_threads(gpu, args.count), args);
}

} // namespace neap_cuda
