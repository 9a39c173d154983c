/* The optimizers. One launch covers many parameters, whose elements are cut into tiles. */
#include "backends/cuda/common/kernel.cuh"

namespace neap_cuda {
namespace {

constexpr int TILE = 4 * PACK * BLOCK_THREADS;

static_assert(WARP * PACK == MOMENT_BLOCK, "a warp packs one block of a moment");

/* It travels as a kernel's arguments, which a graph holds without any upload. */
struct table {
    update_args args;
    int64_t first_tile[UPDATE_ITEMS + 1];

    explicit table(const update_args &given)
        : args{given.settings, given.item_count, {}}, first_tile() {
        for (int n = 0; n < given.item_count; n++) {
            args.items[n] = given.items[n];
            first_tile[n + 1] = first_tile[n] + divide_up(given.items[n].count, TILE);
        }
    }

    KERNEL_INLINE int64_t tiles() const {
        return first_tile[args.item_count];
    }

    DEVICE_INLINE int item_of(int64_t tile) const {
        int low = 0, high = args.item_count;
        while (high - low > 1) {
            int middle = (low + high) / 2;
            (tile < first_tile[middle] ? high : low) = middle;
        }
        return low;
    }

    /* Calls body(item's number, first, size) for this thread's share of the packs. Warps stay
     * whole, so past an item's end the size is 0 or less. */
    template <typename Body> DEVICE_INLINE void for_each_pack(Body body) const {
        for (int64_t tile = blockIdx.x; tile < tiles(); tile += gridDim.x) {
            int n = item_of(tile);
            int64_t count = args.items[n].count, start = (tile - first_tile[n]) * TILE;
            int64_t end = smaller(start + TILE, moment_blocks(count) * MOMENT_BLOCK);
            for (int64_t first = start + int64_t(threadIdx.x) * PACK; first < end;
                 first += int64_t(BLOCK_THREADS) * PACK)
                body(n, first, pack_size(first, count));
        }
    }
};

template <typename T> KERNEL square_kernel(IN_PLACE table table, double *of_blocks) {
    double sum = 0;
    table.for_each_pack([&](int n, int64_t first, int size) {
        pack<T> gradient = load<T>(table.args.items[n].gradient, first, size);
        FOR_EACH_IN_PACK (i)
            sum = fma(double(gradient.at[i]), double(gradient.at[i]), sum);
    });
    sum = across_block(sum, add());
    if (threadIdx.x == 0)
        of_blocks[blockIdx.x] = sum;
}

KERNEL total_kernel(const double *of_blocks, int64_t blocks, update_tally *tally) {
    double sum = 0;
    for_each_index(blocks, [&](int64_t block) { sum += of_blocks[block]; });
    sum = across_lanes(sum, add());
    if (threadIdx.x == 0)
        tally->square_sum += sum;
}

KERNEL rates_kernel(IN_PLACE update_args args, update_rates *rates) {
    if (!may_update(&args.settings))
        return;
    for_each_index(args.item_count,
                   [&](int64_t n) { rates[n] = take_rates(&args.settings, &args.items[n]); });
    if (blockIdx.x == 0 && threadIdx.x == 0)
        args.settings.tally->applied += args.item_count;
}

/* The rules of update_kernels.h for one element, in the parameter's own precision. */
template <typename T> struct rule {
    const update_settings &settings;
    T beta1, beta2, rest1, rest2, eps;

    DEVICE_INLINE explicit rule(const update_settings &given)
        : settings(given), beta1(T(given.beta1)), beta2(T(given.beta2)), rest1(T(1 - given.beta1)),
          rest2(T(1 - given.beta2)), eps(T(given.eps)) {
    }

    DEVICE_INLINE T direction(const update_rates &rates, T g, T &m, T &v) const {
        if (settings.rule == UPDATE_SGD) {
            m = beta1 * m + g;
            return settings.nesterov ? g + beta1 * m : m;
        }
        v = beta2 * v + rest2 * g * g;
        if (settings.rule == UPDATE_ADAM) {
            m = beta1 * m + rest1 * g;
            return m / T(rates.first_correction) / (sqrt(v / T(rates.second_correction)) + eps);
        }
        m = beta1 * m + g / (settings.eps_inside_root ? sqrt(v + eps) : sqrt(v) + eps);
        return m;
    }
};

/* A thread's four elements of a moment. One that is not kept counts as 0. */
template <typename T> struct moment_pack {
    moment_format format;
    moment which;
    void *array;
    int64_t count, first;
    int size;

    DEVICE_INLINE pack<T> read() const {
        pack<T> values = pack_of<T>(0);
        if (!array)
            return values;
        if (!std::is_same_v<T, float> || format == MOMENTS_PLAIN)
            return load<T>(array, first, size);
        if (format == MOMENTS_BF16) {
            pack<uint16_t> halves = load<uint16_t>(array, first, PACK);
            FOR_EACH_IN_PACK (i)
                values.at[i] = from_bf16(halves.at[i]);
            return values;
        }
        uint32_t scale = scales_of(array, count)[first / MOMENT_BLOCK];
        pack<uint8_t> codes = load<uint8_t>(array, first, PACK);
        FOR_EACH_IN_PACK (i)
            values.at[i] = from_code(which, codes.at[i], scale);
        return values;
    }

    /* For the second moment, and with the whole warp. */
    DEVICE_INLINE int shift(const pack<T> &values) const {
        if (!array || !std::is_same_v<T, float> || format != MOMENTS_INT8)
            return 0;
        uint32_t largest = 0, inverted_least = 0;
        FOR_EACH_IN_PACK (i) {
            largest = larger(largest, float_to_bits(float(values.at[i])));
            inverted_least = larger(inverted_least, ~zero_last(float(values.at[i])));
        }
        return shift_for(across_lanes(largest, keep_larger()),
                         ~across_lanes(inverted_least, keep_larger()));
    }

    DEVICE_INLINE void write(const pack<T> &values, uint32_t step, int shift) const {
        if (!array)
            return;
        if (!std::is_same_v<T, float> || format == MOMENTS_PLAIN)
            store(array, first, size, values);
        else if (format == MOMENTS_BF16)
            write_bf16(values, step);
        else
            write_int8(values, step, shift);
    }

    DEVICE_INLINE uint32_t dither(int i, uint32_t step) const {
        return dither_for(which, uint32_t(first + i), step);
    }

    DEVICE_INLINE void write_bf16(const pack<T> &values, uint32_t step) const {
        pack<uint16_t> halves;
        FOR_EACH_IN_PACK (i)
            halves.at[i] = to_bf16(float(values.at[i]), dither(i, step));
        store(array, first, PACK, halves);
    }

    /* The shuffles also keep the scale from being replaced before every lane has read it. */
    DEVICE_INLINE void write_int8(const pack<T> &values, uint32_t step, int shift) const {
        int32_t levels[PACK], top = 0;
        FOR_EACH_IN_PACK (i) {
            levels[i] = level_of(float(values.at[i]), dither(i, step), shift);
            top = larger(top, levels[i]);
        }
        int32_t base = base_for(which, across_lanes(top, keep_larger()));
        pack<uint8_t> codes;
        FOR_EACH_IN_PACK (i)
            codes.at[i] = to_code(which, float(values.at[i]), levels[i], base);
        store(array, first, PACK, codes);
        if (first % MOMENT_BLOCK == 0)
            scales_of(array, count)[first / MOMENT_BLOCK] = scale_for(base, shift);
    }
};

/* Returns a bit for each element that the update changes. */
template <typename T>
DEVICE_INLINE unsigned load_gradient(const update_settings &settings, const update_item &item,
                                     int64_t first, int size, pack<T> &gradient) {
    unsigned present = (1U << larger(size, 0)) - 1, touched = 0;
    gradient = load<T>(item.gradient, item.slots ? 0 : first, item.slots ? 0 : size);
    if (!item.slots)
        return present;
    FOR_EACH_IN_PACK (i) {
        int64_t at = i < size ? gradient_offset(&item, first + i) : int64_t(UNTOUCHED);
        if (at != UNTOUCHED) {
            gradient.at[i] = static_cast<const T *>(item.gradient)[at];
            touched |= 1U << i;
        }
    }
    return settings.skips_untouched_rows ? touched : present;
}

template <typename T>
ROOMY_KERNEL update_kernel(IN_PLACE table table, const update_rates *__restrict__ all_rates) {
    const update_settings &settings = table.args.settings;
    if (!may_update(&settings))
        return;
    rule<T> rule(settings);
    table.for_each_pack([&](int n, int64_t first, int size) {
        const update_item &item = table.args.items[n];
        const update_rates &rates = all_rates[n];
        pack<T> gradient;
        unsigned changes = load_gradient(settings, item, first, size, gradient);
        if (!changes && settings.format != MOMENTS_INT8) /* which needs the whole warp */
            return;
        moment_pack<T> of_m = {settings.format, FIRST_MOMENT, item.first_moment,
                               item.count,      first,        size};
        moment_pack<T> of_v = {settings.format, SECOND_MOMENT, item.second_moment,
                               item.count,      first,         size};
        pack<T> weight = load<T>(item.weight, first, size), m = of_m.read(), v = of_v.read();
        FOR_EACH_IN_PACK (i) {
            if (!(changes >> i & 1))
                continue;
            T g = gradient.at[i] * T(rates.clip) + T(rates.l2) * weight.at[i];
            weight.at[i] = weight.at[i] * T(rates.keep) -
                           T(rates.lr) * rule.direction(rates, g, m.at[i], v.at[i]);
        }
        store(item.weight, first, size, weight);
        int shift = of_v.shift(v);
        of_m.write(m, rates.step, shift);
        of_v.write(v, rates.step, shift);
    });
}

/* As unsigned numbers, every position is below UNTOUCHED. */
KERNEL find_slots_kernel(find_slots_args args) {
    for_each_index(args.count, [&](int64_t i) {
        int64_t row = args.indices[i];
        if (row >= 0 && row < args.rows)
            atomicMin(reinterpret_cast<unsigned *>(args.slots + row), unsigned(i));
    });
}

} // namespace

void run_square_sum(gpu *gpu, const update_args &args, void *scratch) {
    table all(args);
    auto *of_blocks = static_cast<double *>(scratch);
    grid shape = grid_of_blocks(gpu, all.tiles());
    launch(gpu, FOR_FLOAT(square_kernel, args.settings.dtype), shape, all, of_blocks);
    launch(gpu, &total_kernel, grid{1, WARP}, of_blocks, shape.blocks, args.settings.tally);
}

void run_update(gpu *gpu, const update_args &args, void *scratch) {
    table all(args);
    auto *rates = static_cast<update_rates *>(scratch);
    launch(gpu, &rates_kernel, grid_of_threads(gpu, args.item_count), all.args, rates);
    launch(gpu, FOR_FLOAT(update_kernel, args.settings.dtype), grid_of_blocks(gpu, all.tiles()),
           all, rates);
}

void run_find_slots(gpu *gpu, const find_slots_args &args, void *scratch) {
    launch(gpu, &find_slots_kernel, grid_of_threads(gpu, args.count), args);
}

} // namespace neap_cuda
