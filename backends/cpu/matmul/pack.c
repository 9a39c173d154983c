/* Copies, transposes and pads blocks of a matrix. */
#include "backends/cpu/matmul/multiply.h"

void TUNED(copy_to_panels)(real *to, int64_t panel_rows, struct rows from, int64_t rows,
                           int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        const real *row = from.data + i * from.stride;
        for (int64_t panel = 0; panel < columns; panel += TILE_COLUMNS) {
            real *packed = to + panel * panel_rows + i * TILE_COLUMNS;
            UNROLLED
            for (int64_t j = 0; j < TILE_COLUMNS; j += LANES)
                if (panel + j < columns)
                    store(packed + j, load_up_to(row + panel + j, columns - panel - j));
        }
    }
}

/* From [LANES, QUAD_LANES * quads] to its transpose. The loads do the shuffling between quads, and
 * finish with one row before they start the next, since rows may compete for a set of the cache. */
VECTOR_INLINE void transpose_quads(struct rows to, struct rows from, int quads) {
    reals row[QUADS][QUAD_LANES];
    UNROLLED
    for (int64_t i = 0; i < QUAD_LANES; i++) {
        UNROLLED
        for (int64_t quad = 0; quad < quads; quad++)
            row[quad][i] =
                load_quads(rows_from(from, i, QUAD_LANES * quad).data, QUAD_LANES * from.stride);
    }
    UNROLLED
    for (int64_t quad = 0; quad < quads; quad++) {
        transpose_in_quads(row[quad]);
        UNROLLED
        for (int64_t i = 0; i < QUAD_LANES; i++)
            store(rows_from(to, QUAD_LANES * quad + i, 0).data, row[quad][i]);
    }
}

/* The inner loop goes along the longer side. */
static void transpose_thin(struct rows to, struct rows from, int64_t rows, int64_t columns) {
    bool is_tall = rows > columns;
    int64_t to_step = is_tall ? 1 : to.stride, from_step = is_tall ? from.stride : 1;
    for (int64_t line = 0; line < least(rows, columns); line++) {
        real *to_line = to.data + line * (is_tall ? to.stride : 1);
        const real *from_line = from.data + line * (is_tall ? 1 : from.stride);
#pragma GCC unroll 4
        for (int64_t i = 0; i < most(rows, columns); i++)
            move_element(REAL_DTYPE, to_line, i * to_step, from_line, i * from_step);
    }
}

/* The last block along each side steps back to fit, and moves some elements again. */
void TUNED(transpose)(struct rows to, struct rows from, int64_t rows, int64_t columns) {
    if (rows < LANES || columns < QUAD_LANES) {
        transpose_thin(to, from, rows, columns);
        return;
    }
    for (int64_t row = 0; row < rows; row += LANES) {
        int64_t i = least(row, rows - LANES), column = 0;
        for (; column + LANES <= columns; column += LANES)
            transpose_quads(rows_from(to, column, i), rows_from(from, i, column), QUADS);
        for (; column < columns; column += QUAD_LANES) {
            int64_t j = least(column, columns - QUAD_LANES);
            transpose_quads(rows_from(to, j, i), rows_from(from, i, j), 1);
        }
    }
}

void TUNED(transpose_array)(void *to, int64_t to_stride, void *from, int64_t from_stride,
                            int64_t rows, int64_t columns) {
    TUNED(transpose)((struct rows){to, to_stride}, (struct rows){from, from_stride}, rows, columns);
}

void TUNED(pad_rows)(struct rows to, int64_t rows, int64_t columns) {
    int64_t used = columns % LANES;
    for (int64_t i = 0; used > 0 && i < rows; i++) {
        real *last = to.data + i * to.stride + columns - used;
        store(last, keep_up_to(load(last), used, splat(0)));
    }
}
