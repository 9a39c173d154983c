/* Opens and closes contexts. This is the one place that knows every folder's part of one. */
#include "backends/host/host.h"
#include "budget/absent_gpu.h"
#include "budget/dry_run.h"
#include "distributed/status.h"
#include "runtime/devices/devices.h"
#include "runtime/options.h"

#include <inttypes.h>
#include <stdlib.h>

DEFINE_OPTIONS(open, NEAP_OPEN_OPTIONS)

/* Stands in for the device, or for a GPU that does not open. */
static struct device *open_dry(const char *name, struct device_request request, void **plugin,
                               char why[DEVICE_TEXT_BYTES]) {
    struct device *real = device_open(name, request, plugin, why);
    if (!real && names_backend(name, "cuda"))
        real = device_open_on(&absent_gpu_backend, name, request, why);
    return real ? dry_device_open(real, why) : NULL;
}

static bool open_device(neap_ctx *ctx, const neap_open_options *options) {
    const char *name = options->device ? options->device : "cpu";
    char why[DEVICE_TEXT_BYTES] = "";
    struct device_request request = {.threads = options->threads};
    if (!team_admit(ctx, &request))
        return false;
    ctx->device = (options->dry ? open_dry : device_open)(name, request, &ctx->plugin, why);
    if (!ctx->device)
        return fail(ctx, NEAP_ERROR_DEVICE, "cannot open device '%.64s': %s", name, why);
    return !options->dry || watch_dry_context(ctx);
}

/* Beside a GPU that is absent, the host is another one too. */
static bool open_stores(neap_ctx *ctx, const neap_open_options *options) {
    struct pager *pager = &ctx->pager;
    int64_t most = options->host_budget;
    if (most < 0 || most > NEAP_MAX_BUDGET)
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "a host budget of %" PRId64 " bytes is not between 0 and 1 PiB", most);
    if (most == 0)
        most = ctx->device->memory_bytes > 0 ? host_memory_bytes() / 2 : NEAP_MAX_BUDGET;
    if (ctx->device->queued && most >= DISK_PAGE_BYTES)
        store_open(&pager->stores[STORE_HOST], (size_t)most);
    pager->gives_homes = options->budget != NEAP_NO_BUDGET;
    return !options->offload || store_open_disk(ctx, &pager->stores[STORE_DISK], options->offload);
}

neap_ctx *neap_open_with(const neap_open_options *given) {
    struct team_context *whole = calloc(1, sizeof *whole);
    neap_ctx *ctx = (neap_ctx *)whole;
    if (!ctx)
        return NULL;
    context_init(ctx);
    neap_open_options options;
    if (!read_open_options(ctx, given, &options))
        return ctx;
    whole->team = options.team;
    if (options.offload && options.budget == NEAP_NO_BUDGET) /* then it is the device's memory */
        options.budget = NEAP_MAX_BUDGET;
    ctx->opened = context_configure(ctx, &options) && handles_open(ctx) &&
                  open_device(ctx, &options) && context_start(ctx) && open_stores(ctx, &options);
    ctx->top_frame.op = NULL;
    return ctx;
}

void neap_close(neap_ctx *ctx) {
    if (!ctx)
        return;
    if (ctx->frame != &ctx->top_frame || ctx->sandbox) {
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "the context cannot close while a layer or a loss is running");
        return;
    }
    share_error(ctx);
    context_destroy_resources(ctx);
    handles_close(ctx);
    context_close(ctx);
}
