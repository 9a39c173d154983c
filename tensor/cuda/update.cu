/* The optimizers. One launch covers every parameter: their elements are cut into tiles, and a table
 * in device memory tells a block whose tile it has. */
#include "tensor/cuda/kernel.cuh"

namespace neap_cuda {
namespace {

constexpr int TILE = 4 * PACK * BLOCK_THREADS;

struct entry {
    update_item item;
    int64_t first_tile;
};

struct table {
    entry *entries;
    int64_t count, tiles;

    DEVICE_INLINE const entry &owner_of(int64_t tile) const {
        int64_t low = 0, high = count;
        while (high - low > 1) {
            int64_t middle = (low + high) / 2;
            if (entries[middle].first_tile <= tile)
                low = middle;
            else
                high = middle;
        }
        return entries[low];
    }

    /* Calls body(item, first, size) for this thread's share of the packs. */
    template <typename Body> DEVICE_INLINE void for_each_pack(Body body) const {
        for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
            entry owner = owner_of(tile);
            int64_t start = (tile - owner.first_tile) * TILE;
            int64_t end = smaller(start + TILE, owner.item.count);
            for (int64_t first = start + int64_t(threadIdx.x) * PACK; first < end;
                 first += int64_t(BLOCK_THREADS) * PACK)
                body(owner.item, first, pack_size(first, end));
        }
    }
};

table upload_table(gpu *gpu, const update_args &args, scratch_layout &scratch) {
    table table = {scratch.take<entry>(args.item_count), args.item_count, 0};
    size_t bytes = size_t(args.item_count) * sizeof(entry);
    auto *staged = static_cast<entry *>(bytes > 0 ? begin_upload(gpu, bytes) : nullptr);
    if (!staged)
        return table;
    for (int64_t i = 0; i < args.item_count; i++) {
        staged[i] = {args.items[i], table.tiles};
        table.tiles += divide_up(args.items[i].count, TILE);
    }
    end_upload(gpu, table.entries, staged, bytes);
    return table;
}

template <typename T> KERNEL square_kernel(table table, double *of_blocks) {
    double sum = 0;
    table.for_each_pack([&](const update_item &item, int64_t first, int size) {
        pack<T> gradient = load<T>(item.gradient, first, size);
        FOR_EACH_IN_PACK (i)
            sum = fma(double(gradient.at[i]), double(gradient.at[i]), sum);
    });
    sum = across_block(sum, add());
    if (threadIdx.x == 0)
        of_blocks[blockIdx.x] = sum;
}

KERNEL total_kernel(const double *of_blocks, int64_t blocks, double *total) {
    double sum = 0;
    for_each_index(blocks, [&](int64_t block) { sum += of_blocks[block]; });
    sum = across_block(sum, add());
    if (threadIdx.x == 0)
        *total = sum;
}

/* The rules of kernels.h for one element, in the parameter's own precision. */
template <typename T> struct rule {
    const update_args &args;
    T beta1, beta2, rest1, rest2, eps;

    DEVICE_INLINE explicit rule(const update_args &given)
        : args(given), beta1(T(given.beta1)), beta2(T(given.beta2)), rest1(T(1 - given.beta1)),
          rest2(T(1 - given.beta2)), eps(T(given.eps)) {
    }

    DEVICE_INLINE T direction(const update_item &item, T g, T &m, T &v) const {
        if (args.rule == UPDATE_SGD) {
            m = beta1 * m + g;
            return item.first_moment && args.nesterov ? g + beta1 * m : m;
        }
        v = beta2 * v + rest2 * g * g;
        if (args.rule == UPDATE_ADAM) {
            m = beta1 * m + rest1 * g;
            return m / T(item.first_correction) / (sqrt(v / T(item.second_correction)) + eps);
        }
        m = beta1 * m + g / (args.eps_inside_root ? sqrt(v + eps) : sqrt(v) + eps);
        return m;
    }
};

/* A moment that is not kept counts as 0. */
template <typename T>
DEVICE_INLINE pack<T> load_moment(const void *moment, int64_t first, int size) {
    return moment ? load<T>(moment, first, size) : pack_of<T>(0);
}

template <typename T> KERNEL update_kernel(IN_PLACE update_args args, table table) {
    if (args.fault->code != FAULT_NONE || !isfinite(*args.square_sum))
        return;
    T clip = T(clip_factor(args.clip_norm, *args.square_sum));
    rule<T> rule(args);
    table.for_each_pack([&](const update_item &item, int64_t first, int size) {
        pack<T> weight = load<T>(item.weight, first, size);
        pack<T> gradient = load<T>(item.gradient, first, size);
        pack<T> m = load_moment<T>(item.first_moment, first, size);
        pack<T> v = load_moment<T>(item.second_moment, first, size);
        FOR_EACH_IN_PACK (i) {
            T g = gradient.at[i] * clip + T(item.l2) * weight.at[i];
            weight.at[i] = weight.at[i] * T(item.keep) -
                           T(item.lr) * rule.direction(item, g, m.at[i], v.at[i]);
        }
        store(item.weight, first, size, weight);
        if (item.first_moment)
            store(item.first_moment, first, size, m);
        if (item.second_moment)
            store(item.second_moment, first, size, v);
    });
}

} // namespace

size_t square_sum_scratch(const gpu *gpu, const update_args &args) {
    scratch_layout layout;
    layout.take<entry>(args.item_count);
    layout.take<double>(gpu->most_blocks);
    return layout.bytes;
}

void run_square_sum(gpu *gpu, const update_args &args, void *scratch) {
    scratch_layout layout = {scratch};
    table table = upload_table(gpu, args, layout);
    auto *of_blocks = layout.take<double>(gpu->most_blocks);
    grid shape = grid_of_blocks(gpu, table.tiles);
    if (table.tiles > 0)
        launch(gpu, FOR_FLOAT(square_kernel, args.dtype), shape, table, of_blocks);
    launch(gpu, &total_kernel, grid{1}, of_blocks, shape.blocks, args.square_sum);
}

size_t update_scratch(const gpu *gpu, const update_args &args) {
    return size_t(args.item_count) * sizeof(entry);
}

void run_update(gpu *gpu, const update_args &args, void *scratch) {
    scratch_layout layout = {scratch};
    table table = upload_table(gpu, args, layout);
    if (table.tiles > 0)
        launch(gpu, FOR_FLOAT(update_kernel, args.dtype), grid_of_blocks(gpu, table.tiles), args,
               table);
}

} // namespace neap_cuda
