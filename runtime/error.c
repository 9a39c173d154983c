/* The sticky error. */
#include "runtime/error.h"

#include "runtime/context.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdlib.h>

/* The end of a path says the most, and must leave room for the cause. */
enum { LONGEST_PATH_SHOWN = MESSAGE_BYTES / 4 };

__attribute__((format(printf, 5, 0))) static void raise_error(neap_ctx *ctx, neap_status status,
                                                              const char *path, const char *op,
                                                              const char *format, va_list values) {
    if (!is_healthy(ctx))
        return;
    size_t length = strlen(path);
    size_t cut = length > LONGEST_PATH_SHOWN ? length - LONGEST_PATH_SHOWN : 0;
    int used = snprintf(ctx->message, MESSAGE_BYTES, "%s%s%s%s%s", cut ? "..." : "", path + cut,
                        length ? ": " : "", op ? op : "", op ? " " : "");
    (void)vsnprintf(ctx->message + used, MESSAGE_BYTES - (size_t)used, format, values);
    ctx->status = status;
    ctx->error_count++;
}

static const char *running_path(const neap_ctx *ctx) {
    return ctx ? ctx->frame->path : "";
}

bool fail(neap_ctx *ctx, neap_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    raise_error(ctx, status, running_path(ctx), NULL, format, values);
    va_end(values);
    return false;
}

bool fail_at(neap_ctx *ctx, const char *path, neap_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    raise_error(ctx, status, path, NULL, format, values);
    va_end(values);
    return false;
}

bool fail_op(neap_ctx *ctx, neap_status status, const char *format, ...) {
    const char *op = ctx && ctx->frame->op ? ctx->frame->op : "the call";
    va_list values;
    va_start(values, format);
    raise_error(ctx, status, running_path(ctx), op, format, values);
    va_end(values);
    return false;
}

void neap_fail(neap_ctx *ctx, const char *format, ...) {
    va_list values;
    va_start(values, format);
    raise_error(ctx, NEAP_ERROR_USER, running_path(ctx), ctx ? ctx->frame->op : NULL,
                format ? format : "failed", values);
    va_end(values);
}

void error_withdraw(neap_ctx *ctx) {
    ctx->status = NEAP_OK;
    ctx->message[0] = '\0';
    ctx->error_count--;
}

neap_status neap_error(const neap_ctx *ctx) {
    return ctx ? ctx->status : NEAP_ERROR_MEMORY;
}

const char *neap_message(const neap_ctx *ctx) {
    return ctx ? ctx->message : "there is no context: the host is out of memory";
}

neap_status neap_recover(neap_ctx *ctx) {
    if (!ctx || ctx->status == NEAP_OK || !ctx->opened || ctx->frame != &ctx->top_frame)
        return neap_error(ctx);
    /* Queued work may yet raise a fault, which belongs to the error that is being cleared. */
    context_synchronize(ctx);
    ctx->status = NEAP_OK;
    ctx->message[0] = '\0';
    fault_clear(ctx);
    return ctx->status;
}

static void *or_fail(neap_ctx *ctx, void *memory) {
    if (!memory)
        fail(ctx, NEAP_ERROR_MEMORY, "the host is out of memory");
    return memory;
}

void *host_allocate(neap_ctx *ctx, size_t count, size_t size) {
    return or_fail(ctx, calloc(count ? count : 1, size ? size : 1));
}

char *host_duplicate(neap_ctx *ctx, const char *text) {
    return or_fail(ctx, strdup(text));
}

void host_trim(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void *host_grow(neap_ctx *ctx, void *array, size_t count, size_t size) {
    bool is_full = (count & (count - 1)) == 0; /* capacities are powers of two */
    return is_full ? or_fail(ctx, reallocarray(array, count ? 2 * count : 1, size)) : array;
}
