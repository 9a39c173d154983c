/* The reference kernels: plain loops that compute in double, whatever the dtype. They are the
 * oracle for the other back ends, and need no scratch. */
#ifndef NEAP_BACKENDS_REFERENCE_REFERENCE_H
#define NEAP_BACKENDS_REFERENCE_REFERENCE_H

#include "backends/backend.h"
#include "backends/kernels/math/element.h"

#define DECLARE_REFERENCE_KERNEL(name, arguments, ...) \
    void reference_##name(struct device *device, const struct arguments *args, void *scratch);
FOR_EACH_KERNEL(DECLARE_REFERENCE_KERNEL)
#undef DECLARE_REFERENCE_KERNEL

extern const struct kernels reference_kernels;

static inline void add_real(neap_dtype dtype, void *array, int64_t i, double value) {
    store_real(dtype, array, i, load_real(dtype, array, i) + value);
}

/* One of the systems. False if it has no solution. */
bool reference_eliminate_one(const struct eliminate_args *args, int64_t index);

/* Writes a row's results of cross-entropy, joined to those of earlier tiles. */
void reference_keep_score(const struct cross_entropy_args *args, int64_t row,
                          struct row_score score);

#endif
