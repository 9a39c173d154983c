/* Widens stored weights into memory. */
#include "backends/cpu/simd/widen.h"

#include "backends/cpu/matmul/multiply.h"

VECTOR_INLINE void widen_unit(neap_format format, float *to, const uint8_t *unit) {
    UNROLLED
    for (int group = 0; group < unit_length(format); group += GROUP_LENGTH) {
        UNROLLED
        for (int place = group; place < group + GROUP_LENGTH; place += LANES)
            store(to + place, widen_vector(format, unit, place));
    }
}

VECTOR_INLINE void widen_in(neap_format format, float *to, const uint8_t *data, int64_t first,
                            int64_t end) {
    int length = unit_length(format);
    for (int64_t count; first < end; first += count, to += count) {
        int64_t skipped = first % traits_of(format).elements;
        count = least(length - skipped, end - first);
        if (count < length && !is_quantized(format)) { /* a whole unit may not be there */
            for (int64_t i = 0; i < count; i++)
                to[i] = format_element(format, data, first + i);
            return;
        }
        float spare[LONGEST_BLOCK];
        widen_unit(format, count < length ? spare : to, data + format_bytes(format, first));
        if (count < length)
            memcpy(to, spare + skipped, (size_t)count * sizeof *to);
    }
}

void TUNED(widen_elements)(float *to, struct stored from, int64_t first, int64_t count) {
#define WIDEN_CASE(NAME, ...)                                              \
    case NEAP_FORMAT_##NAME:                                               \
        widen_in(NEAP_FORMAT_##NAME, to, from.data, first, first + count); \
        break;
    switch (from.format) { FOR_EACH_FORMAT(WIDEN_CASE) }
#undef WIDEN_CASE
}

static int64_t row_for(const struct widen_args *args, int64_t pick) {
    return args->indices ? load_integer(args->index_dtype, args->indices, pick) : pick;
}

static void widen_task(const void *job, struct task task) {
    const struct widen_args *args = job;
    struct range share = share_of(task, args->picks * args->width, LONGEST_BLOCK);
    for (int64_t at = share.first, count; at < share.end; at += count) {
        int64_t column = at % args->width;
        count = least(args->width - column, share.end - at);
        int64_t first = row_for(args, at / args->width) * args->width + column;
        struct stored table = {args->format, args->table};
        TUNED(widen_elements)((float *)args->out + at, table, first, count);
    }
}

void TUNED(widen)(struct device *device, const struct widen_args *args, void *scratch) {
    for (int64_t pick = 0; pick < args->picks; pick++) {
        if (row_for(args, pick) < 0 || row_for(args, pick) >= args->size) {
            reference_widen(device, args, scratch);
            return;
        }
    }
    run_tasks(device, tasks_for(device, args->picks * args->width, 1), widen_task, args);
}

void TUNED(widen_lines)(struct rows to, const struct piece *piece, int64_t first, int64_t lines,
                        int64_t length) {
    struct stored b = {piece->b_format, piece->b.data};
    for (int64_t i = 0, at = piece->b_first + first; i < lines; i++, at += piece->b.leading)
        TUNED(widen_elements)(rows_from(to, i, 0).data, b, at, length);
}
