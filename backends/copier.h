/* A copier: how a device whose memory is not the host's moves data beside its kernels. */
#ifndef NEAP_BACKENDS_COPIER_H
#define NEAP_BACKENDS_COPIER_H

#include "backends/backend.h"

/* Stands for the work that had been queued when it was made. */
struct fence;

struct copier {
    /* Host memory for `copy`. NULL if there is none, which is no failure. */
    void *(*pin)(struct device *device, size_t bytes);
    void (*unpin)(struct device *device, void *memory);

    /* NULL on failure. */
    struct fence *(*open_fence)(struct device *device);
    void (*close_fence)(struct device *device, struct fence *fence);

    /* Copies once the fence's work has ended, and returns when the bytes have arrived. Later
     * kernels run meanwhile. Any thread may call it, so it returns why it failed, or NULL. */
    const char *(*copy)(const struct device *device, struct fence *after, void *to,
                        const void *from, size_t bytes, bool is_upload);
};

#endif
