/* The innermost loops of every f32 matrix product: a tile of sums held in registers. */
#include "tensor/cpu/multiply.h"

/* `rows` and `vectors` are constants wherever this is inlined, so the arrays become registers. */
VECTOR_INLINE void multiply_tile(const struct product *p, int64_t row, int64_t column, int rows,
                                 int vectors) {
    int64_t a_row = p->a_transposed ? 1 : p->a.stride, a_step = p->a_transposed ? p->a.stride : 1;
    int64_t b_step = p->b.stride;
    const float *a = p->a.data + row * a_row;
    const float *b = p->b.data + (p->b_in_panels ? column * p->k : column);
    struct rows out = rows_from(p->out, row, column);

    floats sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED
    for (int64_t i = 0; i < rows; i++) {
        UNROLLED
        for (int64_t j = 0; j < vectors; j++) {
            sums[i][j] = splat(0);
            if (j * LANES % CACHE_LINE == 0)
                __builtin_prefetch(out.data + i * out.stride + j * LANES, 1);
        }
    }

#pragma GCC unroll 4
    for (int64_t left = p->k; left > 0; left--, a += a_step, b += b_step) {
        floats across[TILE_VECTORS];
        UNROLLED
        for (int64_t j = 0; j < vectors; j++)
            across[j] = load(b + j * LANES);
        UNROLLED
        for (int64_t i = 0; i < rows; i++) {
            floats down = splat(a[i * a_row]);
            UNROLLED
            for (int64_t j = 0; j < vectors; j++)
                sums[i][j] = multiply_add(down, across[j], sums[i][j]);
        }
    }

    struct rows start = p->start;
    int64_t in_last = p->n - column - (int64_t)(vectors - 1) * LANES;
    UNROLLED
    for (int64_t i = 0; i < rows; i++) {
        UNROLLED
        for (int64_t j = 0; j < vectors; j++) {
            int64_t count = j == vectors - 1 ? in_last : LANES;
            floats sum = sums[i][j];
            if (start.data)
                sum += load_up_to(rows_from(start, row + i, column + j * LANES).data, count);
            store_up_to(out.data + i * out.stride + j * LANES, sum, count);
        }
    }
}

typedef void tile_function(const struct product *product, int64_t row, int64_t column);

#define FOR_EACH_HEIGHT(TILE, vectors) \
    TILE(1, vectors)                   \
    TILE(2, vectors) TILE(3, vectors) TILE(4, vectors) TILE(5, vectors) TILE(6, vectors)
#if TILE_VECTORS == 4
#define FOR_EACH_TILE(TILE)  \
    FOR_EACH_HEIGHT(TILE, 1) \
    FOR_EACH_HEIGHT(TILE, 2) FOR_EACH_HEIGHT(TILE, 3) FOR_EACH_HEIGHT(TILE, 4)
#else
#define FOR_EACH_TILE(TILE) FOR_EACH_HEIGHT(TILE, 1) FOR_EACH_HEIGHT(TILE, 2)
#endif

#define DEFINE_TILE(rows, vectors)                                                                 \
    static void tile_##rows##_by_##vectors(const struct product *p, int64_t row, int64_t column) { \
        multiply_tile(p, row, column, rows, vectors);                                              \
    }
FOR_EACH_TILE(DEFINE_TILE)

#define TILE_ENTRY(rows, vectors) [(rows)-1][(vectors)-1] = tile_##rows##_by_##vectors,
static tile_function *const tiles[TILE_ROWS][TILE_VECTORS] = {FOR_EACH_TILE(TILE_ENTRY)};

/* A few rows of `a` stay in the first-level cache while all of `b` streams past from the second. */
void TUNED(multiply)(const struct product *product) {
    for (int64_t row = 0, rows; row < product->m; row += rows) {
        /* Heights are evened out, as a low tile has too few sums to keep the multipliers busy. */
        int64_t left = product->m - row;
        rows =
            left > (int64_t)4 * TILE_ROWS ? TILE_ROWS : divide_up(left, divide_up(left, TILE_ROWS));
        for (int64_t column = 0; column < product->n; column += TILE_COLUMNS) {
            int64_t vectors = least(TILE_VECTORS, divide_up(product->n - column, LANES));
            tiles[rows - 1][vectors - 1](product, row, column);
        }
    }
}
