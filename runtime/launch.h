/* Launches kernels and transfers. */
#ifndef NEAP_RUNTIME_LAUNCH_H
#define NEAP_RUNTIME_LAUNCH_H

#include "runtime/observer.h"

/* launch_NAME finds the kernel its scratch and runs it, unless an error sticks. */
#define DECLARE_LAUNCH(name, arguments, ...) \
    void launch_##name(neap_ctx *ctx, const struct arguments *args);
FOR_EACH_KERNEL(DECLARE_LAUNCH)
#undef DECLARE_LAUNCH

/* Copies bytes on the device even while an error sticks, to undo what a failed call changed. */
void copy_regardless(neap_ctx *ctx, void *to, void *from, size_t bytes);

/* A download has arrived after context_synchronize. */
void launch_transfer(neap_ctx *ctx, struct transfer transfer);

/* The same as a device_call's `run`, whose arguments are the transfer. */
void run_transfer(struct device *device, const void *args, void *scratch);

/* That of a call from the current frame. */
struct kernel_site kernel_site(const neap_ctx *ctx, const struct kernel_kind *kind);

/* Lends the arena's idle end to a call that has scratch, for as long as it runs. */
void make_call(neap_ctx *ctx, const struct device_call *call);

/* Makes the call on an idle device, waits for it, and tells the observers how long it took. */
void time_call(neap_ctx *ctx, const struct device_call *call, struct kernel_site site);

#endif
