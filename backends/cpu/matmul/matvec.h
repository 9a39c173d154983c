/* Products of a few rows with a weight [out, in], as in generation. They take the time of reading
 * the weight, which is never packed. */
#ifndef NEAP_BACKENDS_CPU_MATMUL_MATVEC_H
#define NEAP_BACKENDS_CPU_MATMUL_MATVEC_H

#include "backends/cpu/matmul/piece.h"
#include "backends/cpu/simd/widen.h"

enum { MOST_MATVEC_ROWS = 4 };

static inline bool suits_matvec(const struct matmul_args *args) {
    return args->b_is_weight && args->precision != NEAP_PRECISION_BF16 &&
           args->m <= MOST_MATVEC_ROWS && !args->a.transposed && args->b.transposed &&
           args->k >= GROUP_LENGTH;
}

void TUNED(matvec)(const struct piece *piece);

#endif
