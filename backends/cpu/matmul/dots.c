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

/* The longer side is the outer loop, so that it is read once. */
void TUNED(multiply_by_dots)(const struct piece *piece, int64_t columns, void *scratch) {
    bool is_tall = piece->m > piece->n;
    const real *bias = piece->bias;
    for (int64_t outer = 0; outer < most(piece->m, piece->n); outer++) {
        for (int64_t inner = 0; inner < least(piece->m, piece->n); inner++) {
            int64_t i = is_tall ? outer : inner, j = is_tall ? inner : outer;
            struct pair pair = {stored_from(&piece->a, i, 0).data,
                                stored_from(&piece->b, 0, j).data};
            real *out = (real *)piece->out + i * piece->out_stride + j;
            real start = bias ? bias[j] : 0;
            *out =
                (real)row_sum(product_term, &pair, piece->k) + (piece->accumulate ? *out : start);
        }
    }
}
