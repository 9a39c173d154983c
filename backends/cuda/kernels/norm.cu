/* Layer norm and RMS norm. */
#include "backends/cuda/common/reduction.cuh"
#include "backends/cuda/kernels/norm.cuh"

namespace neap_cuda {
namespace {

template <typename T> KERNEL norm_kernel(IN_PLACE norm_args args) {
    for_each_row(args.rows, args.width, [&](const row &row) {
        normalise<T>(args, row, [&](int64_t column, int size) {
            return load_floats<T>(args.x, args.x_is_narrow, row.at(column), size);
        });
    });
}

/* The normalised input and its gradient, both 0 past the row's end. */
template <typename T> struct normalised {
    pack<T> value, gradient;

    DEVICE_INLINE normalised(const norm_args &args, const row &row, const statistics<T> &of_row,
                             int64_t column, int size)
        : value(load_floats<T>(args.x, args.x_is_narrow, row.at(column), size, of_row.mean)),
          gradient(load_floats<T>(args.dy, args.y_is_narrow, row.at(column), size)) {
        pack<T> scale = load_parameter<T>(args.scale, column, size, 1);
        FOR_EACH_IN_PACK (i) {
            value.at[i] = of_row.normal(value.at[i]);
            gradient.at[i] *= scale.at[i];
        }
    }
};

template <typename T> ROOMY_KERNEL input_gradient_kernel(IN_PLACE norm_args args) {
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
            if (args.adds_to_dx) {
                pack<T> earlier = load_floats<T>(args.dx, args.x_is_narrow, row.at(column), size);
                FOR_EACH_IN_PACK (i)
                    dx.at[i] += earlier.at[i];
            }
            store_floats(args.dx, args.x_is_narrow, row.at(column), size, dx);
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
        T x = load_float<T>(args.x, args.x_is_narrow, offset);
        T dy = load_float<T>(args.dy, args.y_is_narrow, offset);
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
