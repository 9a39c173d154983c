/* Shifts, triangles and ranges, of any dtype. */
#include "backends/cpu/simd/tuned.h"

VECTOR_INLINE void clear_bytes(char *to, int64_t bytes) {
    static const char zeros[sizeof(reals)];
    if (bytes <= (int64_t)sizeof zeros)
        move_bytes(to, zeros, bytes);
    else
        memset(to, 0, (size_t)bytes);
}

/* Writes `bytes`, of which those in `kept` come from `from` and the others are 0. Without `from`
 * they are 1. */
VECTOR_INLINE void write_padded(char *to, int64_t bytes, struct range kept, const char *from) {
    enum { SHORT_BYTES = 1024 }; /* the CPU does not see a stream in pieces as short as that */
    for (int64_t at = 0; bytes < SHORT_BYTES && at < bytes; at += REALS_PER_LINE * sizeof(real)) {
        fetch_ahead(to + at);
        if (from && at < kept.end - kept.first)
            fetch_ahead(from + at);
    }
    clear_bytes(to, kept.first);
    if (from)
        move_bytes(to + kept.first, from, kept.end - kept.first);
    else
        memset(to + kept.first, 1, (size_t)(kept.end - kept.first));
    clear_bytes(to + kept.end, bytes - kept.end);
}

static int64_t clamped(int64_t value, int64_t low, int64_t high) {
    return least(most(value, low), high);
}

/* Tasks count through the output's elements, since there may be only one slab. */
static void shift_task(const void *job, struct task task) {
    const struct shift_args args = *(const struct shift_args *)job;
    int64_t bytes = (int64_t)element_bytes(args.dtype);
    int64_t in_slab = args.length * args.inner, out_slab = args.out_length * args.inner;
    struct range share = share_of(task, args.batch * args.outer * out_slab, CACHE_LINE);
    for (int64_t slab = share.first / out_slab, at = share.first; at < share.end;) {
        int64_t example = slab / args.outer, shift = shift_of(&args, example) * args.inner;
        for (; at < share.end && slab < (example + 1) * args.outer; slab++) {
            int64_t count = least(share.end, (slab + 1) * out_slab) - at;
            int64_t source = at - slab * out_slab + shift, first = clamped(-source, 0, count);
            struct range kept = {first * bytes, clamped(in_slab - source, first, count) * bytes};
            write_padded((char *)args.out + at * bytes, count * bytes, kept,
                         (const char *)args.x +
                             (slab * in_slab + clamped(source, 0, in_slab)) * bytes);
            at += count;
        }
    }
}

void TUNED(shift)(struct device *device, const struct shift_args *args, void *scratch) {
    int64_t count = args->batch * args->outer * args->out_length * args->inner;
    if (count > 0)
        run_tasks(device, tasks_for(device, count, 1), shift_task, args);
}

/* The rows that the diagonal does not cross go together, as one long row. */
static void triangle_task(const void *job, struct task task) {
    const struct triangle_args args = *(const struct triangle_args *)job;
    int64_t bytes = (int64_t)element_bytes(args.dtype), row_bytes = args.columns * bytes;
    struct range share = share_of(task, args.matrices * args.rows, 1);
    for (int64_t at = share.first, row = at % args.rows; at < share.end;) {
        int64_t edge = row + args.diagonal + !args.upper;
        int64_t alike =
            edge >= args.columns ? args.rows - row : most(1, least(-edge, args.rows - row));
        int64_t rows = least(alike, share.end - at),
                cut = rows * clamped(edge, 0, args.columns) * bytes;
        struct range kept =
            args.upper ? (struct range){cut, rows * row_bytes} : (struct range){0, cut};
        write_padded((char *)args.out + at * row_bytes, rows * row_bytes, kept,
                     args.x ? (const char *)args.x + at * row_bytes + kept.first : NULL);
        at += rows;
        row = row + rows < args.rows ? row + rows : 0;
    }
}

void TUNED(triangle)(struct device *device, const struct triangle_args *args, void *scratch) {
    run_tasks(device, tasks_for(device, args->matrices * args->rows, args->columns), triangle_task,
              args);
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
