/* Products of whole matrices, in blocks that fit the caches. */
#include "tensor/cpu/blocked.h"

/* A block of b is DEPTH rows, in the second-level cache. If a is transposed, HEIGHT of its rows are
 * turned at a time, which is a whole number both of tiles and of cache lines. */
enum { DEPTH = 256, HEIGHT = 8 * TILE_ROWS };

/* Rows that are a power of two apart would compete for a few sets of the cache. */
static int64_t turned_stride(int64_t depth) {
    return round_up(depth, CACHE_LINE) | CACHE_LINE;
}

int64_t TUNED(blocked_floats)(const struct matmul_args *args, int64_t columns) {
    int64_t depth = least(DEPTH, args->k);
    return round_up(depth * columns, CACHE_LINE) +
           (args->a.transposed ? HEIGHT * turned_stride(depth) : 0);
}

/* The matrix from element (row, column) on, as it lies in memory. */
static struct rows stored_from(const struct matrix *matrix, int64_t row, int64_t column) {
    return (struct rows){(float *)matrix->data + offset_in(matrix, row, column), matrix->leading};
}

static void pack_panels(float *to, struct rows from, bool transposed, int64_t k, int64_t n) {
    if (!transposed) {
        TUNED(copy_to_panels)(to, from, k, n);
        return;
    }
    for (int64_t column = 0; column < n; column += TILE_COLUMNS) {
        struct rows panel = {to + column * k, TILE_COLUMNS};
        int64_t width = least(TILE_COLUMNS, n - column);
        TUNED(transpose)(panel, rows_from(from, column, 0), width, k);
        TUNED(pad_rows)(panel, k, width);
    }
}

/* For a product whose `a` is transposed. Read in place, each of its columns would be a new page. */
static void multiply_turning(struct product whole, struct rows turned) {
    for (int64_t row = 0; row < whole.m; row += HEIGHT) {
        struct product part = whole;
        part.m = least(HEIGHT, whole.m - row);
        part.a = turned;
        part.a_transposed = false;
        part.out = rows_from(whole.out, row, 0);
        if (whole.start.data)
            part.start = rows_from(whole.start, row, 0);
        TUNED(transpose)(part.a, rows_from(whole.a, 0, row), whole.k, part.m);
        TUNED(multiply)(&part);
    }
}

void TUNED(blocked_f32)(const struct piece *piece, int64_t columns, float *scratch) {
    float *turned = scratch + round_up(least(DEPTH, piece->k) * columns, CACHE_LINE);
    for (int64_t column = 0; column < piece->n; column += columns) {
        for (int64_t depth = 0; depth < piece->k; depth += DEPTH) {
            struct product block = {.m = piece->m,
                                    .n = least(columns, piece->n - column),
                                    .k = least(DEPTH, piece->k - depth),
                                    .a = stored_from(&piece->a, 0, depth),
                                    .a_transposed = piece->a.transposed,
                                    .b = {scratch, TILE_COLUMNS},
                                    .b_in_panels = true,
                                    .out = {(float *)piece->out + column, piece->out_stride}};
            if (depth > 0 || piece->accumulate)
                block.start = block.out;
            else if (piece->bias)
                block.start = (struct rows){(float *)piece->bias + column, 0};
            pack_panels(scratch, stored_from(&piece->b, depth, column), piece->b.transposed,
                        block.k, block.n);
            if (block.a_transposed)
                multiply_turning(block, (struct rows){turned, turned_stride(block.k)});
            else
                TUNED(multiply)(&block);
        }
    }
}

/* f64 is for checking more than for training, so it has just one small panel and no row tiles. */
enum { F64_DEPTH = 64, F64_VECTORS = 6, F64_COLUMNS = F64_VECTORS * LANES / 2 };

struct f64_panel {
    doubles b[F64_DEPTH][F64_VECTORS];
    struct range depths, columns;
};

static void fill_f64_panel(struct f64_panel *panel, const struct matrix *b) {
    for (int64_t l = panel->depths.first; l < panel->depths.end; l++) {
        double row[F64_COLUMNS] = {0};
        for (int64_t j = panel->columns.first; j < panel->columns.end; j++)
            row[j - panel->columns.first] = ((const double *)b->data)[offset_in(b, l, j)];
        memcpy(panel->b[l - panel->depths.first], row, sizeof row);
    }
}

static void multiply_f64_row(const struct piece *piece, const struct f64_panel *panel, int64_t i) {
    doubles sums[F64_VECTORS] = {{0}};
    for (int64_t l = panel->depths.first; l < panel->depths.end; l++) {
        double a = ((const double *)piece->a.data)[offset_in(&piece->a, i, l)];
        UNROLLED
        for (int j = 0; j < F64_VECTORS; j++)
            sums[j] += a * panel->b[l - panel->depths.first][j];
    }
    double row[F64_COLUMNS], *out = (double *)piece->out + i * piece->out_stride;
    memcpy(row, sums, sizeof row);
    const double *start = panel->depths.first > 0 || piece->accumulate ? out : piece->bias;
    for (int64_t j = panel->columns.first; j < panel->columns.end; j++)
        out[j] = row[j - panel->columns.first] + (start ? start[j] : 0);
}

void TUNED(blocked_f64)(const struct piece *piece) {
    struct f64_panel panel;
    for (int64_t column = 0; column < piece->n; column += F64_COLUMNS) {
        for (int64_t depth = 0; depth < piece->k; depth += F64_DEPTH) {
            panel.depths = (struct range){depth, least(piece->k, depth + F64_DEPTH)};
            panel.columns = (struct range){column, least(piece->n, column + F64_COLUMNS)};
            fill_f64_panel(&panel, &piece->b);
            for (int64_t i = 0; i < piece->m; i++)
                multiply_f64_row(piece, &panel, i);
        }
    }
}
