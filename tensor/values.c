/* Users' values into and out of tensors. */
#include "tensor/values.h"

#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/sparse.h"
#include "tensor/stream.h"
#include "tensor/view.h"

#include <inttypes.h>

static bool require_array(const struct tensor *x, const void *elements) {
    return elements || x->count == 0 || fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "got a NULL array");
}

struct tensor *tensor_from_host(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                                const void *elements) {
    struct tensor *x = tensor_new(ctx, dtype, shape);
    if (!x || !require_array(x, elements))
        return NULL;
    tensor_upload(x, elements);
    return x;
}

neap_tensor neap_from_array(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                            const void *elements) {
    struct call call = {.op = "from_array", .ctx = ctx};
    return call_end(&call,
                    call_begin(&call) ? tensor_from_host(ctx, dtype, shape, elements) : NULL);
}

static neap_tensor filled(const char *op, neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                          double value) {
    struct call call = {.op = op, .ctx = ctx};
    return call_end(&call, call_begin(&call) ? tensor_full(ctx, dtype, shape, value) : NULL);
}

neap_tensor neap_full(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, double value) {
    return filled("full", ctx, dtype, shape, value);
}

neap_tensor neap_zeros(neap_ctx *ctx, neap_dtype dtype, neap_shape shape) {
    return filled("zeros", ctx, dtype, shape, 0);
}

neap_tensor neap_ones(neap_ctx *ctx, neap_dtype dtype, neap_shape shape) {
    return filled("ones", ctx, dtype, shape, 1);
}

neap_tensor neap_scalar(neap_ctx *ctx, neap_dtype dtype, double value) {
    return filled("scalar", ctx, dtype, NEAP_SCALAR, value);
}

neap_tensor neap_scalar_like(neap_tensor like, double value) {
    return neap_scalar(like.ctx, neap_dtype_of(like), value);
}

bool tensor_to_host(const struct tensor *x, neap_dtype dtype, void *elements) {
    if (x && !may_cross(x->ctx, CROSSING_READ))
        return false;
    struct tensor *dense = x && x->dtype == dtype ? tensor_dense(x) : tensor_cast(x, dtype);
    if (!dense)
        return false;
    tensor_download(elements, dense);
    tensor_release(dense);
    return context_synchronize(x->ctx);
}

static void read_elements(const struct tensor *x, neap_dtype dtype, void *elements, int64_t count) {
    if (count != x->count)
        fail_op(x->ctx, NEAP_ERROR_SHAPE, "has room for %" PRId64 " element%s, but %s has %" PRId64,
                count, count == 1 ? "" : "s", SHAPE_TEXT(x->shape), x->count);
    else if (require_array(x, elements))
        tensor_to_host(x, dtype, elements);
}

neap_status neap_to_array(neap_tensor x, neap_dtype dtype, void *elements, int64_t count) {
    struct call call = {.op = "to_array"};
    const struct tensor *tensor = call_operand(&call, x);
    if (call_begin(&call))
        read_elements(tensor, dtype, elements, count);
    return call_end_status(&call);
}

neap_status neap_item(neap_tensor x, double *value) {
    struct call call = {.op = "item"};
    const struct tensor *tensor = call_operand(&call, x);
    if (call_begin(&call))
        read_elements(tensor, NEAP_F64, value, 1);
    neap_status status = call_end_status(&call);
    if (status != NEAP_OK && value)
        *value = NAN;
    return status;
}

static bool repeats_elements(const struct tensor *x) {
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->count > 0 && x->shape.dims[axis] > 1 && x->strides[axis] == 0)
            return true;
    return false;
}

bool require_writable(const struct tensor *x) {
    if (is_stream(x))
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "cannot write to a stream");
    if (is_sparse(x))
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT,
                       "cannot write to a row-sparse tensor: write to its neap_sparse_values");
    if (is_encoded(x))
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT,
                       "cannot write to a tensor in %s: widen it first, with neap_set_format",
                       neap_format_name(x->buffer->format));
    if (repeats_elements(x))
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "cannot write to a broadcast view");
    return !x->buffer->is_read_only ||
           fail_op(x->ctx, NEAP_ERROR_ARGUMENT,
                   "cannot write to memory that is borrowed read-only: give neap_from_dlpack "
                   ".writable or .copy");
}

bool tensor_assign(struct tensor *x, const struct tensor *value) {
    if (!shape_stretches_to(value->shape, x->shape))
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "cannot write %s to %s", SHAPE_TEXT(value->shape),
                       SHAPE_TEXT(x->shape));
    if (!is_narrow(x) && !require_writable(x))
        return false;
    const struct tensor *source = value->buffer == x->buffer ? tensor_copy(value) : value;
    if (!source)
        return false;
    buffer_overwrite(x->ctx, x->buffer);
    tensor_copy_into(x, source);
    return is_healthy(x->ctx);
}

neap_status neap_assign(neap_tensor x, neap_tensor value) {
    struct call call = {.op = "assign"};
    struct tensor *to = call_sparse_operand(&call, x);
    const struct tensor *from = call_operand(&call, value);
    if (call_begin(&call))
        tensor_assign(to, from);
    return call_end_status(&call);
}
