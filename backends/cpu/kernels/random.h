/* Random words for the tuned kernels that draw as they go. */
#ifndef NEAP_BACKENDS_CPU_KERNELS_RANDOM_H
#define NEAP_BACKENDS_CPU_KERNELS_RANDOM_H

#include "backends/cpu/simd/tuned.h"

/* Writes random_word(key, first + i) for each i below `count`. */
void ONCE(draw_words)(void *to, neap_key key, uint64_t first, int64_t count);

#endif
