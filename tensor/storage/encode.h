/* Rounds floats to a storage format, and reads them back, on the host. Counts are whole blocks. */
#ifndef NEAP_TENSOR_STORAGE_ENCODE_H
#define NEAP_TENSOR_STORAGE_ENCODE_H

#include "backends/kernels/math/formats.h"

/* A value that is too large leaves a block that is not finite. */
void encode_elements(neap_format format, void *to, const float *from, int64_t count);
void decode_elements(neap_format format, float *to, const void *from, int64_t count);

/* The position of the first block that holds a value that is not finite, or -1. */
int64_t find_bad_block(neap_format format, const void *data, int64_t count);

#endif
