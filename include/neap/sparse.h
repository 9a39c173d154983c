/* Row-sparse tensors, which are the gradients of large embeddings. One has the full shape
 * [rows, width], and stores only the rows that its indices name. An index may repeat, and then its
 * values add.
 *
 * Optimizers take one as it is, and neap_cast to f32 or f64 keeps it sparse. Every other call reads
 * it as the dense tensor that it stands for, and neap_assign refuses to write to it. */
#ifndef NEAP_SPARSE_H
#define NEAP_SPARSE_H

#include "tensor.h"

NEAP_BEGIN_DECLARATIONS

/* Chooses whether neap_apply_embedding gives a variable [rows, width] a row-sparse gradient, as
 * neap_embedding's .sparse does. In a step where any other op adds to it, it becomes dense. */
NEAP_API void neap_set_sparse_grad(neap_tensor variable, bool sparse);

/* Copies indices [count] and float values [count, width]. No gradient flows through this. */
NEAP_API neap_tensor neap_sparse_rows(neap_tensor indices, neap_tensor values, int64_t rows);

NEAP_API bool neap_is_sparse(neap_tensor x);

/* Views of the int64 indices [count] and of the values [count, width]. A dense x is an error. */
NEAP_API neap_tensor neap_sparse_indices(neap_tensor x);
NEAP_API neap_tensor neap_sparse_values(neap_tensor x);

NEAP_END_DECLARATIONS
#endif
