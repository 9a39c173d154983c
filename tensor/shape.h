/* Arithmetic on shapes, with overflow checked, and their text for messages. */
#ifndef NEAP_TENSOR_SHAPE_H
#define NEAP_TENSOR_SHAPE_H

#include "neap/tensor.h"

/* Fails on a bad rank, a negative dimension or too many elements. */
bool shape_check(neap_ctx *ctx, neap_shape shape);

/* The product of the dimensions in [first, end), of a checked shape. */
int64_t shape_span(neap_shape shape, int first, int end);
int64_t shape_count(neap_shape shape);

bool shape_equal(neap_shape a, neap_shape b);

/* The first `rank` axes. */
neap_shape shape_leading(neap_shape shape, int rank);

/* The last dimension, or -1 for a scalar, which thus matches no width. */
int64_t shape_last(neap_shape shape);

/* Widens *shape to what it and `other` broadcast to, or fails. */
bool shape_broadcast(neap_ctx *ctx, neap_shape *shape, neap_shape other);

/* Whether `from` broadcasts to exactly `to`. */
bool shape_stretches_to(neap_shape from, neap_shape to);

/* Turns a negative axis into its position, or fails if the shape has no such axis. */
bool shape_axis(neap_ctx *ctx, neap_shape shape, int *axis);

struct shape_text {
    char text[NEAP_MAX_RANK * 22 + 4];
};

struct shape_text shape_text(neap_shape shape);

/* "[8, 128]", valid to the end of the statement. */
#define SHAPE_TEXT(shape) (shape_text(shape).text)

/* The index of a row-major element, in the form of a shape. */
static inline neap_shape shape_index(neap_shape shape, int64_t element) {
    neap_shape index = shape;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        index.dims[axis] = element % shape.dims[axis];
        element /= shape.dims[axis];
    }
    return index;
}

#endif
