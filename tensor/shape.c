/* Shapes. */
#include "tensor/shape.h"

#include "runtime/error.h"

#include <inttypes.h>
#include <string.h>

/* Leaves room to multiply by the widest element and to add guards and alignment. */
#define MOST_ELEMENTS ((int64_t)1 << 56)

bool shape_check(neap_ctx *ctx, neap_shape shape) {
    if (shape.rank < 0 || shape.rank > NEAP_MAX_RANK)
        return fail_op(ctx, NEAP_ERROR_SHAPE, "needs a rank of %d, but ranks go from 0 to %d",
                       shape.rank, NEAP_MAX_RANK);
    int64_t count = 1; /* without the zeros, so that no span of an empty shape overflows either */
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t dim = shape.dims[axis];
        if (dim < 0)
            return fail_op(ctx, NEAP_ERROR_SHAPE, "got a negative dimension in %s",
                           SHAPE_TEXT(shape));
        if (dim > 0 && (__builtin_mul_overflow(count, dim, &count) || count > MOST_ELEMENTS))
            return fail_op(ctx, NEAP_ERROR_OVERFLOW,
                           "needs the shape %s, whose size overflows the limit of 2^56 elements",
                           SHAPE_TEXT(shape));
    }
    return true;
}

int64_t shape_span(neap_shape shape, int first, int end) {
    int64_t count = 1;
    for (int axis = first; axis < end; axis++)
        count *= shape.dims[axis];
    return count;
}

int64_t shape_count(neap_shape shape) {
    return shape_span(shape, 0, shape.rank);
}

bool shape_equal(neap_shape a, neap_shape b) {
    for (int axis = 0; axis < a.rank && a.rank == b.rank; axis++)
        if (a.dims[axis] != b.dims[axis])
            return false;
    return a.rank == b.rank;
}

neap_shape shape_leading(neap_shape shape, int rank) {
    neap_shape leading = {.rank = rank};
    memcpy(leading.dims, shape.dims, (size_t)rank * sizeof *shape.dims);
    return leading;
}

int64_t shape_last(neap_shape shape) {
    return shape.rank > 0 ? shape.dims[shape.rank - 1] : -1;
}

/* Counting from 1 at the last axis. Axes that are not there broadcast. */
static int64_t dim_from_end(neap_shape shape, int position) {
    return position <= shape.rank ? shape.dims[shape.rank - position] : 1;
}

bool shape_broadcast(neap_ctx *ctx, neap_shape *shape, neap_shape other) {
    if (shape_equal(*shape, other))
        return true;
    neap_shape result = {.rank = shape->rank > other.rank ? shape->rank : other.rank};
    for (int position = 1; position <= result.rank; position++) {
        int64_t a = dim_from_end(*shape, position), b = dim_from_end(other, position);
        if (a != b && a != 1 && b != 1)
            return fail_op(ctx, NEAP_ERROR_SHAPE, "cannot broadcast %s with %s", SHAPE_TEXT(*shape),
                           SHAPE_TEXT(other));
        result.dims[result.rank - position] = a == 1 ? b : a;
    }
    *shape = result;
    return shape_check(ctx, result);
}

bool shape_stretches_to(neap_shape from, neap_shape to) {
    for (int position = 1; position <= from.rank; position++) {
        int64_t dim = dim_from_end(from, position);
        if (dim != 1 && dim != dim_from_end(to, position))
            return false;
    }
    return from.rank <= to.rank;
}

bool shape_axis(neap_ctx *ctx, neap_shape shape, int *axis) {
    if (*axis < -shape.rank || *axis >= shape.rank)
        return fail_op(ctx, NEAP_ERROR_SHAPE, "got axis %d, which is out of range for %s", *axis,
                       SHAPE_TEXT(shape));
    if (*axis < 0)
        *axis += shape.rank;
    return true;
}

struct shape_text shape_text(neap_shape shape) {
    struct shape_text result = {"["};
    size_t used = 1;
    for (int axis = 0; axis < shape.rank && axis < NEAP_MAX_RANK; axis++)
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64,
                                 axis ? ", " : "", shape.dims[axis]);
    result.text[used] = ']';
    return result;
}
