/* Writes traces in Chrome's Trace Event format, which Perfetto reads. */
#include "neap/trace.h"

#include "io/replacement.h"
#include "io/utf8.h"
#include "tensor/context.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>

enum { BUFFER_BYTES = 64 << 10, LONGEST_PIECE = 256, PHASE_TRACK = 1, OP_TRACK };

static const char *const counter_names[] = {
    [NEAP_MEMORY_WEIGHTS] = "weights",     [NEAP_MEMORY_GRADIENTS] = "gradients",
    [NEAP_MEMORY_OPTIMIZER] = "optimizer", [NEAP_MEMORY_ACTIVATIONS] = "activations",
    [NEAP_MEMORY_WORKSPACE] = "workspace", [NEAP_MEMORY_ARENA] = "arena"};

/* Times are nanoseconds since the trace began. */
struct trace {
    struct resource resource;
    struct kernel_observer observer;
    struct replacement file;
    char *path;
    int64_t origin, kernel_start, kernel_end;
    const char *phase; /* of the latest kernel, or NULL */
    int64_t phase_start;
    int64_t counters[COUNT_OF(counter_names)]; /* as last written */
    size_t used;
    char buffer[BUFFER_BYTES];
};

static int64_t now(const struct trace *trace) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec - trace->origin;
}

static void flush(struct trace *trace) {
    if (is_healthy(trace->file.ctx))
        replacement_write(&trace->file, trace->buffer, trace->used);
    trace->used = 0;
}

__attribute__((format(printf, 2, 3))) static void put(struct trace *trace, const char *format,
                                                      ...) {
    if (trace->used > BUFFER_BYTES - LONGEST_PIECE)
        flush(trace);
    va_list values;
    va_start(values, format);
    trace->used += (size_t)vsnprintf(trace->buffer + trace->used, LONGEST_PIECE, format, values);
    va_end(values);
}

/* Users name layers and ops, with bytes that need not be UTF-8. */
static void put_string(struct trace *trace, const char *text) {
    put(trace, "\"");
    while (*text) {
        const char *start = text;
        uint32_t code_point;
        if (!utf8_next(&text, &code_point)) {
            put(trace, "\\ufffd");
            text = start + 1;
        } else if (code_point < ' ' || code_point == '"' || code_point == '\\') {
            put(trace, "\\u%04" PRIx32, code_point);
        } else {
            put(trace, "%.*s", (int)(text - start), start);
        }
    }
    put(trace, "\"");
}

/* In microseconds, and without the locale's decimal comma. */
static void put_time(struct trace *trace, const char *key, int64_t time) {
    put(trace, ",\"%s\":%" PRId64 ".%03d", key, time / 1000, (int)(time % 1000));
}

/* Leaves the event's object open. */
static void put_span(struct trace *trace, int track, const char *name, int64_t start) {
    put(trace, ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":%d,\"name\":", track);
    put_string(trace, name);
    put_time(trace, "ts", start);
    put_time(trace, "dur", trace->kernel_end - start);
}

static void put_counters(struct trace *trace) {
    for (int kind = 0; kind < COUNT_OF(counter_names); kind++) {
        int64_t bytes = neap_live_bytes(trace->file.ctx, (neap_memory_kind)kind);
        if (!counter_names[kind] || bytes == trace->counters[kind])
            continue;
        trace->counters[kind] = bytes;
        put(trace, ",\n{\"ph\":\"C\",\"pid\":1,\"name\":\"%s\"", counter_names[kind]);
        put_time(trace, "ts", trace->kernel_start);
        put(trace, ",\"args\":{\"bytes\":%" PRId64 "}}", bytes);
    }
}

/* The outermost public call that is running has its name in the top frame. */
static const char *phase_of(const neap_ctx *ctx, const char *kernel) {
    static const char *const updating[] = {"square_sum", "update", "adafactor"};
    for (int i = 0; i < COUNT_OF(updating); i++)
        if (strcmp(kernel, updating[i]) == 0)
            return "update";
    if (ctx->frame->replaying)
        return "replay";
    return ctx->top_frame.op && strcmp(ctx->top_frame.op, "backward") == 0 ? "backward" : "forward";
}

