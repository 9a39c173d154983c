/* Makes tensors of other libraries' arrays: over their memory if kernels can take it as it lies,
 * and otherwise as a copy. */
#include "io/dlpack/dlpack.h"

#include "tensor/call.h"
#include "tensor/compute.h"

#include <inttypes.h>
#include <stdlib.h>

/* What a producer has handed over. One of the two is set. */
struct delivery {
    struct DLManagedTensorVersioned *versioned;
    struct DLManagedTensor *unversioned;
};

struct borrowing {
    struct keeper keeper;
    struct delivery delivery;
};

static void delete_delivery(struct delivery delivery) {
    if (delivery.versioned && delivery.versioned->deleter)
        delivery.versioned->deleter(delivery.versioned);
    if (delivery.unversioned && delivery.unversioned->deleter)
        delivery.unversioned->deleter(delivery.unversioned);
}

static void end_borrowing(struct keeper *keeper) {
    struct borrowing *borrowing = CONTAINER_OF(keeper, struct borrowing, keeper);
    delete_delivery(borrowing->delivery);
    free(borrowing);
}

/* An array that has been checked. The stride of an axis of size 1 is that of a dense array. */
struct foreign {
    char *first;
    neap_dtype dtype;
    neap_shape shape;
    int64_t strides[NEAP_MAX_RANK], count;
    bool is_dense, is_on_our_device, is_on_host, is_read_only;
};

static bool read_device(neap_ctx *ctx, struct dlpack_device device, struct foreign *x) {
    struct dlpack_device ours = dlpack_device_of(ctx);
    x->is_on_host = device.kind == DLPACK_HOST || device.kind == DLPACK_PINNED_HOST;
    x->is_on_our_device = x->is_on_host ? ours.kind == DLPACK_HOST
                                        : ours.kind == device.kind && ours.number == device.number;
    if (x->is_on_host || x->is_on_our_device)
        return true;
    if (device.kind == DLPACK_CUDA)
        return fail_op(ctx, NEAP_ERROR_DEVICE, "got memory on cuda:%d, but the context is on %s",
                       device.number, ctx->device->name);
    return fail_op(ctx, NEAP_ERROR_DEVICE,
                   "wants memory on the host or a CUDA GPU, got DLPack's device type %d",
                   device.kind);
}

static bool read_shape(neap_ctx *ctx, const struct dlpack_array *array, struct foreign *x) {
    if (array->rank > 0 && !array->dims)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "got an array whose shape is NULL");
    x->shape.rank = array->rank;
    for (int axis = 0; axis < array->rank && axis < NEAP_MAX_RANK; axis++)
        x->shape.dims[axis] = array->dims[axis];
    if (!shape_check(ctx, x->shape))
        return false;
    x->count = shape_count(x->shape);
    return true;
}

static bool read_strides(neap_ctx *ctx, const int64_t *strides, struct foreign *x) {
    /* So that offsets in bytes, and their sum over all axes, fit in 64 bits. */
    const int64_t most_reach = INT64_MAX / (int64_t)sizeof(double) / NEAP_MAX_RANK;
    int64_t dense_stride = 1;
    x->is_dense = true;
    for (int axis = x->shape.rank - 1; axis >= 0; axis--) {
        int64_t dim = x->shape.dims[axis],
                stride = strides && dim > 1 ? strides[axis] : dense_stride;
        if (stride > most_reach / dim || stride < -most_reach / dim)
            return fail_op(ctx, NEAP_ERROR_OVERFLOW,
                           "got a stride of %" PRId64 " for axis %d of %s, which no memory spans",
                           stride, axis, SHAPE_TEXT(x->shape));
        x->strides[axis] = stride;
        x->is_dense &= stride == dense_stride;
        dense_stride *= dim;
    }
    return true;
}

static bool read_delivery(neap_ctx *ctx, struct delivery delivery, struct foreign *x) {
    const struct DLManagedTensorVersioned *versioned = delivery.versioned;
    if (!versioned && !delivery.unversioned)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "got NULL");
    if (versioned && versioned->major != DLPACK_MAJOR)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "reads DLPack %d, got %" PRIu32 ".%" PRIu32,
                       DLPACK_MAJOR, versioned->major, versioned->minor);
    const struct dlpack_array *array = versioned ? &versioned->array : &delivery.unversioned->array;
    x->is_read_only = versioned && (versioned->flags & DLPACK_READ_ONLY);
    if (!read_device(ctx, array->device, x) || !dlpack_read_type(ctx, array->type, &x->dtype) ||
        !read_shape(ctx, array, x))
        return false;
    if (x->count == 0)
        return true;
    if (!array->data)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "got an array %s whose data is NULL",
                       SHAPE_TEXT(x->shape));
    x->first = (char *)array->data + array->byte_offset;
    return read_strides(ctx, array->strides, x);
}

static bool is_aligned(const struct foreign *x) {
    return (uintptr_t)x->first % neap_dtype_size(x->dtype) == 0;
}

/* Whether slicing, permuting and broadcasting a dense tensor could give these strides, which is all
 * that kernels expect. Each axis must then step over the whole of those with smaller strides. */
