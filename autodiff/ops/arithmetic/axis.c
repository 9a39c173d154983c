/* Ops along one axis whose derivative is the same op, run the other way: cumsum and flip. */
#include "autodiff/backward.h"
#include "neap/arrange.h"
#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

struct along {
    struct tensor *(*run)(const struct tensor *x, int axis, bool backwards);
    int axis;
};

static struct tensor *sum_along(const struct tensor *x, int axis, bool backwards) {
    struct tensor *out = tensor_like(x);
    if (!out || out->count == 0)
        return out;
    struct axis_args args = {.dtype = x->dtype,
                             .backwards = backwards,
                             .outer = shape_span(x->shape, 0, axis),
                             .length = x->shape.dims[axis],
                             .inner = shape_span(x->shape, axis + 1, x->shape.rank),
                             .x = tensor_data(tensor_dense(x)),
                             .out = tensor_data(out)};
    launch_cumsum(x->ctx, &args);
    return out;
}

/* The order of the sums is that of the axis, so a permuted x is read as it lies. */
static struct tensor *cumsum(const struct tensor *x, int axis, bool backwards) {
    int places[NEAP_MAX_RANK] = {0};
    const struct tensor *laid = tensor_in_memory_order(x, places);
    return tensor_permute(sum_along(laid, places[axis], backwards), places);
}

/* Only a copy can read a negative stride, so the view goes no further. */
static struct tensor *flip(const struct tensor *x, int axis, bool backwards) {
    struct tensor *mirror = tensor_view(x);
    if (mirror && x->count > 0) {
        mirror->offset += (x->shape.dims[axis] - 1) * x->strides[axis];
        mirror->strides[axis] = -x->strides[axis];
    }
    return tensor_copy_into(tensor_laid_like(tensor_like(x), x, NULL), mirror);
}

static struct tensor *run(struct along along, const struct tensor *x, bool backwards) {
    return along.run(x, along.axis, backwards);
}

static void along_backward(struct node *node) {
    give(node, 0, run(*(const struct along *)node->data, output_gradient(node, 0), true));
}

static struct tensor *along_tangent(const struct node *node, const struct tensor *x) {
    return run(*(const struct along *)node->data, x, false);
}

static const struct node_type cumsum_type = {.name = "cumsum",
                                             .data_bytes = sizeof(struct along),
                                             .backward = along_backward,
                                             .tangent = along_tangent};
static const struct node_type flip_type = {.name = "flip",
                                           .data_bytes = sizeof(struct along),
                                           .backward = along_backward,
                                           .tangent = along_tangent};

static neap_tensor apply(const struct node_type *type, struct along along, neap_tensor handle) {
    struct call call = {.op = type->name};
    const struct tensor *x = call_operand(&call, handle);
    if (!call_begin(&call) || !shape_axis(call.ctx, x->shape, &along.axis))
        return call_end(&call, NULL);
    bool widens = type == &cumsum_type && !is_float(x->dtype);
    struct tensor *out = run(along, widens ? tensor_cast(x, NEAP_I64) : x, false);
    save_data(RECORD(type, out, x), &along);
    return call_end(&call, out);
}

neap_tensor neap_cumsum(neap_tensor x, int axis) {
    return apply(&cumsum_type, (struct along){cumsum, axis}, x);
}

neap_tensor neap_flip(neap_tensor x, int axis) {
    return apply(&flip_type, (struct along){flip, axis}, x);
}
