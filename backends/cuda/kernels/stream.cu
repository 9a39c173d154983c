/* The kernels of reversible streams. */
#include "backends/cuda/common/kernel.cuh"
#include "backends/cuda/kernels/norm.cuh"
#include "backends/kernels/math/exact_scale.h"
#include "backends/kernels/math/fixed_point.h"

namespace neap_cuda {
namespace {

DEVICE_INLINE stream_tally tally_of_block(stream_tally own) {
    return {across_block(own.checksum, add()), across_block(own.peak, keep_larger()),
            across_block(own.small, add())};
}

DEVICE_INLINE pack<float> values_of(const pack<uint64_t> &stream, float unit) {
    pack<float> values;
    FOR_EACH_IN_PACK (i)
        values.at[i] = unit * float(int64_t(stream.at[i]));
    return values;
}

DEVICE_INLINE void add_pack(const stream_add_args &args, float unit, int64_t first, int size,
                            stream_tally &own) {
    pack<uint64_t> stream = load<uint64_t>(args.stream, first, size);
    pack<float> delta = load_floats(args.delta, args.delta_is_narrow, first, size);
    FOR_EACH_IN_PACK (i)
        if (i < size)
            stream.at[i] = stream_add_element(&args, first + i, stream.at[i], delta.at[i], &own);
    store(args.stream, first, size, stream);
    if (args.values)
        store(args.values, first, size, values_of(stream, unit));
}

/* For the norm, each thread reads back only what it has just written. */
template <bool NORMALISES>
ROOMY_KERNEL add_fixed_point_kernel(IN_PLACE stream_add_args args, float unit,
                                    stream_tally *of_blocks) {
    stream_tally own = {};
    if constexpr (NORMALISES)
        for_each_row(args.norm.rows, args.norm.width, [&](const row &row) {
            row.for_each_pack(
                [&](int64_t column, int size) { add_pack(args, unit, row.at(column), size, own); });
            normalise<float>(args.norm, row, [&](int64_t column, int size) {
                return values_of(load<uint64_t>(args.stream, row.at(column), size), unit);
            });
        });
    else
        for_each_pack(args.count,
                      [&](int64_t first, int size) { add_pack(args, unit, first, size, own); });
    own = tally_of_block(own);
    if (threadIdx.x != 0)
        return;
    if (!args.subtract)
        of_blocks[blockIdx.x] = own;
    else if (args.checksum) /* all that there is to report, and in any order */
        atomicAdd(args.checksum, own.checksum);
}

/* A kernel of its own, because the fault depends on the whole launch: a block that saw an overflow
 * must not hide the NaN that another saw. */
KERNEL report_kernel(IN_PLACE stream_add_args args, const stream_tally *of_blocks, int64_t blocks) {
    stream_tally own = {};
    for_each_index(blocks, [&](int64_t block) { own = join_tallies(own, of_blocks[block]); });
    own = tally_of_block(own);
    if (threadIdx.x == 0)
        stream_add_report(&args, own);
}

KERNEL add_doubles_kernel(IN_PLACE stream_add_args args) {
    auto *stream = static_cast<double *>(args.stream);
    const auto *delta = static_cast<const double *>(args.delta);
    for_each_index(args.count, [&](int64_t i) {
        stream[i] += args.subtract ? -delta[i] : delta[i];
        if (!args.subtract && !isfinite(stream[i]))
            raise_fault(args.fault, FAULT_NOT_FINITE);
    });
}

template <typename T, typename Stored> KERNEL read_kernel(IN_PLACE stream_read_args args) {
    T scale = T(args.scale);
    for_each_pack(args.count, [&](int64_t first, int size) {
        pack<Stored> stream = load<Stored>(args.stream, first, size);
        pack<Stored> other = args.other ? load<Stored>(args.other, first, size) : stream;
        pack<T> out;
        FOR_EACH_IN_PACK (i)
            out.at[i] = scale * (args.other ? T(stream.at[i]) + T(other.at[i]) : T(stream.at[i]));
        store(args.out, first, size, out);
    });
}

/* The retry that follows a FAULT_RANGE finds any NaN that it hid. */
DEVICE_INLINE void watch_block(stream_watch *watch, const fault_target &fault, int fraction_bits,
                               uint32_t peak) {
    peak = across_block(peak, keep_larger());
    if (threadIdx.x != 0 || !watch)
        return;
    atomicMax(&watch->peak, peak);
    fault_code code = peak_fault(peak, stream_units(fraction_bits));
    if (code != FAULT_NONE)
        raise_fault(fault, code);
}

KERNEL scale_kernel(IN_PLACE stream_scale_args args) {
    scale_tally own = {};
    if (args.dtype == NEAP_F64)
        for_each_index(args.count, [&](int64_t i) { scale_double(&args, i, &own); });
    else
        for_each_index(args.columns, [&](int64_t column) { scale_column(&args, column, &own); });
    if (own.bad_factors)
        raise_fault(args.fault, FAULT_FACTOR, float_to_bits(float(args.least)));
    watch_block(args.watch, args.fault, args.fraction_bits, own.bad_factors ? 0 : own.peak);
}

KERNEL shear_kernel(IN_PLACE stream_shear_args args) {
    uint32_t peak = 0;
    for_each_index(args.outer * args.inner,
                   [&](int64_t line) { peak = larger(peak, shear_line(&args, line)); });
    watch_block(args.watch, args.fault, args.fraction_bits, peak);
}

/* Integer sums do not depend on their order, so an atomic is safe here. */
KERNEL checksum_kernel(IN_PLACE checksum_args args) {
    uint32_t sum = 0;
    for_each_index(args.count,
                   [&](int64_t i) { sum += checksum_term(args.first + i, args.words[i]); });
    sum = across_block(sum, add());
    if (threadIdx.x == 0)
        atomicAdd(args.sum, sum);
}

KERNEL verify_kernel(IN_PLACE verify_args args) {
    for_each_index(args.count, [&](int64_t i) {
        double expected = load_real(args.dtype, args.expected, i);
        double error = fabs(load_real(args.dtype, args.actual, i) - expected);
        if (!(error <= args.tolerance * (1 + fabs(expected))))
            raise_fault(args.fault, args.code, float_to_bits((float)(error / (1 + fabs(expected)))),
                        float_to_bits((float)args.tolerance));
    });
}

} // namespace

void run_stream_add(gpu *gpu, const stream_add_args &args, void *scratch) {
    if (args.dtype == NEAP_F64) {
        launch(gpu, &add_doubles_kernel, grid_of_threads(gpu, args.count), args);
        return;
    }
    auto *of_blocks = static_cast<stream_tally *>(scratch);
    grid shape = args.norm.y ? grid_of_rows(gpu, args.norm.rows, args.norm.width)
                             : grid_of_packs(gpu, args.count);
    launch(gpu, args.norm.y ? &add_fixed_point_kernel<true> : &add_fixed_point_kernel<false>, shape,
           args, float(ldexp(1, -args.fraction_bits)), of_blocks);
    if (!args.subtract)
        launch(gpu, &report_kernel, grid{1, grid_of_threads(gpu, shape.blocks).threads}, args,
               of_blocks, shape.blocks);
}

void run_stream_read(gpu *gpu, const stream_read_args &args, void *scratch) {
    launch(gpu,
           args.dtype == NEAP_F32 ? &read_kernel<float, int64_t> : &read_kernel<double, double>,
           grid_of_packs(gpu, args.count), args);
}

void run_stream_scale(gpu *gpu, const stream_scale_args &args, void *scratch) {
    launch(gpu, &scale_kernel,
           grid_of_threads(gpu, args.dtype == NEAP_F64 ? args.count : args.columns), args);
}

void run_stream_shear(gpu *gpu, const stream_shear_args &args, void *scratch) {
    launch(gpu, &shear_kernel, grid_of_threads(gpu, args.outer * args.inner), args);
}

void run_checksum(gpu *gpu, const checksum_args &args, void *scratch) {
    launch(gpu, &checksum_kernel, grid_of_threads(gpu, args.count), args);
}

void run_verify(gpu *gpu, const verify_args &args, void *scratch) {
    launch(gpu, &verify_kernel, grid_of_threads(gpu, args.count), args);
}

} // namespace neap_cuda
