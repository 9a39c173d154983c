/* What every public op does before and after its own work. */
#include "tensor/call.h"

#include "backends/kernels/math/element.h"
#include "tensor/compute.h"
#include "tensor/digest.h"
#include "tensor/sparse.h"
#include "tensor/storage/formats.h"
#include "tensor/storage/narrow.h"
#include "tensor/stream.h"

#include <inttypes.h>

static void note_applier(struct buffer *buffer, const char *path) {
    buffer->has_other_appliers |= buffer->applier && buffer->applier != path;
    if (!buffer->applier)
        buffer->applier = path;
}

static struct tensor *find_operand(struct call *call, neap_tensor handle) {
    if (!handle.ctx)
        return NULL;
    if (!call->ctx)
        call->ctx = handle.ctx;
    if (handle.ctx != call->ctx) {
        fail(call->ctx, NEAP_ERROR_HANDLE, "%s got a tensor from another context", call->op);
        return NULL;
    }
    struct tensor *x = resolve(handle, call->op);
    note_read(x);
    digest_operand(x);
    if (x && call->applies_weights)
        note_applier(x->buffer, call->ctx->frame->path);
    call->reads_gradient |= x && x->is_from_gradient;
    return x;
}

/* The copy ends with the call, also if it is made before the call has a scope. */
static struct tensor *keep_copy(struct call *call, struct tensor *copy) {
    if (copy && !call->scope) {
        tensor_adopt(copy)->older = call->dense_copies;
        call->dense_copies = copy;
    }
    return copy;
}

static struct tensor *read_if_sparse(struct call *call, struct tensor *x) {
    return is_sparse(x) ? keep_copy(call, sparse_to_dense(x)) : x;
}

static struct tensor *read_unless_taken(struct call *call, struct tensor *x) {
    return is_narrow(x) && !call->takes_narrow ? keep_copy(call, (struct tensor *)read_if_narrow(x))
                                               : x;
}

static struct tensor *read_if_encoded(struct call *call, struct tensor *x) {
    return is_encoded(x) && !is_narrow(x) ? keep_copy(call, tensor_widen(x))
                                          : read_unless_taken(call, x);
}

struct tensor *read_if_stream(struct tensor *x) {
    return is_stream(x) ? tensor_share_origin(stream_values(x), x) : x;
}

struct tensor *call_optional(struct call *call, neap_tensor handle) {
    return read_if_stream(read_if_encoded(call, read_if_sparse(call, find_operand(call, handle))));
}

struct tensor *call_sparse_operand(struct call *call, neap_tensor handle) {
    call->lacks_operand |= !handle.ctx;
    return find_operand(call, handle);
}

struct tensor *call_view_operand(struct call *call, neap_tensor handle) {
    return read_if_sparse(call, call_sparse_operand(call, handle));
}

struct tensor *call_weight_operand(struct call *call, neap_tensor handle) {
    return read_if_stream(read_unless_taken(call, call_view_operand(call, handle)));
}

struct tensor *call_stream_operand(struct call *call, neap_tensor handle) {
    return read_if_encoded(call, call_view_operand(call, handle));
}

struct tensor *call_operand(struct call *call, neap_tensor handle) {
    return read_if_stream(call_stream_operand(call, handle));
}

bool call_begin(struct call *call) {
    neap_ctx *ctx = call->ctx;
    if (call->lacks_operand)
        return fail(ctx, NEAP_ERROR_HANDLE, "%s got NEAP_NONE where it needs a tensor", call->op);
    if (!is_healthy(ctx))
        return false;
    call->scope = scope_open(ctx, is_recording(ctx));
    if (!call->scope)
        return false;
    call->outer_op = ctx->frame->op;
    if (!call->outer_op) { /* an op made of others answers for them */
        ctx->frame->op = call->op;
        pager_begin_op(&ctx->pager);
    }
    return true;
}

void call_end_keeping(struct call *call, struct tensor *const *results, int count) {
    if (call->scope) {
        scope_return(call->ctx, call->scope, results, count);
        call->ctx->frame->op = call->outer_op;
    }
    while (call->dense_copies) {
        struct tensor *copy = call->dense_copies;
        call->dense_copies = copy->older;
        tensor_release(copy);
    }
}

neap_status call_end_many(struct call *call, struct tensor *const *results, int count,
                          neap_tensor *handles) {
    neap_ctx *ctx = call->ctx;
    /* An op made of others may drop NaNs on the way, so only its own results count. */
    for (int i = 0; call->scope && !call->outer_op && is_healthy(ctx) && i < count; i++) {
        ctx->frame->op = call->op;
        tensor_check_nan(results[i], false);
    }
    bool succeeded = call->scope && is_healthy(ctx);
    for (int i = 0; i < count; i++) {
        handles[i] = succeeded ? handle_of(results[i]) : failed_handle(ctx);
        if (succeeded && call->reads_gradient && results[i])
            results[i]->is_from_gradient = is_float(results[i]->dtype);
    }
    call_end_keeping(call, results, succeeded ? count : 0);
    return ctx ? ctx->status : NEAP_ERROR_HANDLE;
}

neap_tensor call_end(struct call *call, struct tensor *result) {
    neap_tensor handle;
    call_end_many(call, &result, 1, &handle);
    return handle;
}

neap_tensor call_end_handle(struct call *call, neap_tensor result) {
    return call_end(call, resolve(result, call->op));
}

neap_status call_end_status(struct call *call) {
    return call_end_many(call, NULL, 0, NULL);
}

bool require_float(const struct tensor *x) {
    return is_float(x->dtype) ||
           fail_op(x->ctx, NEAP_ERROR_DTYPE, "wants f32 or f64, got %s", neap_dtype_name(x->dtype));
}

bool require_indices(const struct tensor *x, const char *role) {
    return (!is_float(x->dtype) && x->dtype != NEAP_BOOL) ||
           fail_op(x->ctx, NEAP_ERROR_DTYPE, "wants %s of int32, int64 or uint8, got %s", role,
                   neap_dtype_name(x->dtype));
}

bool require_dtype(const struct tensor *x, neap_dtype dtype, const char *role) {
    return x->dtype == dtype || fail_op(x->ctx, NEAP_ERROR_DTYPE, "wants %s of %s, got %s", role,
                                        neap_dtype_name(dtype), neap_dtype_name(x->dtype));
}

bool require_shape(const struct tensor *x, neap_shape shape, const char *role) {
    return shape_equal(x->shape, shape) ||
           fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants %s of shape %s, got %s", role,
                   SHAPE_TEXT(shape), SHAPE_TEXT(x->shape));
}

bool require_same_dtype(const struct tensor *x, const struct tensor *y) {
    return !y || x->dtype == y->dtype ||
           fail_op(x->ctx, NEAP_ERROR_DTYPE, "got %s and %s: convert one with neap_cast",
                   neap_dtype_name(x->dtype), neap_dtype_name(y->dtype));
}

bool require_width(const struct tensor *x, int64_t width) {
    return shape_last(x->shape) == width ||
           fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants [.., %" PRId64 "], got %s", width,
                   SHAPE_TEXT(x->shape));
}
