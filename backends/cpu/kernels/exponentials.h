/* The sum of a row's exponentials, which softmax and cross-entropy share. */
#ifndef NEAP_BACKENDS_CPU_KERNELS_EXPONENTIALS_H
#define NEAP_BACKENDS_CPU_KERNELS_EXPONENTIALS_H

#include "backends/cpu/simd/row.h"
#include "backends/cpu/simd/vector_math.h"

/* An element with an exponential costs about as much as this many without. */
enum { EXP_COST = BY_DTYPE(2, 6) };

struct shifted_row {
    const real *x;
    real largest;
    real *exponentials; /* where to keep them, or NULL */
};

static inline reals exponential_term(const void *shifted_row, int64_t column, int64_t count) {
    const struct shifted_row *row = shifted_row;
    reals term = vector_exp(load_up_to(row->x + column, count) - row->largest);
    if (row->exponentials)
        store_up_to(row->exponentials + column, term, count);
    return term;
}

__attribute__((flatten)) static inline double sum_exponentials(struct shifted_row row,
                                                               int64_t width) {
    return row_sum(exponential_term, &row, width);
}

#endif
