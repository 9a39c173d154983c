/* Row-sparse tensors. One has its full shape [rows, width], but its buffer holds only values
 * [count, width] for the rows that its indices name. Where an index repeats, the values add.
 *
 * Ops never see one unless they ask to: call.h hands them a dense copy. */
#ifndef NEAP_TENSOR_SPARSE_H
#define NEAP_TENSOR_SPARSE_H

#include "tensor/tensor.h"

static inline bool is_sparse(const struct tensor *x) {
    return x && x->row_indices;
}

/* Copies indices of any shape and integer type, and as many rows of values. */
struct tensor *sparse_new(const struct tensor *indices, const struct tensor *values,
                          neap_shape shape, neap_memory_kind kind);

/* The sum of `count` of them, which may be none. */
struct tensor *sparse_join(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                           struct tensor *const *parts, size_t count);

/* Views: int64 [count], and [count, width]. */
struct tensor *sparse_indices(const struct tensor *x);
struct tensor *sparse_values(const struct tensor *x);

/* To a float dtype. */
struct tensor *sparse_cast(const struct tensor *x, neap_dtype dtype);

/* table[indices[i]] += values[i], in an order that the indices fix. Returns the dense table. */
struct tensor *add_rows(struct tensor *table, const struct tensor *indices,
                        const struct tensor *values);
struct tensor *sparse_add_into(struct tensor *table, const struct tensor *x);
struct tensor *sparse_to_dense(const struct tensor *x);

/* Returns values [count, width] in which each row's sum is where its index first comes, and the
 * rest is zeros. *slots is int32 [rows]: those places, or UNTOUCHED. */
struct tensor *sparse_coalesce(const struct tensor *x, struct tensor **slots);

#endif
