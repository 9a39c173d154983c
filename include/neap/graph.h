/* Ops for graphs: rows that are gathered by index, and products with a sparse matrix. Their sums
 * have a fixed order on every device, so a reversible branch may use them. Results and failures are
 * as in ops.h. neap_apply_embedding is the opposite of the first three: it picks rows by index. */
#ifndef NEAP_GRAPH_H
#define NEAP_GRAPH_H

#include "tensor.h"

NEAP_BEGIN_DECLARATIONS

/* Floats x [n, ..] and indices [n] below `count`, in any order, give [count, ..]. Row i is the sum,
 * the mean or the maximum of the rows of x whose index is i, or 0 if there are none. Equal maxima
 * share the gradient. */
NEAP_API neap_tensor neap_segment_sum(neap_tensor x, neap_tensor indices, int64_t count);
NEAP_API neap_tensor neap_segment_mean(neap_tensor x, neap_tensor indices, int64_t count);
NEAP_API neap_tensor neap_segment_max(neap_tensor x, neap_tensor indices, int64_t count);

/* Where a sparse matrix has its entries. The tensor is the library's own arrangement of them. It
 * belongs to the current scope, like any other, and must last until backward has run. */
typedef struct neap_sparse_matrix {
    int64_t rows, columns, entries;
    neap_tensor layout;
} neap_sparse_matrix;

/* From the row and the column of each entry, in any order. Entries at one place add. For a graph,
 * an edge's row is its target and its column is its source. Each of the sizes is below 2^28. */
NEAP_API neap_sparse_matrix neap_make_sparse_matrix(neap_ctx *ctx, int64_t rows, int64_t columns,
                                                    const int32_t *entry_rows,
                                                    const int32_t *entry_columns, int64_t entries);

/* The matrix times x [columns, ..] gives [rows, ..]. `values` is [entries], in the order in which
 * those were given, or NEAP_NONE for ones. Gradients flow to both. */
NEAP_API neap_tensor neap_sparse_matmul(neap_sparse_matrix matrix, neap_tensor values,
                                        neap_tensor x);

NEAP_END_DECLARATIONS

#endif
