/* One thread's part of a matrix product: some rows and columns of one matrix in the batch. */
#ifndef NEAP_BACKENDS_CPU_MATMUL_PIECE_H
#define NEAP_BACKENDS_CPU_MATMUL_PIECE_H

#include "backends/backend.h"

/* As in matmul_args, but the rows of `out` lie `out_stride` apart. */
struct piece {
    int64_t m, n, k;
    struct matrix a, b;
    const void *bias;
    bool accumulate;
    void *out;
    int64_t out_stride;
    neap_format b_format;
    int64_t b_first; /* in a format, the elements from b's data to the piece's own first */
};

/* Where element (row, column) is. */
static inline int64_t offset_in(const struct matrix *matrix, int64_t row, int64_t column) {
    return matrix->transposed ? column * matrix->leading + row : row * matrix->leading + column;
}

static inline struct matrix transposed(struct matrix matrix) {
    matrix.transposed = !matrix.transposed;
    return matrix;
}

#endif
