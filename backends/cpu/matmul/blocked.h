/* Our own products of whole matrices, each on one thread. */
#ifndef NEAP_BACKENDS_CPU_MATMUL_BLOCKED_H
#define NEAP_BACKENDS_CPU_MATMUL_BLOCKED_H

#include "backends/cpu/matmul/multiply.h"
#include "backends/cpu/matmul/piece.h"

/* A product packs `columns` columns of b at a time, a multiple of TILE_COLUMNS up to 256, and needs
 * this many bytes of scratch for that. */
typedef int64_t blocked_scratch(const struct matmul_args *args, int64_t columns);
typedef void blocked_product(const struct piece *piece, int64_t columns, void *scratch);
blocked_scratch ONCE(blocked_bytes), IN_F64(blocked_bytes);
blocked_product ONCE(blocked), IN_F64(blocked);

/* The same bits, from the transposed product, for a b in floats whose columns would fill at most
 * half of a vector. `columns` and the scratch are those of that product. */
blocked_product ONCE(multiply_narrow), IN_F64(multiply_narrow);

static inline bool are_dense_for_dots(struct matrix a, struct matrix b) {
    return (!a.transposed || a.leading == 1) && (b.transposed || b.leading == 1);
}

/* For such operands, or any with at most FEW_DOTS rows and columns. It takes no scratch. */
enum { FEW_DOTS = 4 };
blocked_product ONCE(multiply_by_dots), IN_F64(multiply_by_dots);

#endif
