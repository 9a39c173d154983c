/* The way from a kernel's arguments to its back end. */
#include "runtime/launch.h"

#include "runtime/context.h"

/* The outermost public call that is running has its name in the top frame. */
static const char *phase_of(const neap_ctx *ctx, const struct kernel_kind *kind) {
    if (kind->is_update)
        return "update";
    if (ctx->frame->recomputing)
        return "replay";
    return ctx->top_frame.op && strcmp(ctx->top_frame.op, "backward") == 0 ? "backward" : "forward";
}

struct kernel_site kernel_site(const neap_ctx *ctx, const struct kernel_kind *kind) {
    const struct frame *frame = ctx->frame;
    return (struct kernel_site){kind, phase_of(ctx, kind), frame->path,
                                frame->op ? frame->op : kind->name};
}

void make_call(neap_ctx *ctx, const struct device_call *call) {
    struct device *device = ctx->device;
    if (call->scratch)
        device->idle =
            arena_lend_idle(&ctx->arena, (size_t)device->threads * IDLE_BYTES_PER_THREAD);
    call->run(device, call->args, call->scratch);
    if (call->scratch)
        arena_take_back_idle(&ctx->arena, &device->idle);
}

static int64_t time_when_idle(struct device *device) {
    device->backend->synchronize(device);
    return clock_nanoseconds();
}

void time_call(neap_ctx *ctx, const struct device_call *call, struct kernel_site site) {
    NOTIFY(ctx, will_run, &site);
    struct kernel_run run = {.site = site, .start = time_when_idle(ctx->device)};
    ctx->device->provider = (struct provider){0};
    ctx->device->tasks = !ctx->device->queued;
    make_call(ctx, call);
    note_provider(ctx->device, OWN_KERNELS, NULL);
    run.provider = ctx->device->provider;
    run.tasks = ctx->device->tasks;
    run.end = time_when_idle(ctx->device);
    run.cost = site.kind->cost ? site.kind->cost(call->args) : (struct cost){0};
    NOTIFY(ctx, ran, &run);
    int64_t resumed = clock_nanoseconds();
    for (struct observer *each = ctx->observers; each; each = each->next)
        each->resumed = resumed;
}

/* `spare` has room for the arguments, should their key have to lose its STEP_MARK. */
static void call_observed(neap_ctx *ctx, const struct kernel_kind *kind, struct device_call call,
                          void *spare) {
    if (kind->key_offset) {
        call.args = memcpy(spare, call.args, kind->argument_bytes);
        neap_key *key = (void *)((char *)spare + kind->key_offset);
        call.varies = key->step & STEP_MARK;
        key->step &= ~STEP_MARK;
    }
    NOTIFY(ctx, launching, kind, call);
    if (observer_needs(ctx).timing && !lacks_values(ctx))
        time_call(ctx, &call, kernel_site(ctx, kind));
    else
        make_call(ctx, &call);
}

static void launch(neap_ctx *ctx, const struct kernel_kind *kind, struct device_call call,
                   size_t scratch_bytes, void *spare) {
    struct buffer *scratch =
        scratch_bytes ? buffer_new(ctx, scratch_bytes, NEAP_MEMORY_WORKSPACE) : NULL;
    if (scratch_bytes && !scratch)
        return;
    call.scratch = scratch ? scratch->data : NULL;
    if (ctx->observers)
        call_observed(ctx, kind, call, spare);
    else
        make_call(ctx, &call);
    device_check(ctx);
    buffer_release(ctx, scratch);
    /* Where looking costs nothing, a fault stops the very call that raised it. */
    if (!ctx->device->queued && ctx->opened && !lacks_values(ctx) &&
        is_fatal(fault_target(ctx).record, ctx->sync.expects_overflow))
        context_synchronize(ctx);
}

#define DEFINE_LAUNCH(kernel, arguments, cost_function, cpu, gpu, traits)                        \
    static struct cost cost_of_##kernel(const void *args) {                                      \
        return cost_function(args);                                                              \
    }                                                                                            \
                                                                                                 \
    static const struct kernel_kind kernel##_kind = {.name = #kernel,                            \
                                                     .cost = cost_of_##kernel,                   \
                                                     .argument_bytes = sizeof(struct arguments), \
                                                     traits};                                    \
                                                                                                 \
    static void call_##kernel(struct device *device, const void *args, void *scratch) {          \
        device->kernels.kernel.run(device, args, scratch);                                       \
    }                                                                                            \
                                                                                                 \
    void launch_##kernel(neap_ctx *ctx, const struct arguments *args) {                          \
        if (!is_healthy(ctx))                                                                    \
            return;                                                                              \
        const struct kernels *all = &ctx->device->kernels;                                       \
        size_t bytes = all->kernel.scratch ? all->kernel.scratch(ctx->device, args) : 0;         \
        struct arguments spare;                                                                  \
        launch(ctx, &kernel##_kind, (struct device_call){.run = call_##kernel, .args = args},    \
               bytes, &spare);                                                                   \
    }
FOR_EACH_KERNEL(DEFINE_LAUNCH)

void copy_regardless(neap_ctx *ctx, void *to, void *from, size_t bytes) {
    struct copy_args args = {.out_dtype = NEAP_U8,
                             .x_dtype = NEAP_U8,
                             .walk = {.rank = 1, .count = (int64_t)bytes, .dims = {(int64_t)bytes}},
                             .out = {.data = to, .strides = {1}},
                             .x = {.data = from, .strides = {1}}};
    if (bytes == 0)
        return;
    NOTIFY(ctx, launching, &copy_kind, (struct device_call){.run = call_copy, .args = &args});
    call_copy(ctx->device, &args, NULL);
    device_check(ctx);
}

void run_transfer(struct device *device, const void *args, void *scratch) {
    const struct transfer *transfer = args;
    const struct backend *backend = device->backend;
    (transfer->is_upload ? backend->upload : backend->download)(device, transfer->to,
                                                                transfer->from, transfer->bytes);
}

void launch_transfer(neap_ctx *ctx, struct transfer transfer) {
    NOTIFY(ctx, transferring, transfer);
    run_transfer(ctx->device, &transfer, NULL);
    if (transfer.is_upload)
        device_check(ctx);
}
