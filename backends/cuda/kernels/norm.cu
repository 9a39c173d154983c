/* Layer norm and RMS norm. */
#include "backends/cuda/common/reduction.cuh"
#include "backends/cuda/common/rows.cuh"

namespace neap_cuda {
namespace {

template <typename T> struct statistics {
    T mean, rstd;

    DEVICE_INLINE T normal(T x) const {
        return (x - mean) * rstd;
    }
};

template <typename T>
DEVICE_INLINE statistics<T> &statistics_of(const norm_args &args, int64_t row) {
    return static_cast<statistics<T> *>(args.statistics)[row];
}

/* Of scale or shift, which may be absent. */
template <typename T>
DEVICE_INLINE pack<T> load_parameter(const void *parameter, int64_t column, int size, T absent) {
    return parameter ? load<T>(parameter, column, size) : pack_of(absent);
}

template <typename T> DEVICE_INLINE T mean_of(const norm_args &args, const row &row) {
    T sum = 0;
    row.for_each_pack([&](int64_t column, int size) {
        pack<T> x = load<T>(args.x, row.at(column), size);
        sum += (x.at[0] + x.at[1]) + (x.at[2] + x.at[3]);
    });
    return row.sum(sum) / T(args.width);
}

template <typename T> DEVICE_INLINE statistics<T> measure(const norm_args &args, const row &row) {
    T mean = args.centered ? mean_of<T>(args, row) : 0, squares = 0;
    row.for_each_pack([&](int64_t column, int size) {
        pack<T> x = load<T>(args.x, row.at(column), size, mean);
        FOR_EACH_IN_PACK (i)
            squares += (x.at[i] - mean) * (x.at[i] - mean);
    });
    return {mean, 1 / sqrt(row.sum(squares) / T(args.width) + T(args.eps))};
}

template <typename T> KERNEL norm_kernel(IN_PLACE norm_args args) {
    for_each_row(args.rows, args.width, [&](const row &row) {
        statistics<T> of_row = measure<T>(args, row);
        row.for_each_pack([&](int64_t column, int size) {
            pack<T> x = load<T>(args.x, row.at(column), size);
            pack<T> scale = load_parameter<T>(args.scale, column, size, 1);
            pack<T> shift = load_parameter<T>(args.shift, column, size, 0);
            FOR_EACH_IN_PACK (i)
                x.at[i] = of_row.normal(x.at[i]) * scale.at[i] + shift.at[i];
            store(args.y, row.at(column), size, x);
        });
        if (row.member == 0)
            statistics_of<T>(args, row.index) = of_row;
    });
}

/* The normalised input and its gradient, both 0 past the row's end. */
template <typename T> struct normalised {
    pack<T> value, gradient;

    DEVICE_INLINE normalised(const norm_args &args, const row &row, const statistics<T> &of_row,
                             int64_t column, int size)
        : value(load<T>(args.x, row.at(column), size, of_row.mean)),
          gradient(load<T>(args.dy, row.at(column), size)) {
        pack<T> scale = load_parameter<T>(args.scale, column, size, 1);
        FOR_EACH_IN_PACK (i) {
            value.at[i] = of_row.normal(value.at[i]);
            gradient.at[i] *= scale.at[i];
        }
    }
};

template <typename T> KERNEL input_gradient_kernel(IN_PLACE norm_args args) {
    for_each_row(args.rows, args.width, [&](const row &row) {
        statistics<T> of_row = statistics_of<T>(args, row.index);
        T through_mean = 0, through_rstd = 0;
        row.for_each_pack([&](int64_t column, int size) {
            normalised<T> normal(args, row, of_row, column, size);
            FOR_EACH_IN_PACK (i) {
                through_mean += normal.gradient.at[i];
                through_rstd += normal.gradient.at[i] * normal.value.at[i];
            }
        });
        through_mean = args.centered ? row.sum(through_mean) / T(args.width) : 0;
        through_rstd = row.sum(through_rstd) / T(args.width);
        row.for_each_pack([&](int64_t column, int size) {
            normalised<T> normal(args, row, of_row, column, size);
            pack<T> dx;
            FOR_EACH_IN_PACK (i)
                dx.at[i] = of_row.rstd * (normal.gradient.at[i] -
                                          (through_mean + normal.value.at[i] * through_rstd));
            store(args.dx, row.at(column), size, dx);
        });
    });
}

/* Sums the gradients of scale and shift down the columns. */
template <typename T> struct parameter_rule {
    struct partial {
        T dscale, dshift;
    };
    norm_args args;

    DEVICE_INLINE partial identity() const {
        return {0, 0};
    }
    DEVICE_INLINE partial read(int64_t offset, int64_t row, int64_t column) const {
        T x = static_cast<const T *>(args.x)[offset], dy = static_cast<const T *>(args.dy)[offset];
        return {dy * statistics_of<T>(args, row).normal(x), dy};
    }
    DEVICE_INLINE partial operator()(const partial &a, const partial &b) const {
        return {a.dscale + b.dscale, a.dshift + b.dshift};
    }
    DEVICE_INLINE void write(int64_t column, const partial &sums) const {
        put(static_cast<T *>(args.dscale), column, sums.dscale);
        put(static_cast<T *>(args.dshift), column, sums.dshift);
    }
    DEVICE_INLINE void put(T *gradient, int64_t column, T sum) const {
        if (gradient)
            gradient[column] = args.accumulate ? gradient[column] + sum : sum;
    }
};

reduction_shape shape_of(const norm_args &args) {
    return {1, args.rows, args.width};
}

template <typename T> void sum_parameter_gradients(gpu *gpu, const norm_args &args, void *scratch) {
    run_reduction(gpu, &reduce_columns<parameter_rule<T>>, parameter_rule<T>{args}, shape_of(args),
                  COLUMN_TILING, scratch);
}

} // namespace

void run_norm(gpu *gpu, const norm_args &args, void *scratch) {
    launch(gpu, FOR_FLOAT(norm_kernel, args.dtype), grid_of_rows(gpu, args.rows, args.width), args);
}

void run_norm_backward(gpu *gpu, const norm_args &args, void *scratch) {
    if (args.dx)
        launch(gpu, FOR_FLOAT(input_gradient_kernel, args.dtype),
               grid_of_rows(gpu, args.rows, args.width), args);
    if (args.dscale || args.dshift)
        FOR_FLOAT(sum_parameter_gradients, args.dtype)(gpu, args, scratch);
}

} // namespace neap_cuda
