/* Layer norm and RMS norm of one row, for their own kernels and for those that they are fused with.
 */
#ifndef NEAP_BACKENDS_CUDA_KERNELS_NORM_CUH
#define NEAP_BACKENDS_CUDA_KERNELS_NORM_CUH

#include "backends/cuda/common/rows.cuh"

namespace neap_cuda {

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

/* read(column, size) gives a pack of x, with zeros past its end. */
template <typename T, typename Read>
DEVICE_INLINE void normalise(const norm_args &args, const row &row, Read read) {
    T mean = 0, squares = 0;
    if (args.centered) {
        row.for_each_pack([&](int64_t column, int size) {
            pack<T> x = read(column, size);
            mean += (x.at[0] + x.at[1]) + (x.at[2] + x.at[3]);
        });
        mean = row.sum(mean) / T(args.width);
    }
    row.for_each_pack([&](int64_t column, int size) {
        pack<T> x = read(column, size);
        FOR_EACH_IN_PACK (i)
            squares += i < size ? (x.at[i] - mean) * (x.at[i] - mean) : 0;
    });
    statistics<T> of_row = {mean, 1 / sqrt(row.sum(squares) / T(args.width) + T(args.eps))};
    row.for_each_pack([&](int64_t column, int size) {
        pack<T> x = read(column, size);
        pack<T> scale = load_parameter<T>(args.scale, column, size, 1);
        pack<T> shift = load_parameter<T>(args.shift, column, size, 0);
        FOR_EACH_IN_PACK (i)
            x.at[i] = of_row.normal(x.at[i]) * scale.at[i] + shift.at[i];
        store_floats(args.y, args.y_is_narrow, row.at(column), size, x);
    });
    if (row.member == 0)
        statistics_of<T>(args, row.index) = of_row;
}

} // namespace neap_cuda

#endif
