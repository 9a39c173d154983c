/* General ops. Each returns a new handle in the current scope, or a failed one with the context's
 * error set. Operands broadcast as in NumPy, and must have the same dtype: neap never promotes. */
#ifndef NEAP_OPS_H
#define NEAP_OPS_H

#include "tensor.h"

NEAP_BEGIN_DECLARATIONS

/* Arithmetic on floats and integers. Integers wrap, and take only whole scalars. Where the operands
 * of neap_maximum or neap_minimum tie, each gets half of the gradient. */
NEAP_API neap_tensor neap_add(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_sub(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_mul(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_maximum(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_minimum(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_neg(neap_tensor x);
NEAP_API neap_tensor neap_abs(neap_tensor x);
NEAP_API neap_tensor neap_square(neap_tensor x);
NEAP_API neap_tensor neap_add_scalar(neap_tensor x, double addend);
NEAP_API neap_tensor neap_mul_scalar(neap_tensor x, double factor);

/* Either bound may be infinite. */
NEAP_API neap_tensor neap_clamp(neap_tensor x, double low, double high);

/* Functions of floats. */
NEAP_API neap_tensor neap_div(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_pow(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_pow_scalar(neap_tensor x, double exponent);
NEAP_API neap_tensor neap_exp(neap_tensor x);
NEAP_API neap_tensor neap_log(neap_tensor x);
NEAP_API neap_tensor neap_expm1(neap_tensor x); /* exp(x) - 1, accurate near 0 */
NEAP_API neap_tensor neap_log1p(neap_tensor x); /* log(1 + x), likewise */
NEAP_API neap_tensor neap_erf(neap_tensor x);
NEAP_API neap_tensor neap_sqrt(neap_tensor x);
NEAP_API neap_tensor neap_sin(neap_tensor x);
NEAP_API neap_tensor neap_cos(neap_tensor x);
NEAP_API neap_tensor neap_tanh(neap_tensor x);
NEAP_API neap_tensor neap_sigmoid(neap_tensor x);
NEAP_API neap_tensor neap_relu(neap_tensor x);
NEAP_API neap_tensor neap_leaky_relu(neap_tensor x, double slope);
NEAP_API neap_tensor neap_elu(neap_tensor x, double alpha); /* alpha * expm1(x) below 0 */
NEAP_API neap_tensor neap_softplus(neap_tensor x);          /* log(1 + exp(x)) */
NEAP_API neap_tensor neap_gelu(neap_tensor x);              /* exact, with erf */
NEAP_API neap_tensor neap_gelu_tanh(neap_tensor x);         /* GPT-2's approximation */
NEAP_API neap_tensor neap_silu(neap_tensor x);
NEAP_API neap_tensor neap_swiglu(neap_tensor gate, neap_tensor x); /* silu(gate) * x */

/* Comparisons of any dtype, which give bool, and logic on bool. */
NEAP_API neap_tensor neap_equal(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_not_equal(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_less(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_less_equal(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_greater(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_greater_equal(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_logical_and(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_logical_or(neap_tensor x, neap_tensor y);
NEAP_API neap_tensor neap_logical_not(neap_tensor x);

/* x where the bool `condition` holds, and y elsewhere. */
NEAP_API neap_tensor neap_where(neap_tensor condition, neap_tensor x, neap_tensor y);

/* A converted copy. Floats become integers by truncation, saturating, with NaN as 0. */
NEAP_API neap_tensor neap_cast(neap_tensor x, neap_dtype dtype);

typedef struct neap_reduce_options {
    size_t size;
    neap_axes axes; /* none listed means all */
    bool keep_dims; /* leaves the reduced axes in place, with size 1 */
} neap_reduce_options;
#define NEAP_REDUCE_OPTIONS(...) NEAP_OPTIONS_(neap_reduce_options, __VA_ARGS__)
NEAP_API void neap_reduce_defaults(neap_reduce_options *options, size_t size);

/* neap_sum(x, options...) and its kin. Sums of integers and bools are int64, and means need floats.
 * Equal extremes share the gradient, and NaN is the most extreme value. Argmax and argmin give the
 * int64 position of the first extreme, counted row-major through the reduced axes. Over no
 * elements a sum is 0, a mean is NaN and the others are errors. */
#define neap_sum(...) NEAP_CALL1_(neap_sum_with, NEAP_REDUCE_OPTIONS, __VA_ARGS__, )
#define neap_mean(...) NEAP_CALL1_(neap_mean_with, NEAP_REDUCE_OPTIONS, __VA_ARGS__, )
#define neap_max(...) NEAP_CALL1_(neap_max_with, NEAP_REDUCE_OPTIONS, __VA_ARGS__, )
#define neap_min(...) NEAP_CALL1_(neap_min_with, NEAP_REDUCE_OPTIONS, __VA_ARGS__, )
#define neap_argmax(...) NEAP_CALL1_(neap_argmax_with, NEAP_REDUCE_OPTIONS, __VA_ARGS__, )
#define neap_argmin(...) NEAP_CALL1_(neap_argmin_with, NEAP_REDUCE_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_sum_with(neap_tensor x, const neap_reduce_options *options);
NEAP_API neap_tensor neap_mean_with(neap_tensor x, const neap_reduce_options *options);
NEAP_API neap_tensor neap_max_with(neap_tensor x, const neap_reduce_options *options);
NEAP_API neap_tensor neap_min_with(neap_tensor x, const neap_reduce_options *options);
NEAP_API neap_tensor neap_argmax_with(neap_tensor x, const neap_reduce_options *options);
NEAP_API neap_tensor neap_argmin_with(neap_tensor x, const neap_reduce_options *options);

/* neap_logsumexp(x, options...): log(sum(exp(x))) of floats, without overflow. Over no elements, or
 * only -infinity, it is -infinity and has no gradient. */
#define neap_logsumexp(...) NEAP_CALL1_(neap_logsumexp_with, NEAP_REDUCE_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_logsumexp_with(neap_tensor x, const neap_reduce_options *options);

typedef struct neap_variance_options {
    size_t size;
    double correction; /* the divisor is the count less this: 1 by default, 0 for a population */
    neap_axes axes;    /* none listed means all */
    bool keep_dims;
} neap_variance_options;
#define NEAP_VARIANCE_OPTIONS(...) \
    NEAP_OPTIONS_(neap_variance_options, .correction = 1, __VA_ARGS__)
NEAP_API void neap_variance_defaults(neap_variance_options *options, size_t size);

/* neap_variance(x, options...), of floats. Too few elements for the correction divide by 0. */
#define neap_variance(...) NEAP_CALL1_(neap_variance_with, NEAP_VARIANCE_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_variance_with(neap_tensor x, const neap_variance_options *options);

/* Running sums along an axis. Those of integers and bools are int64. */
NEAP_API neap_tensor neap_cumsum(neap_tensor x, int axis);

/* [.., m, k] by [.., k, n] gives [.., m, n], with the leading axes broadcast. As in NumPy, a vector
 * is a row on the left and a column on the right. Floats only. */
NEAP_API neap_tensor neap_matmul(neap_tensor x, neap_tensor y);

/* Views, which share x's memory. neap_reshape copies when the strides leave no choice, and one of
 * its dimensions may be -1, for whatever is left. */
NEAP_API neap_tensor neap_reshape(neap_tensor x, neap_shape shape);
NEAP_API neap_tensor neap_permute(neap_tensor x, neap_axes order);
NEAP_API neap_tensor neap_transpose(neap_tensor x, int axis, int other_axis);
NEAP_API neap_tensor neap_broadcast(neap_tensor x, neap_shape shape);

#define NEAP_TO_END INT64_MAX

/* A view of [start, stop) along an axis, of every element or of every step-th. A negative bound
 * counts from the end, and NEAP_TO_END is the end. A bound past either end is an error. */
NEAP_API neap_tensor neap_slice(neap_tensor x, int axis, int64_t start, int64_t stop);
NEAP_API neap_tensor neap_slice_step(neap_tensor x, int axis, int64_t start, int64_t stop,
                                     int64_t step);

/* Cuts x along an axis into `count` views of the given sizes, or of equal ones if that is NULL. */
NEAP_API neap_status neap_split(neap_tensor x, int axis, const int64_t *sizes, int count,
                                neap_tensor *parts);

/* Joins tensors that agree in every axis but this one. */
NEAP_API neap_tensor neap_concatenate(const neap_tensor *parts, int count, int axis);

/* A contiguous copy that shares nothing with x. */
NEAP_API neap_tensor neap_copy(neap_tensor x);

/* out[i, j, k] = x[i, indices[i, j, k], k] for axis 1, and likewise for the others. `indices` is
 * int32, int64 or uint8, and has x's shape in every other axis. */
NEAP_API neap_tensor neap_gather(neap_tensor x, int axis, neap_tensor indices);

NEAP_END_DECLARATIONS
#endif
