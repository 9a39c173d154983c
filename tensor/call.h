/* The way into and out of a public op:
 *
 *     struct call call = {.op = "matmul"};
 *     struct tensor *a = call_operand(&call, x), *b = call_operand(&call, y);
 *     return call_end(&call, call_begin(&call) ? matmul(a, b) : NULL);
 *
 * Between begin and end the operands are valid, errors carry the op's name, and a scope frees every
 * tensor but the result. */
#ifndef NEAP_TENSOR_CALL_H
#define NEAP_TENSOR_CALL_H

#include "tensor/context.h"

struct call {
    const char *op;
    neap_ctx *ctx; /* taken from the operands, unless set */
    const char *outer_op;
    int scope;
    bool applies_weights; /* set by the ops through which a weight can be tied */
    bool takes_narrow;    /* set by those that need no widened copy of such an operand */
    bool lacks_operand;
    bool reads_gradient;         /* an operand is_from_gradient, and so the results are */
    struct tensor *dense_copies; /* of sparse or encoded operands, linked through `older` */
};

struct tensor *call_operand(struct call *call, neap_tensor handle);

/* NULL for NEAP_NONE. */
struct tensor *call_optional(struct call *call, neap_tensor handle);

/* Those two read a stream as floats. For the few ops that keep streams, this does not. */
struct tensor *call_stream_operand(struct call *call, neap_tensor handle);

/* All those widen a tensor that has a format. These leave it as it is, and the second a stream too.
 */
struct tensor *call_weight_operand(struct call *call, neap_tensor handle);
struct tensor *call_view_operand(struct call *call, neap_tensor handle);

/* All those read a row-sparse tensor as a dense copy. This leaves every tensor as it is. */
struct tensor *call_sparse_operand(struct call *call, neap_tensor handle);

/* Floats in place of a stream, with the same gradient. Any other tensor is returned as it is. */
struct tensor *read_if_stream(struct tensor *x);

bool call_begin(struct call *call);

/* These are also right after a call_begin that failed. A result must be new, not an operand. */
neap_tensor call_end(struct call *call, struct tensor *result);
neap_tensor call_end_handle(struct call *call, neap_tensor result); /* for an op made of others */
neap_status call_end_many(struct call *call, struct tensor *const *results, int count,
                          neap_tensor *handles);
neap_status call_end_status(struct call *call);
void call_end_keeping(struct call *call, struct tensor *const *results, int count);

/* Checks on operands. `role` is how the message refers to one. */
bool require_float(const struct tensor *x);
bool require_indices(const struct tensor *x, const char *role);
bool require_dtype(const struct tensor *x, neap_dtype dtype, const char *role);
bool require_shape(const struct tensor *x, neap_shape shape, const char *role);

/* A NULL `y`, which is an absent option, passes. */
bool require_same_dtype(const struct tensor *x, const struct tensor *y);

/* That x is [.., width]. */
bool require_width(const struct tensor *x, int64_t width);

#endif
