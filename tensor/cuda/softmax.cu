/* Softmax and cross-entropy. */
#include "tensor/cuda/rows.cuh"

namespace neap_cuda {
namespace {

/* log(sum(exp(x))) is largest + log(sum). Apart, a huge largest cannot swallow the rest. */
template <typename T> struct exponentials { T largest, sum; };

template <typename T>
DEVICE_INLINE exponentials<T> sum_exponentials(const row &row, const void *x) {
    T largest = -INFINITY, sum = 0;
    row.for_each_pack([&](int64_t column, int size) {
        pack<T> values = load<T>(x, row.at(column), size, -INFINITY);
        FOR_EACH_IN_PACK (i)
            largest = fmax(largest, values.at[i]);
    });
    largest = row.largest(largest);
    row.for_each_pack([&](int64_t column, int size) {
        pack<T> values = load<T>(x, row.at(column), size, -INFINITY);
        FOR_EACH_IN_PACK (i)
            sum += exp(values.at[i] - largest);
    });
    return {largest, row.sum(sum)};
}

template <typename T> KERNEL softmax_kernel(IN_PLACE softmax_args args) {
    for_each_row(args.rows, args.width, [&](const row &row) {
        exponentials<T> total = sum_exponentials<T>(row, args.x);
        T log_sum = log(total.sum);
        row.for_each_pack([&](int64_t column, int size) {
            pack<T> values = load<T>(args.x, row.at(column), size);
            FOR_EACH_IN_PACK (i) {
                T shifted = values.at[i] - total.largest;
                values.at[i] = args.logarithm ? shifted - log_sum : exp(shifted) / total.sum;
            }
            store(args.y, row.at(column), size, values);
        });
    });
}

template <typename T> KERNEL softmax_backward_kernel(IN_PLACE softmax_args args) {
    for_each_row(args.rows, args.width, [&](const row &row) {
        T sum = 0;
        row.for_each_pack([&](int64_t column, int size) {
            pack<T> dy = load<T>(args.dy, row.at(column), size);
            pack<T> y = args.logarithm ? pack_of<T>(1) : load<T>(args.y, row.at(column), size);
            FOR_EACH_IN_PACK (i)
                sum += dy.at[i] * y.at[i];
        });
        sum = row.sum(sum);
        row.for_each_pack([&](int64_t column, int size) {
            pack<T> dy = load<T>(args.dy, row.at(column), size);
            pack<T> y = load<T>(args.y, row.at(column), size), dx;
            FOR_EACH_IN_PACK (i)
                dx.at[i] =
                    args.logarithm ? dy.at[i] - exp(y.at[i]) * sum : y.at[i] * (dy.at[i] - sum);
            store(args.dx, row.at(column), size, dx);
        });
    });
}

DEVICE_INLINE bool counts(const cross_entropy_args &args, int64_t target) {
    return target != args.ignore_index && target >= 0 && target < args.classes;
}

template <typename T> ROOMY_KERNEL cross_entropy_kernel(IN_PLACE cross_entropy_args args) {
    for_each_row(args.rows, args.classes, [&](const row &row) {
        exponentials<T> total = sum_exponentials<T>(row, args.logits);
        if (row.member != 0)
            return;
        int64_t target = load_integer(args.target_dtype, args.targets, row.index);
        T rest = log(total.sum), loss = 0;
        if (counts(args, target))
            loss = total.largest - static_cast<const T *>(args.logits)[row.at(target)] + rest;
        else if (target != args.ignore_index)
            raise_fault(args.fault, FAULT_INDEX, target, args.classes);
        static_cast<T *>(args.losses)[row.index] = loss;
        static_cast<T *>(args.log_sums)[2 * row.index] = total.largest;
        static_cast<T *>(args.log_sums)[2 * row.index + 1] = rest;
    });
}

template <typename T> KERNEL cross_entropy_backward_kernel(IN_PLACE cross_entropy_args args) {
    for_each_row(args.rows, args.classes, [&](const row &row) {
        int64_t target = load_integer(args.target_dtype, args.targets, row.index);
        const T *log_sum = static_cast<const T *>(args.log_sums) + 2 * row.index;
        T largest = log_sum[0], rest = log_sum[1];
        T dloss = static_cast<const T *>(args.dlosses)[row.index];
        row.for_each_pack([&](int64_t column, int size) {
            pack<T> values = load<T>(args.logits, row.at(column), size);
            FOR_EACH_IN_PACK (i) {
                T slope = exp(values.at[i] - largest - rest) - T(column + i == target);
                values.at[i] = counts(args, target) ? dloss * slope : 0;
            }
            store(args.dlogits, row.at(column), size, values);
        });
    });
}

} // namespace

void run_softmax(gpu *gpu, const softmax_args &args, void *scratch) {
    launch(gpu, FOR_FLOAT(softmax_kernel, args.dtype), grid_of_rows(gpu, args.rows, args.width),
           args);
}

void run_softmax_backward(gpu *gpu, const softmax_args &args, void *scratch) {
    launch(gpu, FOR_FLOAT(softmax_backward_kernel, args.dtype),
           grid_of_rows(gpu, args.rows, args.width), args);
}

void run_cross_entropy(gpu *gpu, const cross_entropy_args &args, void *scratch) {
    launch(gpu, FOR_FLOAT(cross_entropy_kernel, args.dtype),
           grid_of_rows(gpu, args.rows, args.classes), args);
}

void run_cross_entropy_backward(gpu *gpu, const cross_entropy_args &args, void *scratch) {
    launch(gpu, FOR_FLOAT(cross_entropy_backward_kernel, args.dtype),
           grid_of_rows(gpu, args.rows, args.classes), args);
}

} // namespace neap_cuda
