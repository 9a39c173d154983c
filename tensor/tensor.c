/* Makes tensors and views of them, and answers questions about them. */
#include "tensor/tensor.h"

#include "tensor/context.h"
#include "tensor/digest.h"

/* A dense tensor that has no buffer yet. */
static struct tensor *outline(neap_ctx *ctx, neap_dtype dtype, neap_shape shape) {
    if (neap_dtype_size(dtype) == 0)
        fail_op(ctx, NEAP_ERROR_DTYPE, "got %d, which is not a dtype", (int)dtype);
    if (!is_healthy(ctx) || !shape_check(ctx, shape))
        return NULL;
    struct tensor *tensor = handle_take(ctx);
    if (!tensor)
        return NULL;
    tensor->dtype = dtype;
    tensor->shape.rank = shape.rank;
    tensor->count = 1;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        tensor->shape.dims[axis] = shape.dims[axis];
        tensor->strides[axis] = tensor->count;
        tensor->count *= shape.dims[axis];
    }
    return tensor;
}

static size_t dense_bytes(const struct tensor *x) {
    return x && is_healthy(x->ctx) ? (size_t)x->count * element_bytes(storage_dtype(x)) : 0;
}

static struct tensor *with_buffer(struct tensor *tensor, struct buffer *buffer) {
    tensor->buffer = buffer;
    if (buffer)
        return tensor;
    tensor_release(tensor);
    return NULL;
}

struct tensor *tensor_new_of_kind(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                                  neap_memory_kind kind) {
    struct tensor *tensor = outline(ctx, dtype, shape);
    return tensor ? with_buffer(tensor, buffer_new(ctx, dense_bytes(tensor), kind)) : NULL;
}

struct tensor *tensor_new_at(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, size_t offset) {
    struct tensor *tensor = outline(ctx, dtype, shape);
    return tensor ? with_buffer(tensor, buffer_new_at(ctx, dense_bytes(tensor), offset)) : NULL;
}

struct tensor *tensor_new(neap_ctx *ctx, neap_dtype dtype, neap_shape shape) {
    return tensor_new_of_kind(ctx, dtype, shape, NEAP_MEMORY_ACTIVATIONS);
}

struct tensor *tensor_new_in_format(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                                    struct stream_format format) {
    struct tensor *tensor = outline(ctx, dtype, shape);
    if (!tensor)
        return NULL;
    tensor->format = format;
    return with_buffer(tensor, buffer_new(ctx, dense_bytes(tensor), NEAP_MEMORY_ACTIVATIONS));
}

struct tensor *tensor_new_encoded(neap_ctx *ctx, neap_shape shape, neap_format format,
                                  neap_memory_kind kind) {
    struct tensor *tensor = outline(ctx, NEAP_F32, shape);
    struct buffer *buffer =
        tensor ? buffer_new(ctx, (size_t)format_bytes(format, tensor->count), kind) : NULL;
    if (buffer)
        buffer->format = format;
    return tensor ? with_buffer(tensor, buffer) : NULL;
}

struct tensor *tensor_new_lasting(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                                  struct lasting how) {
    struct tensor *tensor = outline(ctx, dtype, shape);
    if (!tensor) {
        source_release(how.source);
        return NULL;
    }
    size_t bytes =
        how.format ? (size_t)format_bytes(how.format, tensor->count) : dense_bytes(tensor);
    struct buffer *buffer = buffer_new_lasting(ctx, bytes, how.kind, how.source);
    if (buffer)
        buffer->format = how.format;
    return with_buffer(tensor, buffer);
}

struct tensor *tensor_like(const struct tensor *x) {
    return x ? tensor_new(x->ctx, x->dtype, x->shape) : NULL;
}

struct tensor *tensor_fill(struct tensor *x, double value) {
    if (!x || x->count == 0)
        return x;
    digest_number(x->ctx, value);
    launch_fill(x->ctx, &(struct fill_args){storage_dtype(x), x->count, value, tensor_data(x)});
    return x;
}

