/* The register-blocked product of matrices that are already in cache, and the ways of laying
 * operands out for it. Matrix products and attention are both built from these. */
#ifndef NEAP_BACKENDS_CPU_MATMUL_MULTIPLY_H
#define NEAP_BACKENDS_CPU_MATMUL_MULTIPLY_H

#include "backends/cpu/matmul/piece.h"
#include "backends/cpu/simd/tuned.h"

/* A tile of sums takes three quarters of the vector registers, of which there are 32 or 16. */
#if VECTOR_BITS == 512 || defined(NEON)
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif
enum { TILE_ROWS = 6, TILE_COLUMNS = TILE_VECTORS * LANES };

/* Rows that lie `stride` elements apart. */
struct rows {
    real *data;
    int64_t stride;
};

static inline struct rows rows_from(struct rows rows, int64_t row, int64_t column) {
    return (struct rows){rows.data + row * rows.stride + column, rows.stride};
}

/* The matrix from element (row, column) on, as it lies in memory. */
static inline struct rows stored_from(const struct matrix *matrix, int64_t row, int64_t column) {
    return (struct rows){(real *)matrix->data + offset_in(matrix, row, column), matrix->leading};
}

/* A block that will be read soon. A product fetches it into the second-level cache a line at a
 * time, between its own multiplications, and notes how far it got. */
struct upcoming {
    struct rows block;
    int64_t rows, columns;
    int64_t row, column;
    struct upcoming *then; /* or NULL */
};

/* out [m, n] = start + a [m, k] times b [k, n]. Elements of `a` are broadcast one at a time, so any
 * layout will do. Rows of `b` are read in whole vectors, so they must be padded. */
struct product {
    int64_t m, n, k;
    struct rows a, b, out;
    struct rows start;         /* no data for zeros, a stride of 0 for a bias, or `out` itself */
    struct upcoming *upcoming; /* or NULL */
    bool a_transposed;
    bool b_in_panels; /* b is a series of [k, TILE_COLUMNS] matrices, and not [k, n] */
};

void TUNED(multiply)(const struct product *product);

/* Bit for bit, from [rows, columns] to [columns, rows]. */
void TUNED(transpose)(struct rows to, struct rows from, int64_t rows, int64_t columns);

/* The same, for callers that have either size of element. */
typedef void array_transposer(void *to, int64_t to_stride, void *from, int64_t from_stride,
                              int64_t rows, int64_t columns);
array_transposer ONCE(transpose_array), IN_F64(transpose_array);

/* From [rows, columns] to as many rows of the panels of `b_in_panels`, padded. */
void TUNED(copy_to_panels)(real *to, int64_t panel_rows, struct rows from, int64_t rows,
                           int64_t columns);

/* Widens `lines` lines of a piece's b, as they lie, from the element that is `first` past its own
 * first. */
void TUNED(widen_lines)(struct rows to, const struct piece *piece, int64_t first, int64_t lines,
                        int64_t length);

/* Fills each row with zeros from `columns` up to a whole vector. */
void TUNED(pad_rows)(struct rows to, int64_t rows, int64_t columns);

#endif
