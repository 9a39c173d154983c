/* Sets contexts up and takes them down, and reports their memory. */
#include "runtime/context.h"

#include "backends/kernels/math/element.h"
#include "runtime/devices/devices.h"
#include "runtime/hash.h"
#include "runtime/memory/guard.h"

#include <inttypes.h>
#include <stdlib.h>

const char *neap_version(void) {
    return NEAP_VERSION_TEXT;
}

bool budget_check(neap_ctx *ctx, int64_t budget) {
    return budget == NEAP_NO_BUDGET || (budget >= NEAP_MIN_BUDGET && budget <= NEAP_MAX_BUDGET) ||
           fail(ctx, NEAP_ERROR_ARGUMENT,
                "a budget of %" PRId64 " bytes is not between 4 KiB and 1 PiB; write "
                "NEAP_GIB(4) rather than 4 << 30, which overflows an int",
                budget);
}

static bool check_options(neap_ctx *ctx, const neap_open_options *options) {
    if (!budget_check(ctx, options->budget))
        return false;
    if (options->threads < 0 || options->threads > NEAP_MAX_THREADS)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "threads must be from 0 (every core) to %d, got %d",
                    NEAP_MAX_THREADS, options->threads);
    if (!is_float(options->dtype))
        return fail(ctx, NEAP_ERROR_DTYPE, "the dtype of parameters must be f32 or f64, got %s",
                    neap_dtype_name(options->dtype));
    return precision_check(ctx, options->precision);
}

/* Once the user has closed the context, and the last of its loans is back. */
static void release_memory(struct keeper *keeper) {
    neap_ctx *ctx = CONTAINER_OF(keeper, neap_ctx, lender.keeper);
    loans_collect(ctx);
    arena_close(&ctx->arena);
    device_close(ctx->device, ctx->plugin);
    free(ctx);
}

void context_init(neap_ctx *ctx) {
    ctx->top_frame = (struct frame){
        .id = ++ctx->frame_count, .path = "", .op = "open", .window = {0, 1}, .training = true};
    ctx->frame = &ctx->top_frame;
    ctx->lender.keeper = (struct keeper){.holders = 1, .release = release_memory};
}

bool context_configure(neap_ctx *ctx, const neap_open_options *options) {
    if (!check_options(ctx, options))
        return false;
    ctx->budget = options->budget;
    ctx->seed = options->seed;
    ctx->dtype = options->dtype;
    ctx->top_frame.precision = options->precision;
    ctx->top_frame.key = neap_make_key(options->seed);
    return !options->guard_memory || guards_open(ctx);
}

bool context_start(neap_ctx *ctx) {
    int64_t memory = ctx->device->memory_bytes;
    int64_t limit = ctx->budget < memory ? ctx->budget : memory;
    if (!arena_open(&ctx->arena, ctx->device,
                    (size_t)(lacks_values(ctx) ? NEAP_MAX_BUDGET : limit))) {
        device_check(ctx);
        return fail(ctx, NEAP_ERROR_MEMORY,
                    "%s is out of memory: no addresses are left for an arena", ctx->device->name);
    }
    struct sync *sync = &ctx->sync;
    return mirror_open(ctx, &sync->fault_mirror, &sync->fault, sizeof sync->fault);
}

void context_destroy_resources(neap_ctx *ctx) {
    guards_close(ctx); /* nobody is left to hear of a fault */
    while (ctx->sync.mirrors)
        mirror_close(ctx, ctx->sync.mirrors);
    while (ctx->resources)
        context_destroy(ctx, ctx->resources);
}

void context_close(neap_ctx *ctx) {
    pager_close(ctx);
    free(ctx->shadowed);
    free(ctx->undo.entries);
    lender_close(ctx);
}

uint64_t context_hash_settings(const neap_ctx *ctx) {
    uint64_t hash = hash_bytes(0, &ctx->settings, sizeof ctx->settings);
    for (const struct resource *each = ctx->resources; each; each = each->next)
        if (each->hash_settings)
            hash = each->hash_settings(each, hash);
    return hash;
}

void context_own(neap_ctx *ctx, struct resource *resource, void (*destroy)(struct resource *)) {
    *resource = (struct resource){.next = ctx->resources, .destroy = destroy};
    ctx->resources = resource;
}

struct resource *context_find(const neap_ctx *ctx, void (*destroy)(struct resource *)) {
    struct resource *resource = ctx ? ctx->resources : NULL;
    while (resource && resource->destroy != destroy)
        resource = resource->next;
    return resource;
}

void context_destroy(neap_ctx *ctx, struct resource *resource) {
    struct resource **link = &ctx->resources;
    while (*link != resource)
        link = &(*link)->next;
    *link = resource->next;
    resource->destroy(resource);
}

static int64_t figure(const neap_ctx *ctx, const int64_t *tallies, neap_memory_kind kind) {
    if (kind == NEAP_MEMORY_ARENA)
        return (int64_t)ctx->arena.held;
    return (unsigned)kind < ARENA_TALLIES ? tallies[kind] : 0;
}

int64_t neap_live_bytes(const neap_ctx *ctx, neap_memory_kind kind) {
    return ctx ? figure(ctx, ctx->arena.live, kind) : 0;
}

int64_t neap_peak_bytes(const neap_ctx *ctx, neap_memory_kind kind) {
    return ctx ? figure(ctx, ctx->arena.peak, kind) : 0;
}

void neap_reset_peaks(neap_ctx *ctx) {
    if (ctx)
        memcpy(ctx->arena.peak, ctx->arena.live, sizeof ctx->arena.peak);
}
