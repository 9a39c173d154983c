/* Our own products of whole matrices, each on one thread. */
#ifndef NEAP_BACKENDS_CPU_MATMUL_BLOCKED_H
#define NEAP_BACKENDS_CPU_MATMUL_BLOCKED_H

#include "backends/cpu/matmul/multiply.h"
#include "backends/cpu/matmul/piece.h"

/* An f32 product packs `columns` columns of b at a time, a multiple of TILE_COLUMNS up to 256, and
 * needs this many floats of scratch for that. */
int64_t TUNED(blocked_floats)(const struct matmul_args *args, int64_t columns);
void TUNED(blocked_f32)(const struct piece *piece, int64_t columns, float *scratch);

void TUNED(blocked_f64)(const struct piece *piece);

#endif
