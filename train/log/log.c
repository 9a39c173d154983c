/* A log's folder: an event file for each process that has written there, and the page. */
#include "io/access.h"
#include "io/replacement.h"
#include "optim/optim.h"
#include "runtime/observer.h"
#include "runtime/options.h"
#include "train/log/page.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PAGE_INTERVAL = 2000000000 }; /* nanoseconds */

DEFINE_OPTIONS(logger, NEAP_LOGGER_OPTIONS)

struct neap_logger {
    struct resource resource;
    neap_ctx *ctx;
    struct file_path events_path, page_path;
    FILE *events;
    struct curves curves;
    char *title, *tables; /* the second is HTML */
    int64_t drawn_at;
    bool is_final; /* the page has every point, and does not reload */
};

static bool close_text(neap_ctx *ctx, FILE *text) {
    bool is_whole = text && !ferror(text);
    return (text && fclose(text) == 0 && is_whole) ||
           fail(ctx, NEAP_ERROR_MEMORY, "the host has no memory for a log's page");
}

static void draw_page(neap_logger *log, bool is_final) {
    char *html = NULL;
    size_t length = 0;
    FILE *page = open_memstream(&html, &length);
    if (page) {
        page_write_head(page, log->title, !is_final);
        page_write_charts(page, &log->curves);
        (void)fputs(log->tables, page);
    }
    struct replacement file;
    if (close_text(log->ctx, page) &&
        replacement_begin(&file, log->ctx, log->page_path.text, REPLACE_LINK)) {
        replacement_write(&file, html, length);
        replacement_finish(&file);
    }
    free(html);
    log->is_final = is_final;
    log->drawn_at = clock_nanoseconds();
}

static void destroy_log(struct resource *resource) {
    neap_logger *log = CONTAINER_OF(resource, neap_logger, resource);
    if (log->events) {
        if (!log->is_final)
            neap_logger_flush(log);
        (void)fclose(log->events);
    }
    curves_free(&log->curves);
    free(log->title);
    free(log->tables);
    free(log);
}

/* TensorBoard reads the files in the order of their names. */
static struct file_path events_path(const char *folder, int number) {
    char name[NAME_MAX];
    (void)snprintf(name, sizeof name, "events.out.tfevents.neap.%06d", number);
    return path_within(folder, name);
}

static bool read_events(neap_logger *log, const char *path) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return fail_errno(log->ctx, path, "open");
    struct event event;
    while (event_read(file, &event) && curves_follow(log->ctx, &log->curves, &event))
        continue;
    (void)fclose(file);
    return is_healthy(log->ctx);
}

/* Reads or removes the earlier files, and names the next. */
static bool take_over(neap_logger *log, const char *folder, const neap_logger_options *options) {
    bool has_events = path_exists(events_path(folder, 1).text), is_new = options->after_step == 0;
    if (!options->overwrite && (has_events ? is_new : path_exists(log->page_path.text)))
        return fail_at(log->ctx, folder, NEAP_ERROR_FILE,
                       "already holds %s: choose another folder, or overwrite it",
                       has_events ? "a log" : "an " NEAP_LOGGER_PAGE_NAME);
    int number = 1;
    for (; path_exists(events_path(folder, number).text); number++) {
        struct file_path path = events_path(folder, number);
        if (is_new ? unlink(path.text) != 0 && !fail_errno(log->ctx, path.text, "remove")
                   : !read_events(log, path.text))
            return false;
    }
    log->events_path = events_path(folder, is_new ? 1 : number);
    return true;
}

static bool add_event(neap_logger *log, const struct event *event) {
    return curves_follow(log->ctx, &log->curves, event) &&
           (event_write(log->events, event) ||
            fail_errno(log->ctx, log->events_path.text, "write"));
}

static bool begin_events(neap_logger *log, int64_t after_step) {
    log->events = fopen(log->events_path.text, "wbxe");
    if (!log->events)
        return fail_errno(log->ctx, log->events_path.text, "create");
    return add_event(log, &(struct event){.kind = EVENT_VERSION}) &&
           add_event(log, &(struct event){EVENT_START, .step = after_step + 1});
}

static bool copy_texts(neap_logger *log, const neap_logger_options *options) {
    size_t length = 0;
    FILE *tables = open_memstream(&log->tables, &length);
    if (tables)
        page_write_tables(tables, options);
    log->title = host_duplicate(log->ctx, options->title ? options->title : "neap");
    return close_text(log->ctx, tables) && log->title;
}

