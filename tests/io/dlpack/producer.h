/* The other side of an exchange: a library that hands out arrays, and counts their deletions. */
#ifndef NEAP_TESTS_IO_DLPACK_PRODUCER_H
#define NEAP_TESTS_IO_DLPACK_PRODUCER_H

#include "tests/support/support.h"

#include <dlpack/dlpack.h>

#ifndef DLPACK_MAJOR_VERSION /* what 1.0 added */
#define DLPACK_FLAG_BITMASK_READ_ONLY 1
#define DLPACK_FLAG_BITMASK_IS_COPIED 2
typedef struct DLManagedTensorVersioned {
    struct {
        uint32_t major, minor;
    } version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;
#endif

enum { PRODUCED_FLOATS = 64 };

struct produced {
    DLManagedTensorVersioned managed;
    DLManagedTensorVersioned *memory; /* lent by a context that has closed */
    int64_t dims[NEAP_MAX_RANK + 1], strides[NEAP_MAX_RANK + 1];
    int deletions;
};

/* Scratch: an f32 array on the test device, over memory that counts from 0 to PRODUCED_FLOATS - 1.
 * `strides` may be NULL, and `first` is in elements. */
struct produced *produce(neap_shape shape, const int64_t *strides, int64_t first);

/* The address of x's first element. */
void *address_of(neap_tensor x);

#endif
