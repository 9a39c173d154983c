/* Moves elements by index. Scattering sorts the picks by destination and sums each run of equal
 * ones, where float atomics would add in a different order every time. */
#include "backends/cuda/common/kernel.cuh"
#include "backends/cuda/libraries/sort.h"

namespace neap_cuda {
namespace {

/* Both kinds of gather as one: each of `count` indices picks a row of `width` elements from a table
 * of `rows`. Picking single elements is picking rows of one. */
struct picks {
    gather_args args;
    int64_t count, width, rows, spread;

    explicit picks(const gather_args &given)
        : args(given), count(0), width(given.whole_rows ? given.inner : 1), rows(0),
          spread(given.inner / width) {
        count = given.outer * given.picks * spread;
        rows = given.outer * given.size * spread;
    }

    DEVICE_INLINE int64_t index(int64_t pick) const {
        return load_integer(args.index_dtype, args.indices, pick);
    }

    /* `rows` if the index is out of range. */
    DEVICE_INLINE int64_t row(int64_t pick) const {
        int64_t chosen = index(pick);
        if (chosen < 0 || chosen >= args.size)
            return rows;
        return (pick / (args.picks * spread) * args.size + chosen) * spread + pick % spread;
    }

    grid grid_of_lines(const gpu *gpu, int64_t lines) const {
        return grid_of_threads(gpu, lines * divide_up(width, PACK));
    }

    /* Spreads body(line, column, size) over the packs of so many lines of `width`. */
    template <typename Body> DEVICE_INLINE void for_each_pack(int64_t lines, Body body) const {
        int64_t packs = divide_up(width, PACK);
        for_each_index(lines * packs, [&](int64_t index) {
            int64_t column = index % packs * PACK;
            body(index / packs, column, pack_size(column, width));
        });
    }
};

template <typename T> KERNEL gather_kernel(IN_PLACE picks picks) {
    picks.for_each_pack(picks.count, [&](int64_t pick, int64_t column, int size) {
        int64_t row = picks.row(pick);
        pack<T> values = pack_of<T>(0);
        if (row < picks.rows)
            values = load<T>(picks.args.table, row * picks.width + column, size);
        else if (column == 0)
            raise_fault(picks.args.fault, FAULT_INDEX, picks.index(pick), picks.args.size);
        store(picks.args.picked, pick * picks.width + column, size, values);
    });
}

KERNEL label_kernel(IN_PLACE picks picks, pairs labels) {
    for_each_index(picks.count, [&](int64_t pick) {
        labels.keys[pick] = uint64_t(picks.row(pick));
        labels.values[pick] = uint32_t(pick);
        if (picks.row(pick) == picks.rows)
            raise_fault(picks.args.fault, FAULT_INDEX, picks.index(pick), picks.args.size);
    });
}

/* One run can be most of a batch, as the spaces in a text are, so the sorted picks are summed in
 * stretches of a fixed length. A run adds to the table from the stretch in which it starts. What
 * later stretches hold of it goes to their carries, which a second kernel adds. */
constexpr int STRETCH = GPU_PICK_STRETCH;

struct sorted_picks {
    picks of;
    pairs sorted;
    void *carries; /* [stretches, width] */

    KERNEL_INLINE int64_t stretches() const {
        return divide_up(of.count, STRETCH);
    }

    DEVICE_INLINE bool continues_run(int64_t stretch) const {
        return stretch > 0 && sorted.keys[stretch * STRETCH] == sorted.keys[stretch * STRETCH - 1];
    }

    template <typename T>
    DEVICE_INLINE void add_to_table(uint64_t row, int64_t column, int size, pack<T> sum) const {
        if (row == uint64_t(of.rows))
            return;
        int64_t offset = int64_t(row) * of.width + column;
        accumulate(sum, of.args.table, offset, size);
        store(of.args.table, offset, size, sum);
    }

    template <typename T>
    DEVICE_INLINE void accumulate(pack<T> &sum, const void *from, int64_t offset, int size) const {
        pack<T> values = load<T>(from, offset, size);
        FOR_EACH_IN_PACK (i)
            sum.at[i] = !of.args.keeps_larger                             ? sum.at[i] + values.at[i]
                        : values.at[i] > sum.at[i] || isnan(values.at[i]) ? values.at[i]
                                                                          : sum.at[i];
    }

