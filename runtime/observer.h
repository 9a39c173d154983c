/* Times kernel calls, for the traces and profiles that watch a context. */
#ifndef NEAP_RUNTIME_OBSERVER_H
#define NEAP_RUNTIME_OBSERVER_H

#include "backends/backend.h"

struct cost {
    double flops, bytes;
};

struct kernel_kind {
    const char *name;
    struct cost (*cost)(const void *args);
};

#define KIND_ENTRY(name, arguments) struct kernel_kind name;
extern const struct kernel_kinds { FOR_EACH_KERNEL(KIND_ENTRY) } kernel_kinds;
#undef KIND_ENTRY

/* Who calls a kernel, and when in a step. The phase is as in neap_profile_row. */
struct kernel_site {
    const struct kernel_kind *kind;
    const char *phase, *layer, *op;
};

/* That of a call from the current frame. */
struct kernel_site kernel_site(const neap_ctx *ctx, const struct kernel_kind *kind);

/* Times are those of clock_nanoseconds. */
struct kernel_run {
    struct kernel_site site;
    struct cost cost;
    struct provider provider;
    int64_t start, end;
};

/* `saw` is told of each kernel that has really run, while its scratch is still allocated, and
 * `expect` of each that is about to. */
struct kernel_observer {
    struct kernel_observer *next;
    void (*saw)(struct kernel_observer *observer, const struct kernel_run *run);
    void (*expect)(struct kernel_observer *observer, const struct kernel_site *site); /* or NULL */
    int64_t resumed;    /* when it was added, or when all observers were last done with a run */
    bool follows_arena; /* which a capture's playback does not use as a plain run does */
};

int64_t clock_nanoseconds(void);

void observer_add(neap_ctx *ctx, struct kernel_observer *observer);

/* Returns whether it had been added. */
bool observer_remove(neap_ctx *ctx, const struct kernel_observer *observer);

bool observers_follow_arena(const neap_ctx *ctx);

/* Makes the call on an idle device, waits for it, and tells the observers. */
void observe_call(neap_ctx *ctx, const struct device_call *call, struct kernel_site site);

#endif
