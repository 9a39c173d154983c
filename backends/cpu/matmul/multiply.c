/* The innermost loops of every matrix product: a tile of sums held in registers. */
#include "backends/cpu/matmul/multiply.h"

/* Fetches are spread thinly over a tile's steps: a burst would fill the queue of cache misses, and
 * hold up the loads of b behind it. */
enum { STEPS_PER_FETCH = 16 / TILE_VECTORS, STEPS_PER_OUT_ROW = 32 };

/* A walk down one column of cache lines. It may run past its block, so it holds no pointer. */
struct fetch {
    uintptr_t address, step;
};

static struct fetch fetch_down(struct rows from) {
    return (struct fetch){(uintptr_t)from.data, (uintptr_t)from.stride * sizeof(real)};
}

VECTOR_INLINE const real *advance(struct fetch *fetch) {
    fetch->address += fetch->step;
    return (const real *)(fetch->address - fetch->step); /* NOLINT(performance-no-int-to-ptr) */
}

static struct fetch next_fetch(const struct product *product) {
    struct upcoming *next = product->upcoming;
    while (next && next->column >= next->columns)
        next = next->then;
    if (!next)
        return fetch_down((struct rows){product->b.data, 0});
    struct rows from = rows_from(next->block, next->row, next->column);
    next->row += product->k / STEPS_PER_FETCH;
    if (next->row >= next->rows) {
        next->row = 0;
        next->column += REALS_PER_LINE;
    }
    return fetch_down(from);
}

/* Makes the compiler forget what it knows of a variable's value. */
#define CONCEAL(variable) __asm__("" : "+r"(variable))

/* How `a` lies. Knowing that, the compiler has registers enough for every address. */
enum layout { BY_ROWS, BY_COLUMNS, EITHER_WAY };

/* Constants wherever the functions below are inlined, so that their arrays become registers. */
struct form {
    int rows, vectors;
    enum layout layout;
};

typedef reals tile_sums[TILE_ROWS][TILE_VECTORS];

VECTOR_INLINE void add_outer_product(struct form form, tile_sums sums, const real *const *a,
                                     int64_t at, const real *b) {
    reals across[TILE_VECTORS];
    UNROLLED
    for (int64_t j = 0; j < form.vectors; j++)
        across[j] = load(b + j * LANES);
    UNROLLED
    for (int64_t i = 0; i < form.rows; i++) {
        reals down = splat(a[i][at]);
        UNROLLED
        for (int64_t j = 0; j < form.vectors; j++)
            sums[i][j] = multiply_add(down, across[j], sums[i][j]);
    }
}

VECTOR_INLINE void sum_tile(struct form form, tile_sums sums, const struct product *p, int64_t row,
                            int64_t column, struct fetch fetch) {
    bool transposed = form.layout == EITHER_WAY ? p->a_transposed : form.layout == BY_COLUMNS;
    int64_t a_row = transposed ? 1 : p->a.stride, a_step = transposed ? p->a.stride : 1;
    const real *a[TILE_ROWS], *b = p->b.data + (p->b_in_panels ? column * p->k : column);
    UNROLLED
    for (int64_t i = 0; i < form.rows; i++)
        a[i] = p->a.data + (row + i) * a_row;

    int64_t at = 0, left = p->k, b_step = p->b.stride;
    struct fetch out = fetch_down(rows_from(p->out, row, column));
    for (; form.layout != EITHER_WAY && left >= STEPS_PER_OUT_ROW; left -= STEPS_PER_OUT_ROW) {
        const real *out_row = advance(&out);
        UNROLLED
        for (int j = 0; j < TILE_COLUMNS; j += REALS_PER_LINE)
            __builtin_prefetch(out_row + j, 1);
        int fetches = STEPS_PER_OUT_ROW / STEPS_PER_FETCH;
        CONCEAL(fetches); /* or gcc unrolls them all, and overflows the cache of decoded code */
        do {
            __builtin_prefetch(advance(&fetch), 0, 2);
            UNROLLED
            for (int step = 0; step < STEPS_PER_FETCH; step++, at += a_step, b += b_step) {
                add_outer_product(form, sums, a, at, b);
                CONCEAL(b); /* or each step takes a register for its own address */
            }
        } while (--fetches > 0);
    }
#pragma GCC unroll 1
    for (; left > 0; left--, at += a_step, b += b_step)
        add_outer_product(form, sums, a, at, b);
}

