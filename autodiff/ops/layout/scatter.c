/* Ops that put elements where indices say: scatter_add and one_hot. */
#include "autodiff/in_ops.h"
#include "autodiff/ops/layout/gather.h"
#include "neap/arrange.h"
#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

#include <inttypes.h>

enum { BASE, SOURCE };
enum { INDICES, SAVED_COUNT };

static void scatter_add_backward(struct node *node) {
    neap_tensor g = gradient_handle(node, 0);
    if (wants(node, SOURCE))
        give_handle(node, SOURCE,
                    neap_gather(g, *(const int *)node->data, handle_of(saved(node, INDICES))));
    give_handle(node, BASE, g);
}

static const struct node_type scatter_add_type = {.name = "scatter_add",
                                                  .saved_count = SAVED_COUNT,
                                                  .data_bytes = sizeof(int),
                                                  .backward = scatter_add_backward,
                                                  .in_ops = scatter_add_backward};

static struct tensor *scatter_add(const struct tensor *x, int axis, const struct tensor *indices,
                                  const struct tensor *source) {
    neap_ctx *ctx = x->ctx;
    if (!require_float(x) || !require_same_dtype(x, source) || !shape_axis(ctx, x->shape, &axis) ||
        !require_shape(source, indices->shape, "a source"))
        return NULL;
    struct tensor *out = check_picks(x, axis, indices) ? tensor_copy(x) : NULL;
    if (!out)
        return NULL;
    struct gather_args args = {.dtype = x->dtype,
                               .index_dtype = indices->dtype,
                               .outer = shape_span(x->shape, 0, axis),
                               .size = x->shape.dims[axis],
                               .picks = indices->shape.dims[axis],
                               .inner = shape_span(x->shape, axis + 1, x->shape.rank),
                               .indices = tensor_data(tensor_dense(indices)),
                               .table = tensor_data(out),
                               .picked = tensor_data(tensor_dense(source)),
                               .fault = fault_target(ctx)};
    if (args.picked)
        launch_scatter_add(ctx, &args);

    struct node *node = RECORD(&scatter_add_type, out, x, source);
    save_data(node, &axis);
    save(node, INDICES, wants(node, SOURCE) ? indices : NULL);
    return out;
}

neap_tensor neap_scatter_add(neap_tensor x, int axis, neap_tensor indices, neap_tensor source) {
    struct call call = {.op = "scatter_add"};
    const struct tensor *base = call_operand(&call, x), *places = call_operand(&call, indices);
    const struct tensor *terms = call_operand(&call, source);
    return call_end(&call, call_begin(&call) ? scatter_add(base, axis, places, terms) : NULL);
}

static neap_tensor one_hot(const struct tensor *indices, int64_t classes, neap_dtype dtype) {
    neap_shape column = indices->shape;
    if (classes < 1 || column.rank == NEAP_MAX_RANK) {
        fail_op(indices->ctx, NEAP_ERROR_SHAPE, "cannot add an axis of %" PRId64 " classes to %s",
                classes, SHAPE_TEXT(column));
        return NEAP_NONE;
    }
    column.dims[column.rank++] = 1;
    neap_shape shape = column;
    shape.dims[shape.rank - 1] = classes;
    neap_dtype floats = dtype == NEAP_F64 ? dtype : NEAP_F32;
    neap_tensor zeros = neap_broadcast(neap_scalar(indices->ctx, floats, 0), shape);
    neap_tensor ones = neap_broadcast(neap_scalar(indices->ctx, floats, 1), column);
    neap_tensor hot = neap_scatter_add(zeros, -1, neap_reshape(handle_of(indices), column), ones);
    return dtype == floats ? hot : neap_cast(hot, dtype);
}

neap_tensor neap_one_hot(neap_tensor indices, int64_t classes, neap_dtype dtype) {
    struct call call = {.op = "one_hot"};
    const struct tensor *tensor = call_operand(&call, indices);
    return call_end_handle(&call, call_begin(&call) ? one_hot(tensor, classes, dtype) : NEAP_NONE);
}
