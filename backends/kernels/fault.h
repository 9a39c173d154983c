/* What kernels find in the data. A GPU cannot stop to tell the host, so the first fault is recorded
 * in device memory, the optimizer's kernel is gated on it, and the host reads it when it next
 * synchronises. */
#ifndef NEAP_BACKENDS_KERNELS_FAULT_H
#define NEAP_BACKENDS_KERNELS_FAULT_H

#include "backends/kernels/math/portable.h"

enum fault_code {
    FAULT_NONE,
    FAULT_INDEX,
    FAULT_NOT_FINITE,
    FAULT_RANGE, /* a stream's values are too large or too small for its bits */
    FAULT_NAN,
    FAULT_MISMATCH, /* the value and the limit have the bits of the error and the tolerance, as
                       floats */
    FAULT_LENGTH,
    FAULT_ARGUMENT,
    FAULT_FACTOR /* the value has the bits of the least that is allowed, as a float */
};

/* Host strings that live as long as the context. A device only copies and compares the pointers. */
struct fault_site {
    const char *path;
    const char *op; /* what the message is about; for a verify kernel, the whole message */
};

/* All zero until a fault is raised, and then unchanged until the host clears it. */
struct fault {
    uint32_t code;
    struct fault_site site;
    int64_t value, limit; /* FAULT_INDEX: the index and the size; FAULT_LENGTH: it and the steps */
};

struct fault_target {
    struct fault *record;
    struct fault_site site;
};

/* For a single thread. */
KERNEL_INLINE void fault_raise(struct fault_target target, enum fault_code code, int64_t value,
                               int64_t limit) {
    if (target.record->code != FAULT_NONE)
        return;
    target.record->code = code;
    target.record->site = target.site;
    target.record->value = value;
    target.record->limit = limit;
}

/* Whether an earlier site has failed, so that the values here may be garbage. */
KERNEL_INLINE bool fault_raised_elsewhere(struct fault_target target) {
    const struct fault *record = target.record;
    return record->code != FAULT_NONE &&
           (record->site.path != target.site.path || record->site.op != target.site.op);
}

#endif
