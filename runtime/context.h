/* The inside of a context. */
#ifndef NEAP_RUNTIME_CONTEXT_H
#define NEAP_RUNTIME_CONTEXT_H

#include "backends/dry/dry.h"
#include "neap/context.h"
#include "runtime/error.h"
#include "runtime/frame.h"
#include "runtime/memory/arena.h"
#include "runtime/memory/loan.h"
#include "runtime/sync.h"
#include "tensor/handle.h"

enum { MESSAGE_BYTES = 1024 };

/* Embedded in whatever the context frees when it closes, newest first. */
struct resource {
    struct resource *next;
    void (*destroy)(struct resource *resource);
};

/* The state of autodiff/, which only that folder interprets. */
struct tape {
    uint64_t clock;                     /* stamps nodes in order of creation */
    uint64_t region;                    /* of the sub-tape being recorded, or 0 */
    uint64_t horizon;                   /* in a replay, the time of the first pass; otherwise 0 */
    int64_t live_passes;                /* of stacks, which may yet be replayed */
    uint64_t passes_since;              /* none of them is older than this */
    uint64_t undone_from, undone_until; /* the latest pass that overflowed, and was dropped */
    uint64_t epoch;                     /* advancing it forgets every variable's gradient */
    int64_t gradients_held;             /* by variables, in this epoch */
    struct node *queue, *dying;
    struct backward_listener *listener; /* or NULL */
    struct denominators *denominators;  /* of the running loss, if they are wanted */
    const void *trainer;                /* the optimizer whose step is running, or NULL */
    int backward_depth;
    const char *narrow_op; /* a user's op that ran in f32 under the checker, for want of f64 */
    bool destroying;
    bool probing; /* gradients go to the checker's probes and nowhere else */
};

struct neap_ctx {
    struct device *device;
    void *plugin;    /* the library that holds the device's code, or NULL */
    neap_team *team; /* or NULL */
    struct arena arena;
    struct handles handles;
    struct lender lender;
    struct sync sync;
    struct tape tape;
    struct frame *frame, top_frame;
    uint64_t frame_count;
    struct shadowed_counter *shadowed;
    size_t shadowed_count;
    struct resource *resources;
    struct guards *guards;            /* NULL unless it guards its memory */
    struct tree *tree;                /* the state of layers/, made on demand */
    struct planner *planner;          /* that of budget/, likewise */
    struct transcript *transcript;    /* that a capture is writing, or NULL */
    struct rehearsal *rehearsal;      /* the running one, or NULL */
    struct digest *digest;            /* of the running loss, or NULL */
    struct kernel_observer *observer; /* the first of a list, or NULL */

    uint64_t revision; /* changes with any setting that decides which kernels a call launches */

    int64_t budget;
    uint64_t seed;
    neap_dtype dtype;
    bool detect_nan, opened;

    neap_status status;
    char message[MESSAGE_BYTES];
    bool is_error_shared; /* the other ranks know of it */
};

/* Whether calls may go ahead. */
static inline bool is_healthy(const neap_ctx *ctx) {
    return ctx && ctx->status == NEAP_OK;
}

/* In a dry context or a rehearsal, where tensors have no memory behind them. */
static inline bool is_dry(const neap_ctx *ctx) {
    return device_is_dry(ctx->device);
}

/* Fails on a senseless budget. */
bool budget_check(neap_ctx *ctx, int64_t budget);

static inline void note_read(const struct tensor *x) {
    if (!x)
        return;
    const struct tape *tape = &x->ctx->tape;
    uint64_t first = x->buffer->first_read;
    if (first > tape->clock || (first >= tape->undone_from && first < tape->undone_until))
        x->buffer->first_read = tape->clock;
}

static inline void discard_gradients(neap_ctx *ctx) {
    ctx->tape.epoch++;
    ctx->tape.gradients_held = 0;
}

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