static bool has_strides_of_a_view(const struct foreign *x) {
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t stride = x->strides[axis], inner_reach = 0;
        if (stride == 0 || x->shape.dims[axis] == 1)
            continue;
        for (int other = 0; other < x->shape.rank; other++)
            if (other != axis && x->strides[other] <= stride)
                inner_reach += (x->shape.dims[other] - 1) * x->strides[other];
        if (stride < 0 || stride <= inner_reach)
            return false;
    }
    return true;
}

/* NULL if there is none. */
static const char *reason_to_copy(const struct foreign *x) {
    if (!x->is_on_our_device)
        return "it is on another device";
    if (!is_aligned(x))
        return "it is not aligned to its elements";
    return has_strides_of_a_view(x) ? NULL : "its strides are negative, or make elements overlap";
}

static struct tensor *borrow(neap_ctx *ctx, const struct foreign *x, struct keeper *keeper,
                             bool is_writable) {
    struct buffer *buffer = buffer_borrow(ctx, x->first, keeper, !is_writable);
    struct tensor *tensor = buffer ? handle_take(ctx) : NULL;
    if (!tensor) {
        buffer_release(ctx, buffer);
        return NULL;
    }
    tensor->buffer = buffer;
    tensor->dtype = x->dtype;
    tensor->shape = x->shape;
    tensor->count = x->count;
    memcpy(tensor->strides, x->strides, sizeof x->strides);
    return tensor;
}

static void gather(char *dense, const struct foreign *x) {
    size_t size = neap_dtype_size(x->dtype);
    int64_t index[NEAP_MAX_RANK] = {0}, offset = 0;
    for (int64_t i = 0; i < x->count; i++, dense += size) {
        memcpy(dense, x->first + offset * (int64_t)size, size);
        int axis = x->shape.rank - 1;
        for (; axis >= 0 && ++index[axis] == x->shape.dims[axis]; axis--) {
            offset -= (index[axis] - 1) * x->strides[axis];
            index[axis] = 0;
        }
        offset += axis >= 0 ? x->strides[axis] : 0;
    }
}

static struct tensor *upload(neap_ctx *ctx, const struct foreign *x) {
    struct tensor *tensor = tensor_new(ctx, x->dtype, x->shape);
    if (!tensor || lacks_values(ctx))
        return tensor;
    if (x->is_dense) {
        tensor_upload(tensor, x->first);
        return tensor;
    }
    char *dense = host_allocate(ctx, (size_t)x->count, neap_dtype_size(x->dtype));
    if (!dense)
        return NULL;
    gather(dense, x);
    tensor_upload(tensor, dense);
    free(dense);
    return tensor;
}

static struct tensor *copy(neap_ctx *ctx, const struct foreign *x, struct keeper *keeper) {
    if (x->is_on_our_device && is_aligned(x)) /* the copy kernel alone takes any strides */
        return tensor_copy(borrow(ctx, x, keeper, false));
    if (x->is_on_host)
        return upload(ctx, x);
    fail_op(ctx, NEAP_ERROR_ARGUMENT, "got memory on a GPU that is not aligned to its elements");
    return NULL;
}

static struct tensor *import(neap_ctx *ctx, struct borrowing *borrowing,
                             const neap_dlpack_options *given) {
    neap_dlpack_options options;
    struct foreign x = {0};
    if (!dlpack_begin(ctx, given, &options) || !read_delivery(ctx, borrowing->delivery, &x))
        return NULL;
    if (x.count == 0)
        return tensor_new(ctx, x.dtype, x.shape);
    const char *reason = reason_to_copy(&x);
    if (options.writable && !options.copy && (reason || x.is_read_only)) {
        fail_op(ctx, NEAP_ERROR_ARGUMENT, "cannot share this memory for writing: %s",
                reason ? reason : "its producer has marked it read-only");
        return NULL;
    }
    return options.copy || reason ? copy(ctx, &x, &borrowing->keeper)
                                  : borrow(ctx, &x, &borrowing->keeper, options.writable);
}

static neap_tensor take_delivery(neap_ctx *ctx, struct delivery delivery,
                                 const neap_dlpack_options *options) {
    struct call call = {.op = "from_dlpack", .ctx = ctx};
    struct borrowing *borrowing =
        call_begin(&call) ? host_allocate(ctx, 1, sizeof *borrowing) : NULL;
    if (!borrowing) {
        delete_delivery(delivery);
        return call_end(&call, NULL);
    }
    *borrowing = (struct borrowing){{.holders = 1, .release = end_borrowing}, delivery};
    neap_tensor result = call_end(&call, import(ctx, borrowing, options));
    keeper_let_go(&borrowing->keeper);
    return result;
}

neap_tensor neap_from_dlpack_with(neap_ctx *ctx, struct DLManagedTensorVersioned *managed,
                                  const neap_dlpack_options *options) {
    return take_delivery(ctx, (struct delivery){.versioned = managed}, options);
}

neap_tensor neap_from_dlpack_unversioned_with(neap_ctx *ctx, struct DLManagedTensor *managed,
                                              const neap_dlpack_options *options) {
    return take_delivery(ctx, (struct delivery){.unversioned = managed}, options);
}
