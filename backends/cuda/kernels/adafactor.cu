/* Adafactor: five reductions, and then the step itself. */
#include "backends/cuda/common/reduction.cuh"

namespace neap_cuda {
namespace {

/* What the kernels hand on to each other. */
struct findings {
    update_rates rates;
    double of_weight, of_u; /* sums of squares */
};

static_assert(sizeof(findings) <= GPU_ALIGNMENT);

enum stage { ROWS, COLUMNS, MEANS_OF_ROWS, WEIGHT_SQUARES, U_SQUARES, STAGES };

/* One rule for all the stages, which keeps the reducing kernels to one instance each. */
template <typename T> struct adafactor_rule {
    using partial = T;
    adafactor_args args;
    findings *found;
    T *means; /* of each batch's first moment */
    int stage;

    static DEVICE_INLINE T at(const void *array, int64_t i) {
        return static_cast<const T *>(array)[i];
    }

    DEVICE_INLINE T u(int64_t i) const {
        int64_t line = i / args.columns, batch = line / args.rows;
        T v = at(args.item.second_moment, i + (batch - line) * args.columns);
        if (args.item.first_moment)
            v *= at(args.item.first_moment, line) / means[batch];
        return T(found->rates.clip) * at(args.item.gradient, i) /
               sqrt(larger(v, T(args.settings.eps * args.settings.eps)));
    }

    DEVICE_INLINE T identity() const {
        return 0;
    }

    DEVICE_INLINE T read(int64_t offset, int64_t position, int64_t column) const {
        if (stage == MEANS_OF_ROWS)
            return at(args.item.first_moment, offset);
        T x = stage == U_SQUARES
                  ? u(offset)
                  : at(stage == WEIGHT_SQUARES ? args.item.weight : args.item.gradient, offset);
        return x * x;
    }

    DEVICE_INLINE T operator()(T a, T b) const {
        return a + b;
    }

    DEVICE_INLINE void approach(void *moment, int64_t i, T sum, int64_t count) const {
        const update_rates &rates = found->rates;
        T &value = static_cast<T *>(moment)[i];
        if (may_update(&args.settings))
            value += T(rates.fresh_share) * (T(rates.clip * rates.clip) * sum / T(count) - value);
    }

    DEVICE_INLINE void write(int64_t column, T sum) const {
        if (stage == ROWS)
            approach(args.item.first_moment, column, sum, args.columns);
        else if (stage == COLUMNS)
            approach(args.item.second_moment, column, sum, args.rows);
        else if (stage == MEANS_OF_ROWS)
            means[column] = larger(sum / T(args.rows), T(args.settings.eps));
        else
            (stage == WEIGHT_SQUARES ? found->of_weight : found->of_u) = sum;
    }
};

KERNEL begin_kernel(IN_PLACE adafactor_args args, findings *found) {
    *found = {};
    if (!may_update(&args.settings))
        return;
    found->rates = take_rates(&args.settings, &args.item);
    args.settings.tally->applied++;
}

template <typename T> KERNEL move_kernel(IN_PLACE adafactor_rule<T> rule) {
    if (!may_update(&rule.args.settings))
        return;
    const findings &found = *rule.found;
    T rate = T(found.rates.lr * adafactor_scale(&rule.args, found.of_weight, found.of_u));
    T keep = T(found.rates.keep), *weights = static_cast<T *>(rule.args.item.weight);
    for_each_index(rule.args.item.count,
                   [&](int64_t i) { weights[i] = weights[i] * keep - rate * rule.u(i); });
}

/* For a dense axis: a warp takes one segment of one line. */
constexpr int LINE_SEGMENT = GPU_ADAFACTOR_SEGMENT;
constexpr reduction_tiling LINE_TILING = {LINE_SEGMENT, 1};

template <typename Rule> ROOMY_KERNEL reduce_lines(IN_PLACE reduction_pass<Rule> pass) {
    for_each_index(pass.tiles * WARP, [&](int64_t thread) {
        int64_t tile = thread / WARP, lane = thread % WARP;
        int64_t line = tile / pass.segments, segment = tile % pass.segments;
        int64_t first = segment * LINE_SEGMENT;
        auto sum = across_lanes(pass.gather(line, first + lane, first + LINE_SEGMENT, WARP), add());
        if (lane == 0)
            pass.finish(line, segment, sum);
    });
}

reduction_shape shape_of(const adafactor_args &args, int stage) {
    switch (stage) {
    case ROWS: return {args.batches * args.rows, args.columns, 1};
    case COLUMNS: return {args.batches, args.rows, args.columns};
    case MEANS_OF_ROWS: return {args.batches, args.rows, 1};
    default: return {1, args.item.count, 1};
    }
}

/* Lays out the scratch, and calls visit(pass) for each pass of each stage. Returns the rule. */
template <typename T, typename Visit>
adafactor_rule<T> plan(const adafactor_args &args, scratch_layout &scratch, Visit visit) {
    adafactor_rule<T> rule = {args, scratch.take<findings>(1), scratch.take<T>(args.batches), 0};
    for (; rule.stage < STAGES; rule.stage++)
        if (args.item.first_moment || (rule.stage != ROWS && rule.stage != MEANS_OF_ROWS))
            for_each_pass(rule, shape_of(args, rule.stage),
                          rule.stage == COLUMNS ? COLUMN_TILING : LINE_TILING, scratch, visit);
    return rule;
}

template <typename T> void run(gpu *gpu, const adafactor_args &args, void *scratch) {
    using rule = adafactor_rule<T>;
    scratch_layout layout = {scratch};
    launch(gpu, &begin_kernel, grid{1, 1}, args, static_cast<findings *>(scratch));
    rule last = plan<T>(args, layout, [&](const reduction_pass<rule> &pass) {
        if (pass.rule.stage == COLUMNS)
            launch(gpu, &reduce_columns<rule>, grid_of_blocks(gpu, pass.tiles), pass);
        else
            launch(gpu, &reduce_lines<rule>, grid_of_threads(gpu, pass.tiles * WARP), pass);
    });
    launch(gpu, &move_kernel<T>, grid_of_threads(gpu, args.item.count), last);
}

} // namespace

void run_adafactor(gpu *gpu, const adafactor_args &args, void *scratch) {
    (args.settings.dtype == NEAP_F32 ? run<float> : run<double>)(gpu, args, scratch);
}

} // namespace neap_cuda
