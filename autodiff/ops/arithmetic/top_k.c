/* top_k: a kernel finds the positions, and a gather brings the values and their gradient. */
#include "neap/arrange.h"
#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

#include <inttypes.h>

DEFINE_OPTIONS(top_k, NEAP_TOP_K_OPTIONS)

static struct tensor *top_positions(const struct tensor *x, int64_t k, int axis, bool smallest) {
    if (k < 0 || k > x->shape.dims[axis]) {
        fail_op(x->ctx, NEAP_ERROR_SHAPE, "cannot take %" PRId64 " elements from axis %d of %s", k,
                axis, SHAPE_TEXT(x->shape));
        return NULL;
    }
    if (k == 1 && !smallest)
        return tensor_reduce_as_laid(REDUCE_ARGMAX, x, 1U << axis);
    int last = x->shape.rank - 1;
    const struct tensor *rows = tensor_dense(tensor_transpose(x, axis, last));
    if (!rows)
        return NULL;
    neap_shape shape = rows->shape;
    shape.dims[last] = k;
    struct tensor *positions = tensor_new(x->ctx, NEAP_I64, shape);
    struct top_k_args args = {.dtype = x->dtype,
                              .smallest = smallest,
                              .rows = shape_span(shape, 0, last),
                              .width = x->shape.dims[axis],
                              .k = k,
                              .x = tensor_data(rows),
                              .positions = tensor_data(positions)};
    if (args.positions)
        launch_top_k(x->ctx, &args);
    return tensor_transpose(positions, axis, last);
}

neap_tensor neap_top_k_with(neap_tensor x, int64_t k, const neap_top_k_options *given) {
    struct call call = {.op = "top_k"};
    const struct tensor *tensor = call_operand(&call, x);
    neap_top_k_options options;
    read_top_k_options(call.ctx, given, &options);
    struct tensor *results[2] = {0};
    if (call_begin(&call) && shape_axis(call.ctx, tensor->shape, &options.axis)) {
        results[1] = top_positions(tensor, k, options.axis, options.smallest);
        results[0] =
            resolve(neap_gather(handle_of(tensor), options.axis, handle_of(results[1])), call.op);
    }
    neap_tensor handles[2];
    call_end_many(&call, results, options.indices ? 2 : 1, handles);
    if (options.indices)
        *options.indices = handles[1];
    return handles[0];
}
