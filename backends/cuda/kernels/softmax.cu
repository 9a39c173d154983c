/* Softmax and cross-entropy. */
#include "backends/cuda/common/rows.cuh"

namespace neap_cuda {
namespace {

/* log(sum(exp(x))) is largest + log(sum). Apart, a huge largest cannot swallow the rest. */
template <typename T> struct exponentials { T largest, sum; };

template <typename T>
DEVICE_INLINE exponentials<T> sum_exponentials(const row &row, const void *x,
                                               bool is_narrow = false) {
    T largest = -INFINITY, sum = 0;
    row.for_each_pack([&](int64_t column, int size) {
        pack<T> values = load_floats<T>(x, is_narrow, row.at(column), size, -INFINITY);
        FOR_EACH_IN_PACK (i)
            largest = fmax(largest, values.at[i]);
    });
    largest = row.largest(largest);
    row.for_each_pack([&](int64_t column, int size) {
        pack<T> values = load_floats<T>(x, is_narrow, row.at(column), size, -INFINITY);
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

template <typename T>
DEVICE_INLINE pack<T> class_weights(const cross_entropy_args &args, int64_t column, int size) {
    return args.class_weights ? load<T>(args.class_weights, column, size) : pack_of<T>(1);
}

/* A row's loss and mass, were every class its target. */
template <typename T> struct spread_terms { T loss, mass; };

template <typename T>
DEVICE_INLINE spread_terms<T> sum_over_classes(const row &row, const cross_entropy_args &args,
                                               T largest, T rest) {
    T loss = 0, mass = 0;
    row.for_each_pack([&](int64_t column, int size) {
        pack<T> values = load_floats<T>(args.logits, args.is_narrow, row.at(column), size);
        pack<T> weights = class_weights<T>(args, column, size);
        FOR_EACH_IN_PACK (i) {
            loss += i < size ? weights.at[i] * (largest - values.at[i] + rest) : 0;
            mass += i < size ? weights.at[i] : 0;
        }
    });
    loss = row.sum(loss);
    return {loss, row.sum(mass)};
}

template <typename T>
DEVICE_INLINE void keep_score(const cross_entropy_args &args, int64_t row, row_score score) {
    T *statistics = static_cast<T *>(args.statistics) + row * ROW_STATISTICS;
    T &loss = static_cast<T *>(args.losses)[row], &weight = static_cast<T *>(args.row_weights)[row];
    if (args.first_class > 0)
        score = join_scores(
            {statistics[ROW_LARGEST], statistics[ROW_REST], statistics[ROW_MASS], loss, weight},
            score);
    loss = T(score.loss);
    weight = T(score.weight);
    statistics[ROW_LARGEST] = T(score.largest);
    statistics[ROW_REST] = T(score.rest);
    statistics[ROW_MASS] = T(score.mass);
}

/* Among the tile's classes, or -1. */
DEVICE_INLINE int64_t place_of(const cross_entropy_args &args, int64_t target) {
    bool is_here = is_scored(&args, target) && target >= args.first_class &&
                   target - args.first_class < args.classes;
    return is_here ? target - args.first_class : -1;
}

template <typename T>
DEVICE_INLINE void write_gradient(const row &row, const cross_entropy_args &args, int64_t target,
                                  T largest, T rest, T mass) {
    T kept = T(1 - args.smoothing), spread = T(args.smoothing / double(args.all_classes));
    T dloss = static_cast<const T *>(args.dlosses)[row.index];
    int64_t place = place_of(args, target);
    row.for_each_pack([&](int64_t column, int size) {
        pack<T> values = load_floats<T>(args.logits, args.is_narrow, row.at(column), size);
        pack<T> weights = class_weights<T>(args, column, size);
        FOR_EACH_IN_PACK (i) {
            T share = weights.at[i] * (column + i == place ? kept + spread : spread);
            T slope = mass * exp(values.at[i] - largest - rest) - share;
            values.at[i] = is_scored(&args, target) ? dloss * slope : 0;
        }
        store_floats(args.dlogits, args.is_narrow, row.at(column), size, values);
    });
}

template <typename T> ROOMY_KERNEL cross_entropy_kernel(IN_PLACE cross_entropy_args args) {
    T kept = T(1 - args.smoothing), spread = T(args.smoothing / double(args.all_classes));
    for_each_row(args.rows, args.classes, [&](const row &row) {
        int64_t target = load_integer(args.target_dtype, args.targets, row.index);
        int64_t place = place_of(args, target);
        /* Before the sums, past which another thread may overwrite it. */
        T logit = place < 0 ? 0 : load_float<T>(args.logits, args.is_narrow, row.at(place));
        T weight = place < 0 ? 0 : class_weights<T>(args, place, 1).at[0];
        exponentials<T> total = sum_exponentials<T>(row, args.logits, args.is_narrow);
        T rest = log(total.sum);
        spread_terms<T> all = {0, 0};
        if (args.smoothing > 0)
            all = sum_over_classes<T>(row, args, total.largest, rest);
        T mass = kept * weight + spread * all.mass;
        T loss =
            (place < 0 ? 0 : kept * weight * (total.largest - logit + rest)) + spread * all.loss;
        if (row.member == 0)
            keep_score<T>(args, row.index,
                          is_scored(&args, target)
                              ? row_score{total.largest, rest, mass, loss, weight}
                              : row_score{});
        if (row.member == 0 && !is_scored(&args, target) && target != args.ignore_index)
            raise_fault(args.fault, FAULT_INDEX, target, args.all_classes);
        if (args.dlogits)
            write_gradient<T>(row, args, target, total.largest, rest, mass);
    });
}

template <typename T> ROOMY_KERNEL cross_entropy_backward_kernel(IN_PLACE cross_entropy_args args) {
    for_each_row(args.rows, args.classes, [&](const row &row) {
        const T *statistics = static_cast<const T *>(args.statistics) + row.index * ROW_STATISTICS;
        write_gradient<T>(row, args, load_integer(args.target_dtype, args.targets, row.index),
                          statistics[ROW_LARGEST], statistics[ROW_REST], statistics[ROW_MASS]);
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
