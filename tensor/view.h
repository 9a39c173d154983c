/* Rearranges tensors by their strides. Arguments are already checked, and NULL gives NULL. */
#ifndef NEAP_TENSOR_VIEW_H
#define NEAP_TENSOR_VIEW_H

#include "tensor/tensor.h"

/* The same elements in the same order. Copies if no strides can express that. */
struct tensor *tensor_reshape(const struct tensor *x, neap_shape shape);

/* [.., width] as [rows, width]. */
struct tensor *tensor_rows(const struct tensor *x);

struct tensor *tensor_permute(const struct tensor *x, const int *order);
struct tensor *tensor_transpose(const struct tensor *x, int axis, int other_axis);
struct tensor *tensor_broadcast(const struct tensor *x, neap_shape shape);

/* The stride of x along an axis of a shape of that rank to which it broadcasts. */
int64_t broadcast_stride(const struct tensor *x, int rank, int axis);

/* `count` elements along an axis, from `start`, adjacent or `step` apart. */
struct tensor *tensor_slice(const struct tensor *x, int axis, int64_t start, int64_t count);
struct tensor *tensor_slice_step(const struct tensor *x, int axis, int64_t start, int64_t count,
                                 int64_t step);

/* x[index], without the first axis. */
struct tensor *tensor_select(const struct tensor *x, int64_t index);

/* Undoes slicing: one view of both, if `next` is what follows x along the axis in the same buffer.
 * Otherwise NULL, which is no error. */
struct tensor *tensor_rejoin(const struct tensor *x, const struct tensor *next, int axis);

/* Lists the axes from the longest stride to the shortest. */
void tensor_memory_order(const struct tensor *x, int order[NEAP_MAX_RANK]);

/* A dense view of a tensor that was dense until its axes were permuted, with in `places` where each
 * of x's axes went. Permuting by that undoes it. Any other x is viewed as it is. */
struct tensor *tensor_in_memory_order(const struct tensor *x, int places[NEAP_MAX_RANK]);

/* Gives the new `out` the strides of its operands, if they were all permuted alike, so that
 * elementwise work need not transpose them. One that is NULL or broadcast has no say. */
struct tensor *tensor_laid_like(struct tensor *out, const struct tensor *x, const struct tensor *y);

/* A view if x is dense and plain, and otherwise a dense copy. */
struct tensor *tensor_dense(const struct tensor *x);

#endif
