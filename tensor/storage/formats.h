/* Tensors whose f32 elements are stored in a format. That belongs to the buffer, so any view is
 * valid. Only products and the widen kernel read one as it is, and call.h widens it for other ops.
 */
#ifndef NEAP_TENSOR_STORAGE_FORMATS_H
#define NEAP_TENSOR_STORAGE_FORMATS_H

#include "backends/kernels/math/formats.h"
#include "tensor/tensor.h"

/* Whether the last axis is a whole number of blocks. */
bool format_suits(neap_format format, neap_shape shape);

/* The same as a check, also of what is not a format. */
bool require_format(neap_ctx *ctx, neap_format format, neap_shape shape);

/* Whether x has a format, and is dense with rows that are whole blocks. */
bool is_in_whole_blocks(const struct tensor *x);

/* The same view, of plain floats. It has no origin. */
struct tensor *tensor_widen(const struct tensor *x);

/* Fills dense floats, which may be narrow, from the block of x's first element on. */
void tensor_decode_into(struct tensor *floats, const struct tensor *x);

/* The stored bytes of a tensor that is in whole blocks, as a vector of uint8. */
struct tensor *encoded_bytes(const struct tensor *x);

/* Gives x a buffer of its own in that format. Nothing changes on failure. */
bool tensor_set_format(struct tensor *x, neap_format format);

#endif
