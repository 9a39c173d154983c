/* The dry device. It has another device's sizes and asks that one for each kernel's scratch, so the
 * arena lays everything out as it would there. It has no memory, and only counts kernels. */
#ifndef NEAP_BACKENDS_DRY_DRY_H
#define NEAP_BACKENDS_DRY_DRY_H

#include "backends/backend.h"

struct dry_device {
    struct device device;
    struct device *real;
    double flops, bytes;
    int64_t kernel_calls;
    int64_t most_kernel_calls; /* after which it fails, so that no dry run takes minutes */
};

/* What a dry device stands in for, and any other device itself. */
struct device *real_device_of(const struct device *device);

/* Stands in for `real`, which stays the caller's. */
void dry_device_init(struct dry_device *dry, struct device *real);

/* The same on the heap. Closing it closes `real`, and so does a failure, which returns NULL. */
struct device *dry_device_open(struct device *real, char why[DEVICE_TEXT_BYTES]);

#endif
