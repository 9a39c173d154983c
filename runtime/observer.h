/* The one way to watch a context: its allocations, its launches and its changes of state.
 *
 * Code that does any of those only reports it, and does not know who listens. */
#ifndef NEAP_RUNTIME_OBSERVER_H
#define NEAP_RUNTIME_OBSERVER_H

#include "backends/backend.h"
#include "runtime/frame.h"

struct kernel_kind {
    const char *name;
    struct cost (*cost)(const void *args);
    size_t argument_bytes;
    size_t (*bytes_in_use)(const void *args); /* NULL if all are */
    size_t key_offset;                        /* of a random key in the arguments, or 0 */
    bool is_update;
};

/* Who calls a kernel, and when in a step. The phase is as in neap_profile_row. */
struct kernel_site {
    const struct kernel_kind *kind;
    const char *phase, *layer, *op;
};

/* Times are those of clock_nanoseconds. */
struct kernel_run {
    struct kernel_site site;
    struct cost cost;
    struct provider provider;
    int tasks;
    int64_t start, end;
};

/* Between the host and the device. */
struct transfer {
    void *to;
    const void *from;
    size_t bytes;
    bool is_upload;
};

/* Host code whose result outlasts the running call, in a form that can be run again. */
typedef void effect_function(neap_ctx *ctx, void *data);
struct effect {
    effect_function *run;
    void *data;
    size_t bytes;
    neap_tensor subject; /* the effect ends with this tensor; NEAP_NONE if it does not */
    bool is_barrier;     /* it needs all earlier launches to be queued */
};

/* Something about the host's state that decides what is launched. */
typedef bool condition_function(const neap_ctx *ctx, const void *data);
struct condition {
    condition_function *holds;
    const void *data;
    size_t bytes;
    neap_tensor subject; /* as for an effect */
};

/* A layer's state is about to change, and its bytes have been copied aside. */
struct backup {
    neap_tensor state;
    void *data, *copy;
    size_t bytes;
};

/* The ways in which data passes between the user's host code and a step. */
enum crossing { CROSSING_READ, CROSSING_FETCH, CROSSING_NEXT_BATCH, CROSSING_SHARE, CROSSING_LEND };

struct observer;
struct extent;

/* Any of the calls may be NULL. */
struct observer_type {
    void (*allocated)(struct observer *self, const struct extent *extent);
    void (*freed)(struct observer *self, const struct extent *extent);
    void (*exhausted)(struct observer *self, size_t needed);
    void (*used)(struct observer *self, neap_tensor x);

    /* The call varies if its key comes from the context's step. */
    void (*launching)(struct observer *self, const struct kernel_kind *kind,
                      struct device_call call);
    void (*transferring)(struct observer *self, struct transfer transfer);
    /* While an observer has `ran`, each kernel is timed on an idle device. `ran` comes while the
     * kernel's scratch is still allocated. */
    void (*will_run)(struct observer *self, const struct kernel_site *site);
    void (*ran)(struct observer *self, const struct kernel_run *run);

    void (*effect)(struct observer *self, const struct effect *effect);
    void (*condition)(struct observer *self, const struct condition *condition);
    void (*backup)(struct observer *self, const struct backup *backup);
    void (*counted)(struct observer *self, struct call_counter *counter, uint64_t earlier);
    /* The host's state is read or changed in a way that no effect or condition describes. */
    void (*host_access)(struct observer *self, const void *state);
    void (*crossing)(struct observer *self, enum crossing crossing); /* refuses it by failing */

    bool needs_still_arena; /* nothing but the running code may free memory */
    bool needs_host_code;   /* no step may be launched without its allocations */
};

struct observer {
    const struct observer_type *type;
    struct observer *next;
    int64_t resumed; /* when it was added, or when all observers were last done with a run */
};

#define NOTIFY(ctx, event, ...)                                                 \
    for (struct observer *each_ = (ctx)->observers; each_; each_ = each_->next) \
        if (each_->type->event)                                                 \
    each_->type->event(each_, __VA_ARGS__)

void observer_add(neap_ctx *ctx, struct observer *observer, const struct observer_type *type);

/* Returns whether it had been added. */
bool observer_remove(neap_ctx *ctx, const struct observer *observer);

/* What the observers need between them. */
struct observer_needs {
    bool timing, still_arena, host_code;
};

struct observer_needs observer_needs(const neap_ctx *ctx);

/* Runs it, with ctx->is_in_effect set. */
void run_effect(neap_ctx *ctx, struct effect effect);

#define RUN_EFFECT(ctx, function, value) \
    run_effect(ctx, (struct effect){.run = (function), .data = &(value), .bytes = sizeof(value)})

/* Sets a flag that lasts as long as the context, as an effect. */
void set_flag(neap_ctx *ctx, bool *flag, bool value);

void depend_on(neap_ctx *ctx, struct condition condition);

/* False if an observer refuses. */
bool may_cross(neap_ctx *ctx, enum crossing crossing);

/* A number on the host that changes from step to step. It is a struct so that it cannot be used
 * without telling the observers. */
struct tracked {
    int64_t hidden;
};

int64_t tracked_get(const neap_ctx *ctx, const struct tracked *number);
void tracked_set(const neap_ctx *ctx, struct tracked *number, int64_t value);

/* For a reader that states a condition on it. */
static inline int64_t tracked_peek(const struct tracked *number) {
    return number->hidden;
}

int64_t clock_nanoseconds(void);

#endif
