/* Softmax and cross-entropy. */
#include "backends/cuda/common/rows.cuh"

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
        pack<T> values = load<T>(args.logits, row.at(column), size);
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

template <typename T> ROOMY_KERNEL cross_entropy_kernel(IN_PLACE cross_entropy_args args) {
    T kept = T(1 - args.smoothing), spread = T(args.smoothing / double(args.all_classes));
    for_each_row(args.rows, args.classes, [&](const row &row) {
        exponentials<T> total = sum_exponentials<T>(row, args.logits);
        T rest = log(total.sum), loss = 0, weight = 0;
        spread_terms<T> all = {0, 0};
        if (args.smoothing > 0)
            all = sum_over_classes<T>(row, args, total.largest, rest);
        if (row.member != 0)
            return;
        int64_t target = load_integer(args.target_dtype, args.targets, row.index);
        if (!is_scored(&args, target)) {
            if (target != args.ignore_index)
                raise_fault(args.fault, FAULT_INDEX, target, args.all_classes);
            keep_score<T>(args, row.index, {});
            return;
        }
        target -= args.first_class;
        if (target >= 0 && target < args.classes) {
            T logit = static_cast<const T *>(args.logits)[row.at(target)];
            weight = args.class_weights ? static_cast<const T *>(args.class_weights)[target] : 1;
            loss = kept * weight * (total.largest - logit + rest);
        }
        keep_score<T>(args, row.index,
                      {total.largest, rest, kept * weight + spread * all.mass,
                       loss + spread * all.loss, weight});
    });
}

template <typename T> ROOMY_KERNEL cross_entropy_backward_kernel(IN_PLACE cross_entropy_args args) {
    T kept = T(1 - args.smoothing), spread = T(args.smoothing / double(args.all_classes));
    for_each_row(args.rows, args.classes, [&](const row &row) {
        int64_t target = load_integer(args.target_dtype, args.targets, row.index);
        const T *statistics = static_cast<const T *>(args.statistics) + row.index * ROW_STATISTICS;
        T largest = statistics[ROW_LARGEST], rest = statistics[ROW_REST];
        T mass = statistics[ROW_MASS], dloss = static_cast<const T *>(args.dlosses)[row.index];
        row.for_each_pack([&](int64_t column, int size) {
            pack<T> values = load<T>(args.logits, row.at(column), size);
            pack<T> weights = class_weights<T>(args, column, size);
            FOR_EACH_IN_PACK (i) {
                T share = weights.at[i] *
                          (args.first_class + column + i == target ? kept + spread : spread);
                T slope = mass * exp(values.at[i] - largest - rest) - share;
                values.at[i] = is_scored(&args, target) ? dloss * slope : 0;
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