struct tensor *tensor_full(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, double value) {
    return tensor_fill(tensor_new(ctx, dtype, shape), value);
}

struct tensor *tensor_view(const struct tensor *x) {
    struct tensor *view = x ? handle_take(x->ctx) : NULL;
    if (!view)
        return NULL;
    NOTIFY(x->ctx, used, handle_of(x));
    view->buffer = x->buffer;
    view->buffer->references++;
    view->dtype = x->dtype;
    view->shape = x->shape;
    memcpy(view->strides, x->strides, sizeof view->strides);
    view->offset = x->offset;
    view->count = x->count;
    view->format = x->format;
    view->row_indices = x->row_indices;
    if (view->row_indices)
        view->row_indices->references++;
    return view;
}

struct tensor *tensor_share_origin(struct tensor *x, const struct tensor *source) {
    if (x && source->origin) {
        x->origin = source->origin;
        x->origin->references++;
        x->port = source->port;
    }
    return x;
}

struct tensor *tensor_alias(const struct tensor *x) {
    return tensor_share_origin(tensor_view(x), x);
}

struct tensor *tensor_hold(const struct tensor *x) {
    return tensor_adopt(tensor_view(x));
}

void origin_release(struct origin *origin) {
    if (origin && --origin->references == 0)
        origin->destroy(origin);
}

void *tensor_data(const struct tensor *x) {
    if (!x || x->count == 0)
        return NULL;
    NOTIFY(x->ctx, used, handle_of(x));
    char *data = x->buffer->home ? buffer_data(x->ctx, x->buffer) : x->buffer->data;
    if (!data)
        return NULL;
    if (is_encoded(x))
        return data + format_bytes(x->buffer->format, x->offset);
    return data + (size_t)x->offset * element_bytes(storage_dtype(x));
}

bool tensor_is_dense(const struct tensor *x) {
    int64_t stride = 1;
    for (int axis = x->shape.rank - 1; axis >= 0 && x->count > 0; axis--) {
        if (x->shape.dims[axis] != 1 && x->strides[axis] != stride)
            return false;
        stride *= x->shape.dims[axis];
    }
    return true;
}

bool tensor_is_unshared(const struct tensor *x) {
    return x->buffer->references == 1 && !x->buffer->keeper && is_encoded(x) == is_narrow(x) &&
           tensor_is_dense(x);
}

bool tensor_is_exclusive(const struct tensor *x) {
    return tensor_is_unshared(x) && !is_narrow(x);
}

void tensor_upload(struct tensor *to, const void *host) {
    if (dense_bytes(to) == 0)
        return;
    digest_bytes(to->ctx, host, dense_bytes(to));
    launch_transfer(to->ctx, (struct transfer){tensor_data(to), host, dense_bytes(to), true});
}

void tensor_download(void *host, const struct tensor *from) {
    if (dense_bytes(from) == 0)
        return;
    if (tensor_context_of(from->ctx)->digest) /* a pass that overflows gives other values */
        tensor_context_of(from->ctx)->digest->may_differ = true;
    launch_transfer(from->ctx,
                    (struct transfer){host, tensor_data(from), dense_bytes(from), false});
}

neap_dtype neap_dtype_of(neap_tensor x) {
    const struct tensor *tensor = resolve(x, "dtype_of");
    return tensor ? tensor->dtype : NEAP_F32;
}

neap_shape neap_shape_of(neap_tensor x) {
    const struct tensor *tensor = resolve(x, "shape_of");
    return tensor ? tensor->shape : NEAP_SCALAR;
}

int neap_rank(neap_tensor x) {
    const struct tensor *tensor = resolve(x, "rank");
    return tensor ? tensor->shape.rank : 0;
}

int64_t neap_dim(neap_tensor x, int axis) {
    const struct tensor *tensor = resolve(x, "dim");
    return tensor && shape_axis(x.ctx, tensor->shape, &axis) ? tensor->shape.dims[axis] : 0;
}

int64_t neap_count(neap_tensor x) {
    const struct tensor *tensor = resolve(x, "count");
    return tensor ? tensor->count : 0;
}
