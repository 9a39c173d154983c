/* Linear algebra on small matrices [.., n, n], with gradients. Systems are solved in f64, by
 * elimination with partial pivoting. Results and failures are as in ops.h. */
#ifndef NEAP_LINEAR_ALGEBRA_H
#define NEAP_LINEAR_ALGEBRA_H

#include "tensor.h"

NEAP_BEGIN_DECLARATIONS

/* The identity [n, n]. */
NEAP_API neap_tensor neap_eye(neap_ctx *ctx, neap_dtype dtype, int64_t n);

/* From [.., n] to matrices with those diagonals, and back. Any dtype. */
NEAP_API neap_tensor neap_diag(neap_tensor x);
NEAP_API neap_tensor neap_diagonal(neap_tensor a);

/* The x for which a times x is b. b is [.., n, k], whose leading axes broadcast with a's, or one
 * vector [n]. A pivot of exactly 0 is an error. */
NEAP_API neap_tensor neap_solve(neap_tensor a, neap_tensor b);
NEAP_API neap_tensor neap_inverse(neap_tensor a);

typedef struct neap_solve_triangular_options {
    size_t size;
    bool lower;         /* reads a's lower triangle, and not its upper one */
    bool unit_diagonal; /* takes ones for a's diagonal */
} neap_solve_triangular_options;

#define NEAP_SOLVE_TRIANGULAR_OPTIONS(...) NEAP_OPTIONS_(neap_solve_triangular_options, __VA_ARGS__)
NEAP_API void neap_solve_triangular_defaults(neap_solve_triangular_options *options, size_t size);

/* neap_solve_triangular(a, b, options...) is neap_solve for one triangle of a. */
#define neap_solve_triangular(...) \
    NEAP_CALL2_(neap_solve_triangular_with, NEAP_SOLVE_TRIANGULAR_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_solve_triangular_with(neap_tensor a, neap_tensor b,
                                                const neap_solve_triangular_options *options);

/* The logarithm of the size of the determinant, [..], which is -infinity for a singular matrix.
 * `sign`, unless NULL, gets 1, -1 or 0. */
NEAP_API neap_tensor neap_log_determinant(neap_tensor a, neap_tensor *sign);

NEAP_END_DECLARATIONS

#endif
