/* What the devices that compute in the host's own memory share. */
#ifndef NEAP_BACKENDS_HOST_HOST_H
#define NEAP_BACKENDS_HOST_HOST_H

#include "backends/backend.h"

extern const struct backend reference_backend, cpu_backend;

/* A single-threaded device with the reference kernels, for the caller to name and improve on. NULL
 * on failure, with the cause in `why`. */
struct device *host_open(const struct backend *backend, char why[DEVICE_TEXT_BYTES]);

/* What a back end keeps between calls. It starts as NULL, and is destroyed with the device. It is a
 * cache, so it may change where the device may not. */
struct host_attachment {
    void (*destroy)(struct host_attachment *attachment);
};

enum attachment_kind { ATTACHED_CONVOLUTIONS, ATTACHED_PRODUCTS, ATTACHED_CREW, ATTACHMENT_KINDS };

struct host_attachment **host_attachment_of(const struct device *device, enum attachment_kind kind);

/* That this process may use. */
int64_t host_memory_bytes(void);

void host_close(struct device *device);
void *host_reserve(struct device *device, size_t *bytes);
bool host_commit(struct device *device, size_t bytes);
void host_transfer(struct device *device, void *to, const void *from, size_t bytes);
void host_synchronize(struct device *device);

/* The rest of a host back end's initialiser, after `.open`. */
#define HOST_BACKEND_CALLS                                                                        \
    .close = host_close, .reserve = host_reserve, .commit = host_commit, .upload = host_transfer, \
    .download = host_transfer, .synchronize = host_synchronize

#endif
