/* Views. */
#include "tensor/view.h"

#include "tensor/compute.h"

#include <string.h>

/* Finds strides under which x's elements, in order, have the new shape. Going from the last axis,
 * each run of x's axes that is evenly spaced in memory must be covered by whole new axes. */
static bool restride(const struct tensor *x, neap_shape shape, int64_t *strides) {
    int old_axis = x->shape.rank - 1;
    int64_t left_in_run = 1, stride = 1;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        while (x->count > 0 && left_in_run % shape.dims[axis] != 0) {
            int64_t old_dim = x->shape.dims[old_axis], old_stride = x->strides[old_axis--];
            if (left_in_run == 1)
                stride = old_stride;
            else if (old_dim != 1 && old_stride != stride * left_in_run)
                return false;
            left_in_run *= old_dim;
        }
        strides[axis] = stride;
        stride *= shape.dims[axis];
        left_in_run /= x->count > 0 ? shape.dims[axis] : 1;
    }
    return true;
}

struct tensor *tensor_reshape(const struct tensor *x, neap_shape shape) {
    if (!x)
        return NULL;
    int64_t strides[NEAP_MAX_RANK] = {0};
    struct tensor *result = restride(x, shape, strides) ? tensor_view(x) : tensor_copy(x);
    if (!result)
        return NULL;
    restride(result, shape, strides);
    memcpy(result->strides, strides, sizeof strides);
    result->shape = shape_leading(shape, shape.rank);
    return result;
}

struct tensor *tensor_rows(const struct tensor *x) {
    if (!x)
        return NULL;
    int64_t rows = shape_span(x->shape, 0, x->shape.rank - 1);
    return tensor_reshape(x, NEAP_SHAPE(rows, shape_last(x->shape)));
}

struct tensor *tensor_permute(const struct tensor *x, const int *order) {
    struct tensor *view = tensor_view(x);
    for (int axis = 0; view && axis < x->shape.rank; axis++) {
        view->shape.dims[axis] = x->shape.dims[order[axis]];
        view->strides[axis] = x->strides[order[axis]];
    }
    return view;
}

struct tensor *tensor_transpose(const struct tensor *x, int axis, int other_axis) {
    int order[NEAP_MAX_RANK];
    for (int i = 0; i < NEAP_MAX_RANK; i++)
        order[i] = i;
    order[axis] = other_axis;
    order[other_axis] = axis;
    return tensor_permute(x, order);
}

int64_t broadcast_stride(const struct tensor *x, int rank, int axis) {
    int own = axis - (rank - x->shape.rank);
    return own >= 0 && x->shape.dims[own] != 1 ? x->strides[own] : 0;
}

struct tensor *tensor_broadcast(const struct tensor *x, neap_shape shape) {
    struct tensor *view = tensor_view(x);
    if (!view)
        return NULL;
    for (int axis = 0; axis < shape.rank; axis++)
        view->strides[axis] = broadcast_stride(x, shape.rank, axis);
    view->shape = shape_leading(shape, shape.rank);
    view->count = shape_count(shape);
    return view;
}

struct tensor *tensor_slice_step(const struct tensor *x, int axis, int64_t start, int64_t count,
                                 int64_t step) {
    struct tensor *view = tensor_view(x);
    if (!view)
        return NULL;
    view->offset += start * x->strides[axis];
    view->strides[axis] *= count > 1 ? step : 1;
    view->shape.dims[axis] = count;
    view->count = shape_count(view->shape);
    return view;
}

struct tensor *tensor_slice(const struct tensor *x, int axis, int64_t start, int64_t count) {
    return tensor_slice_step(x, axis, start, count, 1);
}

struct tensor *tensor_select(const struct tensor *x, int64_t index) {
    struct tensor *view = tensor_slice(x, 0, index, 1);
    if (!view)
        return NULL;
    view->shape.rank--;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        view->shape.dims[axis] = view->shape.dims[axis + 1];
        view->strides[axis] = view->strides[axis + 1];
    }
    view->shape.dims[view->shape.rank] = 0;
    return view;
}

struct tensor *tensor_rejoin(const struct tensor *x, const struct tensor *next, int axis) {
    if (!x || !next || x->buffer != next->buffer || x->count == 0 ||
        next->offset != x->offset + x->shape.dims[axis] * x->strides[axis])
        return NULL;
    for (int i = 0; i < x->shape.rank; i++)
        if (x->strides[i] != next->strides[i] ||
            (i != axis && x->shape.dims[i] != next->shape.dims[i]))
            return NULL;
    struct tensor *whole = tensor_view(x);
    if (whole) {
        whole->shape.dims[axis] += next->shape.dims[axis];
        whole->count += next->count;
    }
    return whole;
}

void tensor_memory_order(const struct tensor *x, int order[NEAP_MAX_RANK]) {
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int place = axis;
        for (; place > 0 && x->strides[order[place - 1]] < x->strides[axis]; place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
}

static bool is_permuted(const struct tensor *x) {
    if (tensor_is_dense(x))
        return false;
    int order[NEAP_MAX_RANK] = {0};
    tensor_memory_order(x, order);
    int64_t stride = 1;
    for (int place = x->shape.rank - 1; place >= 0; stride *= x->shape.dims[order[place--]])
        if (x->shape.dims[order[place]] != 1 && x->strides[order[place]] != stride)
            return false;
    return true;
}

struct tensor *tensor_in_memory_order(const struct tensor *x, int places[NEAP_MAX_RANK]) {
    int order[NEAP_MAX_RANK];
    for (int axis = 0; axis < NEAP_MAX_RANK; axis++)
        order[axis] = axis;
    if (x && is_permuted(x))
        tensor_memory_order(x, order);
    for (int place = 0; x && place < x->shape.rank; place++)
        places[order[place]] = place;
    return tensor_permute(x, order);
}

struct tensor *tensor_laid_like(struct tensor *out, const struct tensor *x,
                                const struct tensor *y) {
    if (!out || out->shape.rank < 2)
        return out;
    x = x && x->count == out->count ? x : y;
    y = y && y->count == out->count ? y : x;
    size_t bytes = (size_t)out->shape.rank * sizeof *out->strides;
    if (x && is_permuted(x) && shape_equal(x->shape, out->shape) &&
        shape_equal(y->shape, out->shape) && memcmp(x->strides, y->strides, bytes) == 0)
        memcpy(out->strides, x->strides, bytes);
    return out;
}

struct tensor *tensor_dense(const struct tensor *x) {
    return x && tensor_is_dense(x) && !is_encoded(x) ? tensor_view(x) : tensor_copy(x);
}
