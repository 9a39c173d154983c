/* Dot products with a weight's rows, which are widened in registers. */
#include "backends/cpu/matmul/matvec.h"

#include "backends/cpu/simd/row.h"

/* Rows that are summed side by side, for more chains of additions. */
enum { AT_ONCE = LANES == 16 ? 2 : 1, LINE_BYTES = 64 };

/* The elements after a row's last whole group. Only formats without blocks can have any. */
VECTOR_INLINE void add_tail(neap_format format, floats *sums, const uint8_t *row, const float *x,
                            int64_t count) {
    uint8_t padded[GROUP_LENGTH * sizeof(uint16_t)] = {0};
    if (format != NEAP_FORMAT_PLAIN)
        memcpy(padded, row, (size_t)format_bytes(format, count));
    UNROLLED
    for (int i = 0, place = 0; i < GROUP_VECTORS; i++, place += LANES) {
        if (place >= count)
            break;
        floats weights = format == NEAP_FORMAT_PLAIN
                             ? load_up_to(row + format_bytes(format, place), count - place)
                             : widen_vector(format, padded, place);
        sums[i] = multiply_add(weights, load_up_to(x + place, count - place), sums[i]);
    }
}

/* Every format adds in the same order: a sum for each vector of a group. */
VECTOR_INLINE void dot_rows(neap_format format, const uint8_t *const *rows, const float *x,
                            int64_t length, float *dots) {
    floats sums[AT_ONCE][GROUP_VECTORS] = {{{0}}};
    int64_t unit_bytes = format_bytes(format, unit_length(format)), at = 0;
    int64_t tail = is_quantized(format) ? 0 : length % GROUP_LENGTH;
    for (const float *end = x + length - tail; x < end;
         x += unit_length(format), at += unit_bytes) {
        UNROLLED
        for (int row = 0; row < AT_ONCE; row++) {
            UNROLLED
            for (int64_t line = 0; line < unit_bytes; line += LINE_BYTES)
                fetch_ahead(rows[row] + at + line);
            UNROLLED
            for (int group = 0; group < unit_length(format); group += GROUP_LENGTH) {
                UNROLLED
                for (int i = 0, place = group; i < GROUP_VECTORS; i++, place += LANES)
                    sums[row][i] = multiply_add(widen_vector(format, rows[row] + at, place),
                                                load(x + place), sums[row][i]);
            }
        }
    }
    UNROLLED
    for (int row = 0; row < AT_ONCE; row++) {
        if (tail > 0)
            add_tail(format, sums[row], rows[row] + at, x, tail);
        UNROLLED
        for (int i = 1; i < GROUP_VECTORS; i++)
            sums[row][0] += sums[row][i];
        dots[row] = sum_of_lanes(sums[row][0]);
    }
}

VECTOR_INLINE void matvec_in(neap_format format, const struct piece *piece) {
    const uint8_t *weight = (const uint8_t *)piece->b.data + format_bytes(format, piece->b_first);
    int64_t row_bytes = format_bytes(format, piece->b.leading);
    const float *bias = piece->bias;
    for (int64_t j = 0; j < piece->n; j += AT_ONCE) {
        const uint8_t *rows[AT_ONCE];
        for (int row = 0; row < AT_ONCE; row++)
            rows[row] = weight + least(j + row, piece->n - 1) * row_bytes;
        for (int64_t i = 0; i < piece->m; i++) {
            float dots[AT_ONCE], *out = (float *)piece->out + i * piece->out_stride;
            dot_rows(format, rows, (const float *)piece->a.data + i * piece->a.leading, piece->k,
                     dots);
            const float *start = piece->accumulate ? out : bias;
            for (int64_t column = j; column < least(j + AT_ONCE, piece->n); column++)
                out[column] = start ? dots[column - j] + start[column] : dots[column - j];
        }
    }
}

void TUNED(matvec)(const struct piece *piece) {
#define MATVEC_CASE(NAME, ...) \
    case NEAP_FORMAT_##NAME: matvec_in(NEAP_FORMAT_##NAME, piece); break;
    switch (piece->b_format) { FOR_EACH_FORMAT(MATVEC_CASE) }
#undef MATVEC_CASE
}
