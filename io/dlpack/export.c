/* Lends tensors to other libraries. */
#include "io/dlpack/dlpack.h"

#include "budget/dry_run.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/sparse.h"
#include "tensor/stream.h"
#include "tensor/values.h"

/* The receiver is given one of the two descriptions, which say the same. */
struct parcel {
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
static struct parcel *wrap(const struct tensor *x, uint64_t flags) {
    struct parcel *parcel = host_allocate(x->ctx, 1, sizeof *parcel);
    if (!parcel)
        return NULL;
    loan_open(x->ctx, &parcel->loan, x->buffer);
    memcpy(parcel->dims, x->shape.dims, sizeof parcel->dims);
    memcpy(parcel->strides, x->strides, sizeof parcel->strides);
    struct dlpack_array array = {.data = tensor_data(x),
                                 .device = dlpack_device_of(x->ctx),
                                 .rank = x->shape.rank,
                                 .type = dlpack_type_of(x->dtype),
                                 .dims = parcel->dims,
                                 .strides = parcel->strides};
    parcel->versioned = (struct DLManagedTensorVersioned){
        DLPACK_MAJOR, DLPACK_MINOR, &parcel->loan, delete_versioned, flags, array};
    parcel->unversioned = (struct DLManagedTensor){array, &parcel->loan, delete_unversioned};
    return parcel;
}

static bool require_values(neap_ctx *ctx) {
    return require_foreseeable(ctx, "a tensor is lent") &&
           (!is_dry(ctx) ||
            fail_op(ctx, NEAP_ERROR_ARGUMENT, "has no memory to lend in a dry run"));
}

static struct parcel *lend(struct tensor *x, const neap_dlpack_options *given) {
    neap_ctx *ctx = x->ctx;
    neap_dlpack_options options;
    if (!dlpack_begin(ctx, given, &options) || !require_values(ctx))
        return NULL;
    bool shares_writing = options.writable && !options.copy;
    if (shares_writing && !require_writable(x))
        return NULL;
    struct tensor *values = is_sparse(x) ? sparse_to_dense(x) : read_if_stream(x);
    bool is_copy = options.copy || values != x;
    if (is_copy && values && values->buffer == x->buffer)
        values = tensor_copy(values);
    if (!values || !context_synchronize(ctx))
        return NULL;
    if (is_copy)
        return wrap(values, DLPACK_IS_COPIED);
    x->buffer->version += shares_writing;
    return wrap(x, shares_writing ? 0 : DLPACK_READ_ONLY);
}

static struct parcel *to_parcel(neap_tensor x, const neap_dlpack_options *options) {
    struct call call = {.op = "to_dlpack"};
    struct tensor *tensor = call_sparse_operand(&call, x);
    struct parcel *parcel = call_begin(&call) ? lend(tensor, options) : NULL;
    call_end_status(&call);
    return parcel;
}

struct DLManagedTensorVersioned *neap_to_dlpack_with(neap_tensor x,
                                                     const neap_dlpack_options *options) {
    struct parcel *parcel = to_parcel(x, options);
    return parcel ? &parcel->versioned : NULL;
}

struct DLManagedTensor *neap_to_dlpack_unversioned_with(neap_tensor x,
                                                        const neap_dlpack_options *options) {
    struct parcel *parcel = to_parcel(x, options);
    return parcel ? &parcel->unversioned : NULL;
}