VECTOR_INLINE void store_tile(struct form form, tile_sums sums, struct rows out, struct rows start,
                              int64_t in_last) {
    UNROLLED
    for (int64_t i = 0; i < form.rows; i++) {
        UNROLLED
        for (int64_t j = 0; j < form.vectors; j++) {
            int64_t count = j == form.vectors - 1 ? in_last : LANES;
            reals sum = sums[i][j];
            if (start.data)
                sum += load_up_to(rows_from(start, i, j * LANES).data, count);
            store_up_to(rows_from(out, i, j * LANES).data, sum, count);
        }
    }
}

VECTOR_INLINE void multiply_tile(struct form form, const struct product *p, int64_t row,
                                 int64_t column, struct fetch fetch) {
    tile_sums sums;
    UNROLLED
    for (int64_t i = 0; i < form.rows; i++) {
        UNROLLED
        for (int64_t j = 0; j < form.vectors; j++)
            sums[i][j] = splat(0);
    }
    sum_tile(form, sums, p, row, column, fetch);

    struct rows out = rows_from(p->out, row, column);
    int64_t in_last = p->n - column - (int64_t)(form.vectors - 1) * LANES;
    if (p->start.data)
        store_tile(form, sums, out, rows_from(p->start, row, column), in_last);
    else
        store_tile(form, sums, out, (struct rows){0}, in_last);
}

typedef void tile_function(const struct product *product, int64_t row, int64_t column,
                           struct fetch fetch);

/* clang-format off */
#define FOR_EACH_HEIGHT(TILE, ...)                                 \
    TILE(1, __VA_ARGS__) TILE(2, __VA_ARGS__) TILE(3, __VA_ARGS__) \
    TILE(4, __VA_ARGS__) TILE(5, __VA_ARGS__) TILE(6, __VA_ARGS__)
/* clang-format on */
#define FOR_EACH_WIDE_TILE(TILE) \
    FOR_EACH_HEIGHT(TILE, TILE_VECTORS, BY_ROWS) FOR_EACH_HEIGHT(TILE, TILE_VECTORS, BY_COLUMNS)
#if TILE_VECTORS == 4
#define FOR_EACH_NARROW_TILE(TILE)       \
    FOR_EACH_HEIGHT(TILE, 1, EITHER_WAY) \
    FOR_EACH_HEIGHT(TILE, 2, EITHER_WAY) FOR_EACH_HEIGHT(TILE, 3, EITHER_WAY)
#else
#define FOR_EACH_NARROW_TILE(TILE) FOR_EACH_HEIGHT(TILE, 1, EITHER_WAY)
#endif

#define TILE_NAME(rows, vectors, layout) tile_##rows##_by_##vectors##_##layout
#define DEFINE_TILE(rows, vectors, layout)                                             \
    static void TILE_NAME(rows, vectors, layout)(const struct product *p, int64_t row, \
                                                 int64_t column, struct fetch fetch) { \
        multiply_tile((struct form){rows, vectors, layout}, p, row, column, fetch);    \
    }
FOR_EACH_WIDE_TILE(DEFINE_TILE)
FOR_EACH_NARROW_TILE(DEFINE_TILE)

#define TILE_ENTRY(rows, vectors, layout) \
    [layout][(vectors)-1][(rows)-1] = TILE_NAME(rows, vectors, layout),
static tile_function *const tiles[EITHER_WAY + 1][TILE_VECTORS][TILE_ROWS] = {
    FOR_EACH_WIDE_TILE(TILE_ENTRY) FOR_EACH_NARROW_TILE(TILE_ENTRY)};

/* A few rows of `a` stay in the first-level cache while all of `b` streams past from the second. */
void TUNED(multiply)(const struct product *product) {
    enum layout layout = product->a_transposed ? BY_COLUMNS : BY_ROWS;
    for (int64_t row = 0, rows; row < product->m; row += rows) {
        /* Heights are evened out, as a low tile has too few sums to keep the multipliers busy. */
        int64_t left = product->m - row;
        rows =
            left > (int64_t)4 * TILE_ROWS ? TILE_ROWS : divide_up(left, divide_up(left, TILE_ROWS));
        for (int64_t column = 0; column < product->n; column += TILE_COLUMNS) {
            int64_t vectors = least(TILE_VECTORS, divide_up(product->n - column, LANES));
            tiles[vectors == TILE_VECTORS ? layout : EITHER_WAY][vectors - 1][rows - 1](
                product, row, column, next_fetch(product));
        }
    }
}
