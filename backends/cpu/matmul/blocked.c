/* Products of whole matrices, in blocks that fit the caches. */
#include "backends/cpu/matmul/blocked.h"

/* A block of b is DEPTH rows, in the second-level cache. It meets `a` in bands of HEIGHT rows,
 * which is a whole number both of tiles and of cache lines. */
enum { DEPTH = 256, HEIGHT = 8 * TILE_ROWS };

/* Rows of b that lie no further apart than this are as fast in place as packed. Only the widest
 * tiles take enough from each row to bear a gap. */
enum { NEAR_ROWS = VECTOR_BITS == 512 ? 4 * TILE_COLUMNS : TILE_COLUMNS };

static bool may_be_read_in_place(const struct piece *piece) {
    bool is_read_twice_at_most = piece->m <= 2 * (int64_t)TILE_ROWS;
    return !piece->b_format && !piece->b.transposed &&
           (is_read_twice_at_most || (piece->b.leading <= NEAR_ROWS && piece->n % LANES == 0));
}

static bool is_read_in_place(const struct piece *piece, struct range columns) {
    return may_be_read_in_place(piece) && (columns.end - columns.first) % LANES == 0;
}

/* Rows that are a power of two apart would compete for a few sets of the cache. */
static int64_t turned_stride(int64_t depth) {
    return round_up(depth, CACHE_LINE) | CACHE_LINE;
}

int64_t TUNED(blocked_bytes)(const struct matmul_args *args, int64_t columns) {
    int64_t depth = least(DEPTH, args->k);
    return (round_up(depth * columns, CACHE_LINE) +
            (args->a.transposed ? HEIGHT * turned_stride(depth) : 0)) *
           (int64_t)sizeof(real);
}

/* The part of a matrix in some rows and columns, as it lies in memory. */
static struct upcoming stored_block(const struct matrix *matrix, struct range rows,
                                    struct range columns) {
    int64_t down = rows.end - rows.first, across = columns.end - columns.first;
    if (down <= 0 || across <= 0)
        return (struct upcoming){0};
    return (struct upcoming){.block = stored_from(matrix, rows.first, columns.first),
                             .rows = matrix->transposed ? across : down,
                             .columns = matrix->transposed ? down : across};
}

static struct range up_to(int64_t first, int64_t count, int64_t end) {
    return (struct range){first, least(first + count, end)};
}

/* Some rows and columns of b. Past the last block, there are no columns. */
struct b_block {
    struct range depths, columns;
};

/* Columns that fill no whole vector must be packed, so they may get a block of their own. */
static struct b_block block_from(const struct piece *piece, int64_t first, int64_t width) {
    int64_t whole = piece->n - piece->n % LANES;
    int64_t end = first < whole && may_be_read_in_place(piece) ? whole : piece->n;
    return (struct b_block){up_to(0, DEPTH, piece->k), up_to(first, width, end)};
}

static struct b_block block_after(const struct piece *piece, struct b_block block, int64_t width) {
    if (block.depths.end < piece->k)
        return (struct b_block){up_to(block.depths.end, DEPTH, piece->k), block.columns};
    return block_from(piece, block.columns.end, width);
}

/* In strips of LANES of b's lines, each of which is widened first if it has a format. */
static void pack_panels(real *to, const struct piece *piece, struct b_block block) {
    const struct matrix *b = &piece->b;
    int64_t k = block.depths.end - block.depths.first, n = block.columns.end - block.columns.first;
    int64_t lines = b->transposed ? n : k;
    int64_t first = offset_in(b, block.depths.first, block.columns.first);
    _Alignas(reals) real widened[LANES][DEPTH + CACHE_LINE];
    for (int64_t line = 0; line < lines; line += LANES, first += LANES * b->leading) {
        int64_t count = least(LANES, lines - line);
        struct rows strip = {widened[0], DEPTH + CACHE_LINE};
        if (!piece->b_format)
            strip = (struct rows){(real *)b->data + first, b->leading};
#ifndef REAL_IS_F64
        else
            TUNED(widen_lines)(strip, piece, first, count, b->transposed ? k : n);
#endif
        if (b->transposed) {
            int64_t column = line % TILE_COLUMNS;
            struct rows panel = {to + (line - column) * k + column, TILE_COLUMNS};
            TUNED(transpose)(panel, strip, count, k);
            TUNED(pad_rows)(panel, k, count);
        } else {
            TUNED(copy_to_panels)(to + line * TILE_COLUMNS, k, strip, count, n);
        }
    }
}

