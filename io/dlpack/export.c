/* Lends tensors to other libraries. */
#include "io/dlpack/dlpack.h"

#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/sparse.h"
#include "tensor/stream.h"
#include "tensor/values.h"

/* The receiver is given one of the two descriptions, which say the same. */
struct export {
    struct loan loan;
    struct DLManagedTensorVersioned versioned;
    struct DLManagedTensor unversioned;
    int64_t dims[NEAP_MAX_RANK], strides[NEAP_MAX_RANK];
};

static void delete_versioned(struct DLManagedTensorVersioned *managed) {
    loan_return(managed->manager);
}

static void delete_unversioned(struct DLManagedTensor *managed) {
    loan_return(managed->manager);
}

/* Some receivers ignore byte_offset, so `data` is the first element itself. */
static struct export *wrap(const struct tensor *x, uint64_t flags) {
    struct export *export = host_allocate(x->ctx, 1, sizeof *export);
    if (!export)
        return NULL;
    loan_open(x->ctx, &export->loan, x->buffer);
    memcpy(export->dims, x->shape.dims, sizeof export->dims);
    memcpy(export->strides, x->strides, sizeof export->strides);
    struct dlpack_array array = {.data = tensor_data(x),
                                 .device = dlpack_device_of(x->ctx),
                                 .rank = x->shape.rank,
                                 .type = dlpack_type_of(x->dtype),
                                 .dims = export->dims,
                                 .strides = export->strides};
    export->versioned = (struct DLManagedTensorVersioned){
        DLPACK_MAJOR, DLPACK_MINOR, &export->loan, delete_versioned, flags, array};
    export->unversioned = (struct DLManagedTensor){array, &export->loan, delete_unversioned};
    return export;
}

static bool require_values(neap_ctx *ctx) {
    return may_cross(ctx, CROSSING_LEND) &&
           (!lacks_values(ctx) || fail_op(ctx, NEAP_ERROR_ARGUMENT, "has no memory to lend in %s",
                                          ctx->device->stand_in));
}

static struct export *lend(struct tensor *x, const neap_dlpack_options *given) {
    neap_ctx *ctx = x->ctx;
    neap_dlpack_options options;
    if (!dlpack_begin(ctx, given, &options) || !require_values(ctx))
        return NULL;
    bool shares_writing = options.writable && !options.copy;
    if (shares_writing && !require_writable(x))
        return NULL;
    struct tensor *values = is_sparse(x)    ? sparse_to_dense(x)
                            : is_encoded(x) ? tensor_copy(x)
                                            : read_if_stream(x);
    bool is_copy = options.copy || values != x;
    if (is_copy && values && values->buffer == x->buffer)
        values = tensor_copy(values);
    tensor_data(values); /* brings it into the arena, where the loan will hold it */
    if (!values || !context_synchronize(ctx))
        return NULL;
    if (is_copy)
        return wrap(values, DLPACK_IS_COPIED);
    if (shares_writing)
        buffer_overwrite(ctx, x->buffer);
    return wrap(x, shares_writing ? 0 : DLPACK_READ_ONLY);
}

static struct export *to_export(neap_tensor x, const neap_dlpack_options *options) {
    struct call call = {.op = "to_dlpack"};
    struct tensor *tensor = call_sparse_operand(&call, x);
    struct export *export = call_begin(&call) ? lend(tensor, options) : NULL;
    call_end_status(&call);
    return export;
}

struct DLManagedTensorVersioned *neap_to_dlpack_with(neap_tensor x,
                                                     const neap_dlpack_options *options) {
    struct export *export = to_export(x, options);
    return export ? &export->versioned : NULL;
}

struct DLManagedTensor *neap_to_dlpack_unversioned_with(neap_tensor x,
                                                        const neap_dlpack_options *options) {
    struct export *export = to_export(x, options);
    return export ? &export->unversioned : NULL;
}
