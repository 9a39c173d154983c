/* The inside of a context. A folder that has state of its own puts it after this, in a struct that
 * starts with the one before, and context/open.c allocates the last of those. */
#ifndef NEAP_RUNTIME_CONTEXT_H
#define NEAP_RUNTIME_CONTEXT_H

#include "neap/context.h"
#include "runtime/error.h"
#include "runtime/frame.h"
#include "runtime/launch.h"
#include "runtime/memory/arena.h"
#include "runtime/memory/loan.h"
#include "runtime/paging/pager.h"
#include "runtime/sync.h"
#include "runtime/undo.h"

/* Embedded in whatever the context frees when it closes, newest first. */
struct resource {
    struct resource *next;
    void (*destroy)(struct resource *resource);
    /* Extends a hash by all its settings that may decide which kernels run. May be NULL. */
    uint64_t (*hash_settings)(const struct resource *resource, uint64_t hash);
};

/* Those of the context itself. */
struct context_settings {
    bool detect_nan;
};

struct neap_ctx {
    struct device *device;
    void *plugin; /* the library that holds the device's code, or NULL */
    struct arena arena;
    struct pager pager;
    struct lender lender;
    struct guards *guards; /* NULL unless it guards its memory */
    struct sync sync;
    struct resource *resources;

    struct frame *frame, top_frame;
    uint64_t frame_count;
    struct shadowed_counter *shadowed;
    size_t shadowed_count;

    uint64_t clock;   /* orders the ops, and the reads of buffers */
    uint64_t horizon; /* in a recomputation, the time of the first pass; otherwise 0 */
    uint64_t undone_from, undone_until; /* the latest stretch of it that was thrown away */

    struct observer *observers; /* the first of a list, or NULL */
    bool is_in_effect;
    struct undo_log undo;
    struct sandbox *sandbox; /* the open one, or NULL */

    int64_t budget;
    uint64_t seed;
    neap_dtype dtype;
    struct context_settings settings;
    bool opened;

    neap_status status;
    char message[MESSAGE_BYTES];
    uint64_t error_count; /* tells one error from the next */
};

/* Whether calls may go ahead. */
static inline bool is_healthy(const neap_ctx *ctx) {
    return ctx && ctx->status == NEAP_OK;
}

/* Whether tensors have shapes and addresses alone, as on PyTorch's meta device. */
static inline bool lacks_values(const neap_ctx *ctx) {
    return ctx->device && ctx->device->stand_in;
}

/* The steps of opening a context in zeroed memory from malloc. It needs its device for the last. */
void context_init(neap_ctx *ctx);
bool context_configure(neap_ctx *ctx, const neap_open_options *options);
bool context_start(neap_ctx *ctx);

/* The steps of closing it. The memory goes once its last loan is back. */
void context_destroy_resources(neap_ctx *ctx);
void context_close(neap_ctx *ctx);

/* Fails on a senseless budget. */
bool budget_check(neap_ctx *ctx, int64_t budget);

/* Of the context's settings and those of its resources. */
uint64_t context_hash_settings(const neap_ctx *ctx);

void context_own(neap_ctx *ctx, struct resource *resource, void (*destroy)(struct resource *));

/* The newest resource that `destroy` would destroy, or NULL, as for a NULL context. */
struct resource *context_find(const neap_ctx *ctx, void (*destroy)(struct resource *));

/* Destroys a resource before the context closes. */
void context_destroy(neap_ctx *ctx, struct resource *resource);

/* The struct of type `type` whose `member` the pointer points at. */
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

#endif
