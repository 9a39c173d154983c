/* Elementwise work and reductions on whole tensors, which ops and their derivatives share. Dtypes
 * and shapes are already checked, inputs broadcast to the output, and NULL gives NULL. */
#ifndef NEAP_TENSOR_COMPUTE_H
#define NEAP_TENSOR_COMPUTE_H

#include "backends/kernels/kernels.h"
#include "tensor/tensor.h"

/* These write to `out`, which may have any strides, and return it. */
struct tensor *tensor_copy_into(struct tensor *out, const struct tensor *x);
struct tensor *tensor_add_into(struct tensor *out, const struct tensor *x);

/* Dense copies. */
struct tensor *tensor_copy(const struct tensor *x);
struct tensor *tensor_cast(const struct tensor *x, neap_dtype dtype);

/* An expression of pointwise.h with its operands. Those that it does not read may be NULL. */
struct expression {
    enum pointwise_op op;
    enum map_part part;
    double p, q;
    const struct tensor *x, *y, *z, *g;
    struct tensor *dy; /* with MAP_DX, where kernels do fused work: gets MAP_DY, unless NULL */
};

struct tensor *tensor_evaluate(struct tensor *out, struct expression expression);

/* The value of a binary op, and x * factor, in x's shape. */
struct tensor *tensor_combine(enum pointwise_op op, const struct tensor *x, const struct tensor *y);
struct tensor *tensor_scale(const struct tensor *x, double factor);

/* These two write to `out` as well. */
struct tensor *tensor_compare(struct tensor *out, enum relation relation, const struct tensor *x,
                              const struct tensor *y);
struct tensor *tensor_where(struct tensor *out, const struct tensor *condition,
                            const struct tensor *x, const struct tensor *y);

/* If the context detects NaN and x has one, blames the running op or its derivative. */
void tensor_check_nan(const struct tensor *x, bool in_derivative);

/* Bit i stands for axis i. */
typedef unsigned axis_set;

/* Leaves the reduced axes with size 1. Only a sum may reduce no elements. */
struct tensor *tensor_reduce(enum reduce_op op, const struct tensor *x, axis_set axes);

/* The same, without first transposing a permuted x, so that a sum rounds by its layout. That rules
 * it out for gradients, whose layout may depend on what else holds their memory. */
struct tensor *tensor_reduce_as_laid(enum reduce_op op, const struct tensor *x, axis_set axes);

/* Undoes broadcasting from `shape` by summing. */
struct tensor *tensor_sum_to(const struct tensor *x, neap_shape shape);

/* The same for x as if it were first broadcast to `whole`, which it need not really be. */
struct tensor *tensor_sum_over(const struct tensor *x, neap_shape whole, neap_shape shape);

#endif
