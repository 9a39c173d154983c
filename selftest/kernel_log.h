/* Watches the self-test's kernels: which ran, on what library, and which to blame for a failure. */
#ifndef NEAP_SELFTEST_KERNEL_LOG_H
#define NEAP_SELFTEST_KERNEL_LOG_H

#include "neap/device_check.h"
#include "runtime/observer.h"
#include "selftest/verdict.h"

#define KERNEL_INDEX(name, arguments, ...) KERNEL_INDEX_##name,
enum { FOR_EACH_KERNEL(KERNEL_INDEX) KERNEL_COUNT };
#undef KERNEL_INDEX

enum { MOST_KERNEL_USES = 4 * KERNEL_COUNT };

/* A bit for each kernel. */
typedef uint64_t kernel_set;

struct kernel_list {
    char text[KERNEL_COUNT * 32];
};

/* "map, reduce". */
struct kernel_list list_kernels(kernel_set kernels);

struct kernel_log {
    struct observer observer;
    const neap_ctx *watched; /* or NULL */
    const neap_check_device_options *options;
    const char *test;

    /* In the running trial. The last has the kernel during which the device reported a failure. */
    kernel_set forward, backward, broken;

    int passes[KERNEL_COUNT], failures[KERNEL_COUNT]; /* of the trials that each ran in */
    neap_kernel_use uses[MOST_KERNEL_USES];
    int use_count;
};

/* Watches one context at a time, from when it has opened until before it closes. */
void kernel_log_watch(struct kernel_log *log, neap_ctx *ctx);
void kernel_log_unwatch(struct kernel_log *log, neap_ctx *ctx);

void kernel_log_begin_test(struct kernel_log *log, const char *name);

/* Returns the kernels that may have caused the trial's failure, if it has one. */
kernel_set kernel_log_end_trial(struct kernel_log *log, const struct verdict *verdict);

/* Those among `kernels` whose trials have failed most often. */
kernel_set kernel_log_suspects(const struct kernel_log *log, kernel_set kernels);

kernel_set kernel_log_unused(const struct kernel_log *log);

/* Orders the uses as FOR_EACH_KERNEL does, and a kernel's by their calls. */
void kernel_log_sort(struct kernel_log *log);

#endif