/* For fetching, a block that has a format counts as the floats that have its bytes. */
static struct upcoming upcoming_b(const struct piece *piece, struct b_block block) {
    if (!piece->b_format)
        return stored_block(&piece->b, block.depths, block.columns);
    const struct matrix *b = &piece->b;
    struct range lines = b->transposed ? block.columns : block.depths;
    struct range along = b->transposed ? block.depths : block.columns;
    if (block.columns.first >= block.columns.end)
        return (struct upcoming){0};
    int64_t first = piece->b_first + offset_in(b, block.depths.first, block.columns.first);
    int64_t bytes = format_bytes(piece->b_format, along.end - along.first);
    real *start = (real *)b->data + format_bytes(piece->b_format, first) / (int64_t)sizeof(real);
    return (struct upcoming){
        .block = {start, format_bytes(piece->b_format, b->leading) / (int64_t)sizeof(real)},
        .rows = lines.end - lines.first,
        .columns = bytes / (int64_t)sizeof(real) + CACHE_LINE - 1};
}

static struct product band_product(const struct piece *piece, struct range rows,
                                   struct b_block block, struct rows panels) {
    struct rows out = {piece->out, piece->out_stride};
    struct product band = {.m = rows.end - rows.first,
                           .n = block.columns.end - block.columns.first,
                           .k = block.depths.end - block.depths.first,
                           .a = stored_from(&piece->a, rows.first, block.depths.first),
                           .b = panels,
                           .b_in_panels = !is_read_in_place(piece, block.columns),
                           .out = rows_from(out, rows.first, block.columns.first)};
    if (!band.b_in_panels)
        band.b = stored_from(&piece->b, block.depths.first, block.columns.first);
    if (block.depths.first > 0 || piece->accumulate)
        band.start = band.out;
    else if (piece->bias)
        band.start = (struct rows){(real *)piece->bias + block.columns.first, 0};
    return band;
}

/* Each band of a's rows fetches the next band, and with the time that is left the next block. */
static void multiply_block(const struct piece *piece, struct b_block block, struct b_block next,
                           struct rows panels, struct rows turned) {
    struct upcoming next_b = upcoming_b(piece, next);
    for (int64_t row = 0; row < piece->m; row += HEIGHT) {
        struct product band = band_product(piece, up_to(row, HEIGHT, piece->m), block, panels);
        bool is_last = row + HEIGHT >= piece->m;
        struct upcoming next_a =
            stored_block(&piece->a, up_to(is_last ? 0 : row + HEIGHT, HEIGHT, piece->m),
                         is_last ? next.depths : block.depths);
        next_a.then = &next_b;
        band.upcoming = &next_a;
        /* Read in place, each column of a transposed `a` would be a new page. */
        if (piece->a.transposed) {
            struct rows stored = band.a;
            band.a = turned;
            TUNED(transpose)(band.a, stored, band.k, band.m);
        }
        TUNED(multiply)(&band);
    }
}

void TUNED(blocked)(const struct piece *piece, int64_t columns, void *scratch) {
    int64_t depth = least(DEPTH, piece->k);
    struct rows turned = {(real *)scratch + round_up(depth * columns, CACHE_LINE),
                          turned_stride(depth)};
    struct b_block block = block_from(piece, 0, columns);
    while (block.columns.first < piece->n) {
        struct b_block next = block_after(piece, block, columns);
        if (!is_read_in_place(piece, block.columns))
            pack_panels(scratch, piece, block);
        multiply_block(piece, block, next, (struct rows){scratch, TILE_COLUMNS}, turned);
        block = next;
    }
}
