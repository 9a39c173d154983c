/* Kernels that work along one axis. */
#include "backends/cpu/simd/tuned.h"

/* Sums `count` neighbouring lines at once, from the element at `at`. */
VECTOR_INLINE void sum_lines(const struct axis_args *args, int64_t at, int64_t count) {
    int64_t stride = args->backwards ? -args->inner : args->inner;
    const float *x = args->x;
    float *out = args->out;
    double sums[CACHE_LINE] = {0};
    for (int64_t step = 0; step < args->length; step++, at += stride)
        for (int64_t i = 0; i < count; i++)
            out[at + i] = (float)(sums[i] += x[at + i]);
}

static void cumsum_task(const void *job, struct task task) {
    const struct axis_args *args = job;
    int64_t inner = args->inner, strips = divide_up(inner, CACHE_LINE);
    int64_t start = args->backwards ? args->length - 1 : 0;
    struct range share = share_of(task, args->outer * strips, 1);
    for (int64_t strip = share.first; strip < share.end; strip++) {
        int64_t column = strip % strips * CACHE_LINE, count = least(CACHE_LINE, inner - column);
        int64_t at = (strip / strips * args->length + start) * inner + column;
        /* A constant count keeps the sums in registers. */
        if (count == 1)
            sum_lines(args, at, 1);
        else if (count == CACHE_LINE)
            sum_lines(args, at, CACHE_LINE);
        else
            sum_lines(args, at, count);
    }
}

void TUNED(cumsum)(struct device *device, const struct axis_args *args, void *scratch) {
    int64_t strips = args->outer * divide_up(args->inner, CACHE_LINE);
    if (args->dtype == NEAP_F32)
        run_tasks(device, tasks_for(device, strips, args->length * least(args->inner, CACHE_LINE)),
                  cumsum_task, args);
    else
        reference_cumsum(device, args, scratch);
}

VECTOR_INLINE void flip_slabs(neap_dtype dtype, const struct axis_args *args, struct range slabs) {
    int64_t length = args->length, row_bytes = args->inner * (int64_t)element_bytes(dtype);
    for (int64_t slab = slabs.first; slab < slabs.end; slab++) {
        const char *restrict x = (const char *)args->x + slab * length * row_bytes;
        char *restrict out = (char *)args->out + slab * length * row_bytes;
        if (args->inner == 1)
            for (int64_t i = 0; i < length; i++)
                move_element(dtype, out, i, x, length - 1 - i);
        else
            for (int64_t i = 0; i < length; i++)
                memcpy(out + i * row_bytes, x + (length - 1 - i) * row_bytes, (size_t)row_bytes);
    }
}

static void flip_task(const void *job, struct task task) {
    const struct axis_args *args = job;
    WITH_CONSTANT_DTYPE(flip_slabs, args->dtype, args, share_of(task, args->outer, 1));
}

void TUNED(flip)(struct device *device, const struct axis_args *args, void *scratch) {
    run_tasks(device, tasks_for(device, args->outer, args->length * args->inner), flip_task, args);
}

/* A row's best positions so far, kept in its output as a heap with the worst on top. */
struct heap {
    const struct top_k_args *args;
    int64_t *positions, row_start;
};

static struct ranked ranked_at(const struct heap *heap, int64_t position) {
    return (struct ranked){rank_of(heap->args, heap->row_start + position), position};
}

static void sink(const struct heap *heap, int64_t slot, int64_t size, int64_t position) {
    int64_t *positions = heap->positions;
    struct ranked sinking = ranked_at(heap, position);
    for (int64_t child = 2 * slot + 1; child < size; slot = child, child = 2 * slot + 1) {
        child += child + 1 < size &&
                 outranks(ranked_at(heap, positions[child]), ranked_at(heap, positions[child + 1]));
        if (!outranks(sinking, ranked_at(heap, positions[child])))
            break;
        positions[slot] = positions[child];
    }
    positions[slot] = position;
}

static void rank_row(const struct heap *heap) {
    int64_t k = heap->args->k, *positions = heap->positions;
    for (int64_t slot = k - 1; slot >= 0; slot--)
        sink(heap, slot, k, slot);
    struct ranked worst = ranked_at(heap, positions[0]);
    for (int64_t position = k; position < heap->args->width; position++) {
        if (outranks(ranked_at(heap, position), worst)) {
            sink(heap, 0, k, position);
            worst = ranked_at(heap, positions[0]);
        }
    }
    for (int64_t size = k - 1; size > 0; size--) {
        int64_t displaced = positions[size];
        positions[size] = positions[0];
        sink(heap, 0, size, displaced);
    }
}

static void top_k_task(const void *job, struct task task) {
    const struct top_k_args *args = job;
    struct range rows = share_of(task, args->rows, 1);
    for (int64_t row = rows.first; row < rows.end; row++)
        rank_row(&(struct heap){args, args->positions + row * args->k, row * args->width});
}

void TUNED(top_k)(struct device *device, const struct top_k_args *args, void *scratch) {
    run_tasks(device, tasks_for(device, args->rows, args->width), top_k_task, args);
}

VECTOR_INLINE void count_up(neap_dtype dtype, const struct range_args *args, struct range share) {
    for (int64_t i = share.first; i < share.end; i++)
        store_real(dtype, args->out, i, args->start + (double)i * args->step);
}

static void range_task(const void *job, struct task task) {
    const struct range_args *args = job;
    WITH_CONSTANT_DTYPE(count_up, args->dtype, args, share_of(task, args->count, CACHE_LINE));
}

void TUNED(range)(struct device *device, const struct range_args *args, void *scratch) {
    run_tasks(device, tasks_for(device, args->count, 1), range_task, args);
}
