/* Sums, extremes and their positions along one axis. */
#include "backends/cuda/common/reduction.cuh"

#include <cub/block/block_reduce.cuh>

namespace neap_cuda {
namespace {

template <typename T> struct sum_rule {
    using partial = T;
    reduce_args args;

    DEVICE_INLINE T identity() const {
        return 0;
    }
    DEVICE_INLINE T read(int64_t offset, int64_t position, int64_t column) const {
        T x = load_float<T>(args.x, args.x_is_narrow, offset * (1 + args.gap));
        if (std::is_same_v<T, float> && args.rounded)
            store_float(args.rounded, true, offset, x);
        return x;
    }
    DEVICE_INLINE T operator()(T a, T b) const {
        return a + b;
    }
    DEVICE_INLINE void write(int64_t column, T sum) const {
        T *out = static_cast<T *>(args.out) + column;
        *out = args.accumulate ? *out + sum : sum;
    }
};

/* Ranks elements of any dtype as unsigned integers, the most extreme highest, so that one kernel
 * finds every position. The value is then read from there. */
struct extreme_rule {
    struct partial {
        uint64_t rank;
        int64_t position;
    };
    reduce_args args;

    DEVICE_INLINE uint64_t rank_of(int64_t offset) const {
        constexpr uint64_t sign = uint64_t(1) << 63;
        uint64_t flip = args.op == REDUCE_MAX || args.op == REDUCE_ARGMAX ? 0 : UINT64_MAX;
        if (!is_float(args.dtype))
            return uint64_t(load_integer(args.dtype, args.x, offset)) ^ sign ^ flip;
        double value = args.x_is_narrow ? load_float(args.x, true, offset)
                                        : load_real(args.dtype, args.x, offset);
        if (isnan(value))
            return UINT64_MAX;
        uint64_t bits;
        memcpy(&bits, &value, sizeof bits);
        return (bits & sign ? -bits : bits | sign) ^ flip; /* both zeros rank the same */
    }

    DEVICE_INLINE partial identity() const {
        return {0, INT64_MAX};
    }
    DEVICE_INLINE partial read(int64_t offset, int64_t position, int64_t column) const {
        return {rank_of(offset), position};
    }
    DEVICE_INLINE partial operator()(const partial &a, const partial &b) const {
        return a.rank > b.rank || (a.rank == b.rank && a.position < b.position) ? a : b;
    }
    DEVICE_INLINE void write(int64_t column, const partial &best) const {
        int64_t line = column / args.inner * args.length + best.position;
        if (args.op == REDUCE_ARGMAX || args.op == REDUCE_ARGMIN)
            store_integer(NEAP_I64, args.out, column, best.position);
        else if (args.x_is_narrow)
            store_float(args.out, false, column,
                        load_float(args.x, true, line * args.inner + column % args.inner));
        else
            convert_element(args.dtype, args.out, column, args.dtype, args.x,
                            line * args.inner + column % args.inner);
    }
};

/* For a dense axis: a block takes one segment of one line. */
static_assert(sizeof(extreme_rule::partial) == GPU_EXTREME_BYTES);
constexpr int LINE_SEGMENT = GPU_LINE_SEGMENT;
constexpr reduction_tiling LINE_TILING = {LINE_SEGMENT, 1};

template <typename Rule> KERNEL reduce_lines(IN_PLACE reduction_pass<Rule> pass) {
    using block_reduce = cub::BlockReduce<typename Rule::partial, BLOCK_THREADS>;
    __shared__ typename block_reduce::TempStorage storage;
    for (int64_t tile = blockIdx.x; tile < pass.tiles; tile += gridDim.x) {
        int64_t line = tile / pass.segments, segment = tile % pass.segments;
        int64_t first = segment * LINE_SEGMENT;
        auto part = pass.gather(line, first + threadIdx.x, first + LINE_SEGMENT, BLOCK_THREADS);
        auto result = block_reduce(storage).Reduce(part, pass.rule);
        if (threadIdx.x == 0)
            pass.finish(line, segment, result);
        __syncthreads();
    }
}

reduction_tiling tiling_of(const reduce_args &args) {
    return gpu_reduces_lines(&args) ? LINE_TILING : COLUMN_TILING;
}

reduction_shape shape_of(const reduce_args &args) {
    return {args.outer, args.length, args.inner};
}

template <typename Use> auto with_rule(const reduce_args &args, Use use) {
    if (args.op != REDUCE_SUM)
        return use(extreme_rule{args});
    if (args.dtype == NEAP_F32)
        return use(sum_rule<float>{args});
    if (args.dtype == NEAP_F64)
        return use(sum_rule<double>{args});
    return use(sum_rule<uint64_t>{args}); /* unsigned, so that it wraps */
}

template <typename Rule> void reduce_by(gpu *gpu, const Rule &rule, void *scratch) {
    run_reduction(gpu, gpu_reduces_lines(&rule.args) ? &reduce_lines<Rule> : &reduce_columns<Rule>,
                  rule, shape_of(rule.args), tiling_of(rule.args), scratch);
}

} // namespace

void run_reduce(gpu *gpu, const reduce_args &args, void *scratch) {
    note_provider(gpu, gpu_reduces_lines(&args) ? OWN_KERNELS " with CUB" : OWN_KERNELS, nullptr);
    with_rule(args, [&](const auto &rule) { reduce_by(gpu, rule, scratch); });
}

} // namespace neap_cuda
