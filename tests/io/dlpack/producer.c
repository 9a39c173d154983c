/* The producer's memory comes from a context of its own, so that it can be a GPU's. */
#include "tests/io/dlpack/producer.h"

static void delete_produced(DLManagedTensorVersioned *managed) {
    struct produced *produced = managed->manager_ctx;
    if (produced->deletions++ == 0)
        produced->memory->deleter(produced->memory);
}

struct produced *produce(neap_shape shape, const int64_t *strides, int64_t first) {
    struct produced *produced = scratch(sizeof *produced);
    neap_ctx *owner = OPEN(.budget = NEAP_MIB(4));
    produced->memory =
        neap_to_dlpack(counting(owner, NEAP_F32, NEAP_SHAPE(PRODUCED_FLOATS)), .writable = true);
    close_context(owner);

    memcpy(produced->dims, shape.dims, sizeof shape.dims);
    if (strides)
        memcpy(produced->strides, strides, (size_t)shape.rank * sizeof *strides);
    produced->managed =
        (DLManagedTensorVersioned){.version = {1, 3},
                                   .manager_ctx = produced,
                                   .deleter = delete_produced,
                                   .dl_tensor = {.data = produced->memory->dl_tensor.data,
                                                 .device = produced->memory->dl_tensor.device,
                                                 .ndim = shape.rank,
                                                 .dtype = {kDLFloat, 32, 1},
                                                 .shape = produced->dims,
                                                 .strides = strides ? produced->strides : NULL,
                                                 .byte_offset = (uint64_t)first * sizeof(float)}};
    return produced;
}

void *address_of(neap_tensor x) {
    DLManagedTensor *lent = neap_to_dlpack_unversioned(x);
    REQUIRE_OK(x.ctx);
    void *address = (char *)lent->dl_tensor.data + lent->dl_tensor.byte_offset;
    lent->deleter(lent);
    return address;
}
