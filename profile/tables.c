/* Prints a profile for people. */
#include "profile/profile.h"

#include "io/text/utf8.h"
#include "runtime/context.h"
#include "runtime/options.h"

#include <errno.h>
#include <inttypes.h>

DEFINE_OPTIONS(print_profile, NEAP_PRINT_PROFILE_OPTIONS)

struct table {
    neap_ctx *ctx;
    FILE *stream;
    neap_print_profile_options options;
    neap_profile_row total;
};

/* Users name layers and ops, with bytes that need not be UTF-8 and might command a terminal. */
static void put_name(FILE *stream, const char *name) {
    while (*name) {
        const char *start = name;
        uint32_t code;
        if (utf8_next(&name, &code) && code >= ' ' && (code < 0x7F || code > 0x9F)) {
            (void)fwrite(start, 1, (size_t)(name - start), stream);
        } else {
            (void)fputs("\xEF\xBF\xBD", stream);
            name += name == start;
        }
    }
}

static void put_rate(FILE *stream, double count, double seconds) {
    if (count > 0 && seconds > 0)
        (void)fprintf(stream, " %8.1f", 1e-9 * count / seconds);
    else
        (void)fprintf(stream, " %8s", "-");
}

static void put_time(const struct table *table, double seconds) {
    double whole = table->total.seconds + table->total.host_seconds;
    (void)fprintf(table->stream, "%10.3f %5.1f%%", 1e3 * seconds / (double)table->options.steps,
                  whole > 0 ? 100 * seconds / whole : 0);
}

static void put_figures(const struct table *table, const neap_profile_row *row) {
    double steps = (double)table->options.steps;
    put_time(table, row->seconds);
    (void)fprintf(table->stream, " %8.3f %8.7g", 1e3 * row->host_seconds / steps,
                  round(10 * (double)row->calls / steps) / 10);
    put_rate(table->stream, row->flops, row->seconds);
    put_rate(table->stream, row->bytes, row->seconds);
    if (row->tasks > 0)
        (void)fprintf(table->stream, " %5.0f", row->tasks);
    else
        (void)fprintf(table->stream, " %5s", "-");
}

static void put_row(const struct table *table, const neap_profile_row *row) {
    put_figures(table, row);
    (void)fprintf(table->stream, "  %-*s", row->layer || row->op ? 10 : 0, row->phase);
    if (row->layer)
        put_name(table->stream, *row->layer ? row->layer : "(no layer)");
    if (row->op)
        put_name(table->stream, row->op);
    if (row->op && strcmp(row->op, row->kernel) != 0)
        (void)fprintf(table->stream, ": %s", row->kernel);
    (void)fputc('\n', table->stream);
}

static void put_heading(const struct table *table, const char *heading) {
    (void)fprintf(table->stream, "%10s %6s %8s %8s %8s %8s %5s  %s\n", "ms", "share", "host ms",
                  "calls", "GFLOP/s", "GB/s", "tasks", heading);
}

static void put_view(const struct table *table, neap_profile_view view, const char *heading) {
    put_heading(table, heading);
    neap_profile_row rest = {0};
    int64_t count = 0;
    for (const neap_profile_row *row; (row = neap_profile_row_at(table->ctx, view, count)); count++)
        if (count < table->options.rows)
            put_row(table, row);
        else
            profile_row_add(&rest, row);
    if (rest.calls > 0) {
        put_figures(table, &rest);
        (void)fprintf(table->stream, "  %" PRId64 " more\n", count - table->options.rows);
    }
}

/* Leaves out neap's own kernels where nothing faster was passed over, and has no limit on rows. */
static void put_libraries(const struct table *table) {
    const neap_profile_row *row;
    bool has_heading = false;
    for (int64_t i = 0; (row = neap_profile_row_at(table->ctx, NEAP_PROFILE_BY_LIBRARY, i)); i++) {
        if (strcmp(row->library, OWN_KERNELS) == 0 && !*row->passed_over)
            continue;
        if (!has_heading) {
            (void)fputc('\n', table->stream);
            put_heading(table, "kernel: library");
        }
        has_heading = true;
        put_figures(table, row);
        (void)fprintf(table->stream, "  %s: %s%s%s\n", row->kernel, row->library,
                      *row->passed_over ? "; passed over " : "", row->passed_over);
    }
}

static void put_tables(const struct table *table) {
    put_view(table, NEAP_PROFILE_BY_PHASE, "phase");
    put_time(table, table->total.host_seconds);
    (void)fprintf(table->stream, "%44s%s\n", "", "the host, between kernels");
    neap_profile_row all = table->total;
    all.phase = "total";
    all.seconds += all.host_seconds;
    put_row(table, &all);
    (void)fputc('\n', table->stream);
    put_view(table, NEAP_PROFILE_BY_OP, "phase     op: kernel");
    (void)fputc('\n', table->stream);
    put_view(table, NEAP_PROFILE_BY_LAYER, "phase     layer");
    put_libraries(table);
}

static bool check_table(const struct table *table) {
    if (!table->stream)
        return fail(table->ctx, NEAP_ERROR_ARGUMENT, "a profile got no stream to print to");
    return (table->options.steps > 0 && table->options.rows > 0) ||
           fail(table->ctx, NEAP_ERROR_ARGUMENT,
                "a profile wants 1 or more steps and rows, got %" PRId64 " and %" PRId64,
                table->options.steps, table->options.rows);
}

neap_status neap_print_profile_with(neap_ctx *ctx, FILE *stream,
                                    const neap_print_profile_options *given) {
    struct table table = {.ctx = ctx, .stream = stream};
    if (!is_healthy(ctx) || !read_print_profile_options(ctx, given, &table.options) ||
        !check_table(&table))
        return neap_error(ctx);
    const neap_profile_row *total = neap_profile_row_at(ctx, NEAP_PROFILE_TOTAL, 0);
    if (total) {
        table.total = *total;
        put_tables(&table);
    } else if (is_healthy(ctx)) {
        (void)fputs("the profile is empty\n", stream);
    }
    if (fflush(stream) != 0 || ferror(stream))
        fail(ctx, NEAP_ERROR_FILE, "a profile could not be printed: %s", strerror(errno));
    return neap_error(ctx);
}