    template <typename T> DEVICE_INLINE pack<T> nothing() const {
        return pack_of<T>(of.args.keeps_larger ? -INFINITY : 0);
    }
};

template <typename T> KERNEL sum_stretches_kernel(IN_PLACE sorted_picks picks) {
    picks.of.for_each_pack(picks.stretches(), [&](int64_t stretch, int64_t column, int size) {
        int64_t at = stretch * STRETCH, end = smaller(at + STRETCH, picks.of.count);
        for (bool carried = picks.continues_run(stretch); at < end; carried = false) {
            uint64_t row = picks.sorted.keys[at];
            pack<T> sum = picks.nothing<T>();
            for (; at < end && picks.sorted.keys[at] == row; at++)
                picks.accumulate(sum, picks.of.args.picked,
                                 picks.sorted.values[at] * picks.of.width + column, size);
            if (carried)
                store(picks.carries, stretch * picks.of.width + column, size, sum);
            else
                picks.add_to_table(row, column, size, sum);
        }
    });
}

template <typename T> KERNEL add_carries_kernel(IN_PLACE sorted_picks picks) {
    picks.of.for_each_pack(picks.stretches(), [&](int64_t stretch, int64_t column, int size) {
        const uint64_t *keys = picks.sorted.keys;
        uint64_t row = keys[stretch * STRETCH];
        if (!picks.continues_run(stretch) ||
            (picks.continues_run(stretch - 1) && keys[(stretch - 1) * STRETCH] == row))
            return; /* the first stretch that carries a run adds for all of them */
        pack<T> sum = picks.nothing<T>();
        for (; stretch < picks.stretches() && keys[stretch * STRETCH] == row; stretch++)
            picks.accumulate(sum, picks.carries, stretch * picks.of.width + column, size);
        picks.add_to_table(row, column, size, sum);
    });
}

constexpr int64_t MOST_PICKS = INT32_MAX;

struct scatter_plan {
    sort_job sort;
    void *carries;
};

scatter_plan plan_scatter(const gpu *gpu, const picks &picks, scratch_layout &scratch) {
    sort_job sort = {};
    sort.given = {scratch.take<uint64_t>(picks.count), scratch.take<uint32_t>(picks.count)};
    sort.spare = {scratch.take<uint64_t>(picks.count), scratch.take<uint32_t>(picks.count)};
    sort.count = uint32_t(picks.count);
    sort.key_bits = 64 - __builtin_clzll(uint64_t(picks.rows) | 1);
    sort.workspace_bytes = sort_workspace_bytes(gpu, sort);
    sort.workspace = scratch.take<char>(int64_t(sort.workspace_bytes));
    int64_t carry_bytes = picks.width * int64_t(element_bytes(picks.args.dtype));
    return {sort, scratch.take<char>(divide_up(picks.count, STRETCH) * carry_bytes)};
}

} // namespace

void run_gather(gpu *gpu, const gather_args &args, void *scratch) {
    picks all(args);
    launch(gpu, FOR_BITS(gather_kernel, args.dtype), all.grid_of_lines(gpu, all.count), all);
}

size_t scatter_add_scratch(const gpu *gpu, const gather_args &args) {
    picks all(args);
    scratch_layout layout;
    if (all.count > MOST_PICKS)
        return 0;
    size_t sort_bytes = plan_scatter(gpu, all, layout).sort.workspace_bytes;
    return scatter_add_gpu_scratch(&args, traits_of(gpu, sort_bytes));
}

void run_scatter_add(gpu *gpu, const gather_args &args, void *scratch) {
    picks all(args);
    if (all.count > MOST_PICKS) {
        fail(gpu, "the gradient of a gather takes at most 2^31 - 1 indices on a GPU");
        return;
    }
    note_provider(gpu, OWN_KERNELS " with CUB", nullptr);
    scratch_layout layout = {scratch};
    scatter_plan plan = plan_scatter(gpu, all, layout);
    launch(gpu, &label_kernel, grid_of_threads(gpu, all.count), all, plan.sort.given);
    sorted_picks sorted = {all, sort_pairs(gpu, plan.sort), plan.carries};
    grid shape = all.grid_of_lines(gpu, sorted.stretches());
    launch(gpu, FOR_FLOAT(sum_stretches_kernel, args.dtype), shape, sorted);
    if (sorted.stretches() > 1)
        launch(gpu, FOR_FLOAT(add_carries_kernel, args.dtype), shape, sorted);
}

} // namespace neap_cuda
