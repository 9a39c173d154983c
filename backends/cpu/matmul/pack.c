/* Copies, transposes and pads blocks of a matrix. */
#include "backends/cpu/matmul/multiply.h"
#include "backends/cpu/simd/widen.h"

void TUNED(widen_lines)(struct rows to, const struct piece *piece, int64_t first, int64_t lines,
                        int64_t length) {
    struct stored b = {piece->b_format, piece->b.data};
    for (int64_t i = 0, at = piece->b_first + first; i < lines; i++, at += piece->b.leading)
        TUNED(widen_elements)(rows_from(to, i, 0).data, b, at, length);
}

void TUNED(copy_to_panels)(float *to, int64_t panel_rows, struct rows from, int64_t rows,
                           int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        const float *row = from.data + i * from.stride;
        for (int64_t panel = 0; panel < columns; panel += TILE_COLUMNS) {
            float *packed = to + panel * panel_rows + i * TILE_COLUMNS;
            UNROLLED
            for (int64_t j = 0; j < TILE_COLUMNS; j += LANES)
                if (panel + j < columns)
                    store(packed + j, load_up_to(row + panel + j, columns - panel - j));
        }
    }
}

/* From [LANES, 4 * quads] to [4 * quads, LANES]. The loads do the shuffling between quads, and
 * finish with one row before they start the next, since rows may compete for a set of the cache. */
VECTOR_INLINE void transpose_quads(struct rows to, struct rows from, int quads) {
    floats row[QUADS][4];
    UNROLLED
    for (int64_t i = 0; i < 4; i++) {
        UNROLLED
        for (int64_t quad = 0; quad < quads; quad++)
            row[quad][i] = load_quads(rows_from(from, i, 4 * quad).data, 4 * from.stride);
    }
    UNROLLED
    for (int64_t quad = 0; quad < quads; quad++) {
        transpose_in_quads(row[quad]);
        UNROLLED
        for (int64_t i = 0; i < 4; i++)
            store(rows_from(to, 4 * quad + i, 0).data, row[quad][i]);
    }
}

static void transpose_edge(struct rows to, struct rows from, struct range rows,
                           struct range columns) {
    for (int64_t j = columns.first; j < columns.end; j++)
        for (int64_t i = rows.first; i < rows.end; i++)
            memcpy(to.data + j * to.stride + i, from.data + i * from.stride + j, sizeof(float));
}

void TUNED(transpose)(struct rows to, struct rows from, int64_t rows, int64_t columns) {
    int64_t whole_rows = rows / LANES * LANES, whole_columns = columns / 4 * 4;
    for (int64_t i = 0; i < whole_rows; i += LANES) {
        int64_t j = 0;
        for (; j + LANES <= whole_columns; j += LANES)
            transpose_quads(rows_from(to, j, i), rows_from(from, i, j), QUADS);
        for (; j < whole_columns; j += 4)
            transpose_quads(rows_from(to, j, i), rows_from(from, i, j), 1);
    }
    transpose_edge(to, from, (struct range){0, whole_rows}, (struct range){whole_columns, columns});
    if (whole_rows < rows)
        transpose_edge(to, from, (struct range){whole_rows, rows}, (struct range){0, columns});
}

void TUNED(pad_rows)(struct rows to, int64_t rows, int64_t columns) {
    int64_t used = columns % LANES;
    for (int64_t i = 0; used > 0 && i < rows; i++) {
        float *last = to.data + i * to.stride + columns - used;
        store(last, keep_up_to(load(last), used, splat(0)));
    }
}
