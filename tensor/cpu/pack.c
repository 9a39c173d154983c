/* Copies, transposes and pads blocks of a matrix. */
#include "tensor/cpu/multiply.h"

void TUNED(copy_to_panels)(float *to, struct rows from, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        const float *row = from.data + i * from.stride;
        for (int64_t panel = 0; panel < columns; panel += TILE_COLUMNS) {
            float *packed = to + panel * rows + i * TILE_COLUMNS;
            UNROLLED
            for (int64_t j = 0; j < TILE_COLUMNS; j += LANES)
                if (panel + j < columns)
                    store(packed + j, load_up_to(row + panel + j, columns - panel - j));
        }
    }
}

/* From [LANES, 4] to [4, LANES]. The loads do the shuffling between quads. */
VECTOR_INLINE void transpose_four_columns(struct rows to, struct rows from) {
    floats row[4];
    UNROLLED
    for (int64_t i = 0; i < 4; i++)
        row[i] = load_quads(from.data + i * from.stride, 4 * from.stride);
    floats even_low = zip_low(row[0], row[2]), even_high = zip_high(row[0], row[2]);
    floats odd_low = zip_low(row[1], row[3]), odd_high = zip_high(row[1], row[3]);
    store(to.data, zip_low(even_low, odd_low));
    store(to.data + to.stride, zip_high(even_low, odd_low));
    store(to.data + 2 * to.stride, zip_low(even_high, odd_high));
    store(to.data + 3 * to.stride, zip_high(even_high, odd_high));
}

static void transpose_edge(struct rows to, struct rows from, struct range rows,
                           struct range columns) {
    for (int64_t j = columns.first; j < columns.end; j++)
        for (int64_t i = rows.first; i < rows.end; i++)
            memcpy(to.data + j * to.stride + i, from.data + i * from.stride + j, sizeof(float));
}

void TUNED(transpose)(struct rows to, struct rows from, int64_t rows, int64_t columns) {
    int64_t whole_rows = rows / LANES * LANES, whole_columns = columns / 4 * 4;
    for (int64_t i = 0; i < whole_rows; i += LANES)
        for (int64_t j = 0; j < whole_columns; j += 4)
            transpose_four_columns(rows_from(to, j, i), rows_from(from, i, j));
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