static void end_phase(struct trace *trace) {
    if (!trace->phase)
        return;
    put_span(trace, PHASE_TRACK, trace->phase, trace->phase_start);
    put(trace, "}");
}

static int64_t time_when_idle(const struct trace *trace) {
    struct device *device = trace->file.ctx->device;
    device->backend->synchronize(device);
    return now(trace);
}

static void before_kernel(struct kernel_observer *observer) {
    struct trace *trace = CONTAINER_OF(observer, struct trace, observer);
    trace->kernel_start = time_when_idle(trace);
}

static void after_kernel(struct kernel_observer *observer, const char *kernel) {
    struct trace *trace = CONTAINER_OF(observer, struct trace, observer);
    const neap_ctx *ctx = trace->file.ctx;
    int64_t end = time_when_idle(trace);
    const char *phase = phase_of(ctx, kernel);
    if (!trace->phase || strcmp(phase, trace->phase) != 0) {
        end_phase(trace);
        trace->phase = phase;
        trace->phase_start = trace->kernel_start;
    }
    trace->kernel_end = end;
    put_span(trace, OP_TRACK, ctx->frame->op ? ctx->frame->op : kernel, trace->kernel_start);
    put(trace, ",\"cat\":\"%s\",\"args\":{\"kernel\":\"%s\",\"layer\":", phase, kernel);
    put_string(trace, ctx->frame->path);
    put(trace, "}}");
    put_counters(trace);
}

static void finish(struct trace *trace) {
    trace->file.ctx->observer = NULL;
    end_phase(trace);
    put(trace, "\n]}\n");
    flush(trace);
    replacement_finish(&trace->file);
}

static void trace_destroy(struct resource *resource) {
    struct trace *trace = CONTAINER_OF(resource, struct trace, resource);
    if (trace->file.ctx->observer == &trace->observer)
        finish(trace);
    free(trace->path);
    free(trace);
}

static void put_header(struct trace *trace, const char *device) {
    put(trace, "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n");
    put(trace, "{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\",\"args\":{\"name\":\"%s\"}}",
        device);
    for (int track = PHASE_TRACK; track <= OP_TRACK; track++)
        put(trace,
            ",\n{\"ph\":\"M\",\"pid\":1,\"tid\":%d,\"name\":\"thread_name\","
            "\"args\":{\"name\":\"%s\"}}",
            track, track == OP_TRACK ? "ops" : "phases");
}

neap_status neap_trace_begin(neap_ctx *ctx, const char *path) {
    if (!path || !*path)
        fail(ctx, NEAP_ERROR_ARGUMENT, "a trace's path cannot be %s", path ? "empty" : "NULL");
    else if (ctx && ctx->observer)
        fail(ctx, NEAP_ERROR_ARGUMENT, "a trace is running already: end it first");
    struct trace *trace = is_healthy(ctx) ? host_allocate(ctx, 1, sizeof *trace) : NULL;
    if (!trace)
        return neap_error(ctx);
    trace->file.ctx = ctx;
    trace->path = host_duplicate(ctx, path);
    if (!trace->path || !replacement_begin(&trace->file, ctx, trace->path)) {
        trace_destroy(&trace->resource);
        return neap_error(ctx);
    }
    put_header(trace, ctx->device->name);
    trace->origin = now(trace);
    trace->observer = (struct kernel_observer){before_kernel, after_kernel};
    ctx->observer = &trace->observer;
    context_own(ctx, &trace->resource, trace_destroy);
    return NEAP_OK;
}

neap_status neap_trace_end(neap_ctx *ctx) {
    if (ctx && ctx->observer)
        context_destroy(ctx, &CONTAINER_OF(ctx->observer, struct trace, observer)->resource);
    return neap_error(ctx);
}
