/* A thin product as dot products, which use every lane and need no packing. */
#include "backends/cpu/matmul/blocked.h"
#include "backends/cpu/simd/row.h"

struct pair {
    const real *a, *b;
};

static inline reals product_term(const void *row, int64_t column, int64_t count) {
    const struct pair *pair = row;
    return load_up_to(pair->a + column, count) * load_up_to(pair->b + column, count);
}

static void put_dot(const struct piece *piece, int64_t i, int64_t j, double dot) {
    real *out = (real *)piece->out + i * piece->out_stride + j;
    real start = piece->bias ? ((const real *)piece->bias)[j] : 0;
    *out = (real)dot + (piece->accumulate ? *out : start);
}

/* The longer side is the outer loop, so that it is read once. */
static void multiply_in_place(const struct piece *piece) {
    bool is_tall = piece->m > piece->n;
    for (int64_t outer = 0; outer < most(piece->m, piece->n); outer++) {
        for (int64_t inner = 0; inner < least(piece->m, piece->n); inner++) {
            int64_t i = is_tall ? outer : inner, j = is_tall ? inner : outer;
            struct pair pair = {stored_from(&piece->a, i, 0).data,
                                stored_from(&piece->b, 0, j).data};
            put_dot(piece, i, j, row_sum(product_term, &pair, piece->k));
        }
    }
}

enum { STRIP = 512 };

/* Some columns of a matrix's rows, in the buffer unless they are dense. */
static struct rows dense_rows(struct matrix matrix, int64_t lines, int64_t first, int64_t count,
                              real *buffer) {
    struct rows stored = stored_from(&matrix, 0, first);
    if (!matrix.transposed || matrix.leading == 1)
        return stored;
    TUNED(transpose)((struct rows){buffer, STRIP}, stored, count, lines);
    return (struct rows){buffer, STRIP};
}

static void multiply_by_strips(const struct piece *piece) {
    _Alignas(reals) real buffers[2][FEW_DOTS * STRIP];
    double dots[FEW_DOTS][FEW_DOTS] = {{0}};
    for (int64_t first = 0; first < piece->k; first += STRIP) {
        int64_t count = least(STRIP, piece->k - first);
        struct rows a = dense_rows(piece->a, piece->m, first, count, buffers[0]);
        struct rows b = dense_rows(transposed(piece->b), piece->n, first, count, buffers[1]);
        for (int64_t i = 0; i < piece->m; i++) {
            for (int64_t j = 0; j < piece->n; j++) {
                struct pair pair = {rows_from(a, i, 0).data, rows_from(b, j, 0).data};
                dots[i][j] += row_sum(product_term, &pair, count);
            }
        }
    }
    for (int64_t i = 0; i < piece->m; i++)
        for (int64_t j = 0; j < piece->n; j++)
            put_dot(piece, i, j, dots[i][j]);
}

void TUNED(multiply_by_dots)(const struct piece *piece, int64_t columns, void *scratch) {
    (are_dense_for_dots(piece->a, piece->b) ? multiply_in_place : multiply_by_strips)(piece);
}
