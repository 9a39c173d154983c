/* Writes traces in Chrome's Trace Event format, which Perfetto reads. */
#include "neap/trace.h"

#include "io/replacement.h"
#include "io/text/escape.h"
#include "runtime/context.h"
#include "runtime/observer.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { BUFFER_BYTES = 64 << 10, LONGEST_PIECE = 256, PHASE_TRACK = 1, OP_TRACK };

static const char *const counter_names[] = {
    [NEAP_MEMORY_WEIGHTS] = "weights",     [NEAP_MEMORY_GRADIENTS] = "gradients",
    [NEAP_MEMORY_OPTIMIZER] = "optimizer", [NEAP_MEMORY_ACTIVATIONS] = "activations",
    [NEAP_MEMORY_WORKSPACE] = "workspace", [NEAP_MEMORY_ARENA] = "arena"};

/* Times are nanoseconds since the trace began. */
struct trace {
    struct resource resource;
    struct observer observer;
    struct replacement file;
    char *path;
    int64_t origin, kernel_start, kernel_end;
    const char *phase; /* of the latest kernel, or NULL */
    int64_t phase_start;
    int64_t counters[COUNT_OF(counter_names)]; /* as last written */
    size_t used;
    char buffer[BUFFER_BYTES];
};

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

static void put_piece(const char *bytes, size_t count, void *trace) {
    put(trace, "%.*s", (int)count, bytes);
}

static void put_string(struct trace *trace, const char *text) {
    write_json_string(text, strlen(text), put_piece, trace);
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

static void end_phase(struct trace *trace) {
    if (!trace->phase)
        return;
    put_span(trace, PHASE_TRACK, trace->phase, trace->phase_start);
    put(trace, "}");
}

static void saw_kernel(struct observer *observer, const struct kernel_run *run) {
    struct trace *trace = CONTAINER_OF(observer, struct trace, observer);
    const struct kernel_site *site = &run->site;
    trace->kernel_start = run->start - trace->origin;
    if (!trace->phase || strcmp(site->phase, trace->phase) != 0) {
        end_phase(trace);
        trace->phase = site->phase;
        trace->phase_start = trace->kernel_start;
    }
    trace->kernel_end = run->end - trace->origin;
    put_span(trace, OP_TRACK, site->op, trace->kernel_start);
    put(trace, ",\"cat\":\"%s\",\"args\":{\"tasks\":%d,\"kernel\":\"%s\",\"layer\":", site->phase,
        run->tasks, site->kind->name);
    put_string(trace, site->layer);
    put(trace, "}}");
    put_counters(trace);
}

static void finish(struct trace *trace) {
    end_phase(trace);
    put(trace, "\n]}\n");
    flush(trace);
    replacement_finish(&trace->file);
}

static void trace_destroy(struct resource *resource) {
    struct trace *trace = CONTAINER_OF(resource, struct trace, resource);
    if (observer_remove(trace->file.ctx, &trace->observer))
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
    else if (context_find(ctx, trace_destroy))
        fail(ctx, NEAP_ERROR_ARGUMENT, "a trace is running already: end it first");
    struct trace *trace = is_healthy(ctx) ? host_allocate(ctx, 1, sizeof *trace) : NULL;
    if (!trace)
        return neap_error(ctx);
    trace->file.ctx = ctx;
    trace->path = host_duplicate(ctx, path);
    if (!trace->path || !replacement_begin(&trace->file, ctx, trace->path, FOLLOW_LINK)) {
        trace_destroy(&trace->resource);
        return neap_error(ctx);
    }
    put_header(trace, ctx->device->name);
    trace->origin = clock_nanoseconds();
    static const struct observer_type type = {.ran = saw_kernel, .needs_host_code = true};
    observer_add(ctx, &trace->observer, &type);
    context_own(ctx, &trace->resource, trace_destroy);
    return NEAP_OK;
}

neap_status neap_trace_end(neap_ctx *ctx) {
    struct resource *trace = context_find(ctx, trace_destroy);
    if (trace)
        context_destroy(ctx, trace);
    return neap_error(ctx);
}
