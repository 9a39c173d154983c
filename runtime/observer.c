/* Kernel calls under observation. */
#include "runtime/observer.h"

#include "backends/kernels/arithmetic.h"
#include "backends/kernels/traffic.h"
#include "runtime/context.h"

#include <time.h>

#define DEFINE_COST(name, arguments)                                    \
    static struct cost name##_cost(const void *untyped) {               \
        const struct arguments *args = untyped;                         \
        return (struct cost){KERNEL_FLOPS(args), name##_traffic(args)}; \
    }
FOR_EACH_KERNEL(DEFINE_COST)

#define KIND(name, arguments) .name = {#name, name##_cost},
const struct kernel_kinds kernel_kinds = {FOR_EACH_KERNEL(KIND)};

/* The outermost public call that is running has its name in the top frame. */
static const char *phase_of(const neap_ctx *ctx, const struct kernel_kind *kind) {
    if (kind == &kernel_kinds.square_sum || kind == &kernel_kinds.update ||
        kind == &kernel_kinds.adafactor)
        return "update";
    if (ctx->frame->replaying)
        return "replay";
    return ctx->top_frame.op && strcmp(ctx->top_frame.op, "backward") == 0 ? "backward" : "forward";
}

struct kernel_site kernel_site(const neap_ctx *ctx, const struct kernel_kind *kind) {
    const struct frame *frame = ctx->frame;
    return (struct kernel_site){kind, phase_of(ctx, kind), frame->path,
                                frame->op ? frame->op : kind->name};
}

int64_t clock_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

void observer_add(neap_ctx *ctx, struct kernel_observer *observer) {
    observer->next = ctx->observer;
    observer->resumed = clock_nanoseconds();
    ctx->observer = observer;
}

bool observer_remove(neap_ctx *ctx, const struct kernel_observer *observer) {
    struct kernel_observer **link = &ctx->observer;
    while (*link && *link != observer)
        link = &(*link)->next;
    if (!*link)
        return false;
    *link = observer->next;
    return true;
}

bool observers_follow_arena(const neap_ctx *ctx) {
    for (const struct kernel_observer *each = ctx->observer; each; each = each->next)
        if (each->follows_arena)
            return true;
    return false;
}

static int64_t time_when_idle(struct device *device) {
    device->backend->synchronize(device);
    return clock_nanoseconds();
}

void observe_call(neap_ctx *ctx, const struct device_call *call, struct kernel_site site) {
    for (struct kernel_observer *each = ctx->observer; each; each = each->next)
        if (each->expect)
            each->expect(each, &site);
    struct kernel_run run = {.site = site, .start = time_when_idle(ctx->device)};
    ctx->device->provider = (struct provider){0};
    call->run(ctx->device, call->args, call->scratch);
    note_provider(ctx->device, OWN_KERNELS, NULL);
    run.provider = ctx->device->provider;
    run.end = time_when_idle(ctx->device);
    run.cost = site.kind->cost ? site.kind->cost(call->args) : (struct cost){0};
    for (struct kernel_observer *each = ctx->observer; each; each = each->next)
        each->saw(each, &run);
    int64_t resumed = clock_nanoseconds();
    for (struct kernel_observer *each = ctx->observer; each; each = each->next)
        each->resumed = resumed;
}
