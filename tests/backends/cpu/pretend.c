/* In a file of its own, since the library's private names clash with the tests'. */
#include "tests/backends/cpu/pretend.h"

#include "runtime/context.h"

void pretend_bf16_instructions(neap_ctx *ctx, bool are_present) {
    ctx->device->fast_precisions = are_present ? NEAP_BIT(NEAP_PRECISION_BF16) : 0;
}

static struct idle_use idle_use;
static struct kernels unwatched;

static void watched_matmul(struct device *device, const struct matmul_args *args, void *scratch) {
    enum { MARK = 0x5A };
    idle_use = (struct idle_use){.lent = device->idle.bytes};
    for (size_t i = 1; i <= idle_use.lent; i++)
        *(device->idle.end - i) = MARK;
    unwatched.matmul.run(device, args, scratch);
    for (size_t i = 1; i <= idle_use.lent; i++)
        idle_use.written += *(device->idle.end - i) != MARK;
}

const struct idle_use *watch_idle_memory(neap_ctx *ctx) {
    unwatched = ctx->device->kernels;
    ctx->device->kernels.matmul.run = watched_matmul;
    return &idle_use;
}
