/* Random words for the tuned kernels that draw as they go. */
#ifndef NEAP_TENSOR_CPU_RANDOM_H
#define NEAP_TENSOR_CPU_RANDOM_H

#include "tensor/cpu/tuned.h"

/* Writes random_word(key, first + i) for each i below `count`. */
void TUNED(draw_words)(void *to, neap_key key, uint64_t first, int64_t count);

#endif
