/* The adapter for oneDNN's version and its product in f32. Every build has these. */
#ifndef NEAP_BACKENDS_CPU_ONEDNN_ONEDNN_H
#define NEAP_BACKENDS_CPU_ONEDNN_ONEDNN_H

#include "backends/cpu/matmul/piece.h"

#define LACKS_ONEDNN "oneDNN: this build lacks it"

/* "oneDNN 2.6.3", or that it was left out. */
void onednn_describe(char *text, size_t bytes);

/* An f32 product, on the calling thread alone. Returns NULL, or the cause of a failure. */
const char *onednn_multiply(const struct piece *piece);

#endif
