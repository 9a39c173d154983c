/* Waits for the device, and brings what its kernels found back to the host. */
#ifndef NEAP_RUNTIME_SYNC_H
#define NEAP_RUNTIME_SYNC_H

#include "backends/backend.h"

/* A few bytes on the device that every synchronisation copies to the host. */
struct mirror {
    struct mirror *next;
    struct buffer *buffer;
    void *host;
};

struct sync {
    struct mirror *mirrors;
    struct mirror fault_mirror;
    struct fault fault; /* as of the last synchronisation */
    /* Discards what was computed since then, should the next one find a fault. May be NULL. */
    void (*on_fault)(neap_ctx *ctx);
    bool expects_overflow; /* someone is ready to run the pass again with a wider range */
};

/* Allocates `bytes` of zeros on the device, mirrored at `host`, until the context closes. */
bool mirror_open(neap_ctx *ctx, struct mirror *mirror, void *host, size_t bytes);
void mirror_clear(neap_ctx *ctx, struct mirror *mirror);
void mirror_upload(neap_ctx *ctx, const struct mirror *mirror);
void mirror_close(neap_ctx *ctx, struct mirror *mirror);

/* Where a kernel of the running op records a fault. */
struct fault_target fault_target(neap_ctx *ctx);

/* Waits for the device, and turns its fault into the sticky error. An expected overflow is no
 * error, and stays in sync.fault. Returns whether the context is healthy. */
bool context_synchronize(neap_ctx *ctx);

/* Forgets the recorded fault, here and on the device. */
void fault_clear(neap_ctx *ctx);

/* Turns a failure that the device has noted into the sticky error. */
void device_check(neap_ctx *ctx);

static inline bool is_fatal(const struct fault *fault, bool expects_overflow) {
    return fault->code != FAULT_NONE && !(fault->code == FAULT_RANGE && expects_overflow);
}

#endif