static bool check_options(neap_ctx *ctx, const neap_logger_options *options) {
    if (options->after_step < 0 || options->after_step == INT64_MAX)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a log's .after_step must be a count of steps");
    bool is_whole = options->option_count == 0 || (options->option_count > 0 && options->options);
    for (int64_t i = 0; is_whole && i < options->option_count; i++)
        is_whole = options->options[i].key && options->options[i].value;
    return is_whole || fail(ctx, NEAP_ERROR_ARGUMENT,
                            "a log's .options needs a key and a value for each of its count");
}

neap_logger *neap_logger_open_with(neap_ctx *ctx, const char *folder,
                                   const neap_logger_options *given) {
    neap_logger_options options;
    if (!ctx || !is_healthy(ctx) || !read_logger_options(ctx, given, &options) ||
        !check_options(ctx, &options) || !make_folder(ctx, folder))
        return NULL;
    neap_logger *log = host_allocate(ctx, 1, sizeof *log);
    if (!log)
        return NULL;
    log->ctx = ctx;
    log->page_path = path_within(folder, NEAP_LOGGER_PAGE_NAME);
    context_own(ctx, &log->resource, destroy_log);
    if (copy_texts(log, &options) && take_over(log, folder, &options) &&
        begin_events(log, options.after_step))
        draw_page(log, false);
    return is_healthy(ctx) ? log : NULL;
}

static bool is_name(const char *name) {
    size_t length = 0;
    while (name && name[length] >= ' ' && name[length] <= '~')
        length++;
    return length > 0 && length <= NEAP_MAX_CURVE_NAME && !name[length];
}

static void add_point(neap_logger *log, const char *name, int64_t step, double value) {
    if (!is_healthy(log->ctx))
        return;
    if (!is_name(name) || step < 0) {
        fail(log->ctx, NEAP_ERROR_ARGUMENT,
             "a log wants a name of 1 to %d printable ASCII characters, and a step of 0 or more",
             NEAP_MAX_CURVE_NAME);
        return;
    }
    struct event event = {EVENT_POINT, step, .value = (float)value};
    memcpy(event.name, name, strlen(name) + 1);
    add_event(log, &event);
    log->is_final = false;
}

static neap_status end_call(neap_logger *log) {
    if (is_healthy(log->ctx) && !log->is_final &&
        clock_nanoseconds() - log->drawn_at >= PAGE_INTERVAL)
        draw_page(log, false);
    return neap_error(log->ctx);
}

neap_status neap_logger_value(neap_logger *log, const char *name, int64_t step, double value) {
    if (!log)
        return NEAP_ERROR_ARGUMENT;
    add_point(log, name, step, value);
    return end_call(log);
}

static double peak_mib(neap_ctx *ctx, neap_memory_kind kind) {
    return (double)neap_peak_bytes(ctx, kind) / (double)NEAP_MIB(1);
}

neap_status neap_logger_step(neap_logger *log, const neap_optim *optim, double seconds) {
    if (!log || !optim) {
        fail(log ? log->ctx : NULL, NEAP_ERROR_ARGUMENT, "logging a step needs its optimizer");
        return NEAP_ERROR_ARGUMENT;
    }
    int64_t step = neap_step(optim->ctx);
    add_point(log, "loss/training", step, neap_last_loss(optim));
    add_point(log, "rate", step, last_rate(optim));
    add_point(log, "gradient_norm", step, neap_gradient_norm(optim));
    if (seconds > 0)
        add_point(log, "step_ms", step, 1e3 * seconds);
    add_point(log, "memory_mib/arena", step, peak_mib(optim->ctx, NEAP_MEMORY_ARENA));
    add_point(log, "memory_mib/working", step, peak_mib(optim->ctx, NEAP_MEMORY_WORKING));
    return end_call(log);
}

neap_status neap_logger_score(neap_logger *log, int64_t step, neap_score score) {
    if (!log)
        return NEAP_ERROR_ARGUMENT;
    if (score.count > 0)
        add_point(log, "loss/validation", step, score.loss / (double)score.count);
    if (score.count > 0 && score.correct >= 0)
        add_point(log, "accuracy/validation", step, (double)score.correct / (double)score.count);
    return end_call(log);
}

neap_status neap_logger_flush(neap_logger *log) {
    if (!log)
        return NEAP_ERROR_ARGUMENT;
    if (is_healthy(log->ctx))
        draw_page(log, true);
    return neap_error(log->ctx);
}
