/* Draws a log's page. Coordinates are whole numbers, so that no locale can change them. */
#include "train/log/page.h"

#include "neap/text.h"
#include "runtime/context.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 4800, HEIGHT = 2400, LEFT = 640, RIGHT = 4560, TOP = 100, BOTTOM = 2140 };
enum { MOST_INTERVALS = 5, MOST_DOTS = 40, COLOURS = 4 };

static const char style[] =
    "body{font:15px system-ui,sans-serif;max-width:72em;margin:2em auto;padding:0 1em}"
    "h1{font-size:1.4em;overflow-wrap:anywhere}h2{font-size:1.05em;margin:0 0 .3em}"
    "main{display:grid;gap:2em;grid-template-columns:repeat(auto-fill,minmax(min(22em,100%),1fr))}"
    "p{margin:0}p span{margin-right:1em}table{border-collapse:collapse;width:100%}"
    "td{padding:.15em .5em .15em 0;border-bottom:1px solid #8883}td+td{overflow-wrap:anywhere}"
    "text{font-size:150px;fill:#888}line{stroke:#8884;stroke-width:10}"
    "polyline{fill:none;stroke:currentColor;stroke-width:20;stroke-linejoin:round}"
    "circle{fill:currentColor}"
    ".c0{color:#2a7ac8}.c1{color:#d9720f}.c2{color:#2a9560}.c3{color:#b2509e}";

static void write_text(FILE *page, const char *text, size_t length) {
    static const char special[] = "&<>\"";
    const char *end = text + length;
    while (text < end) {
        size_t plain = strcspn(text, special);
        plain = plain < (size_t)(end - text) ? plain : (size_t)(end - text);
        neap_print_text(page, text, plain);
        text += plain;
        if (text < end)
            (void)fprintf(page, "&#%d;", *text++);
    }
}

static void write_element(FILE *page, const char *element, const char *text, size_t length) {
    (void)fprintf(page, "<%s>", element);
    write_text(page, text, length);
    (void)fprintf(page, "</%s>", element);
}

void page_write_head(FILE *page, const char *title, bool is_live) {
    (void)fprintf(page,
                  "<!DOCTYPE html>\n<html lang=en><meta charset=utf-8>\n"
                  "<meta name=viewport content=\"width=device-width\">\n"
                  "<meta name=color-scheme content=\"light dark\">\n%s<style>%s</style>\n",
                  is_live ? "<meta http-equiv=refresh content=10>\n" : "", style);
    write_element(page, "title", title, strlen(title));
    write_element(page, "h1", title, strlen(title));
    (void)fputs("\n<main>\n", page);
}

struct axis {
    double low, high, interval;
};

/* Widens the range to ticks at multiples of 1, 2 or 5 times a power of ten. */
static struct axis with_ticks(struct axis axis, double least_interval) {
    double extent = fmax(axis.high - axis.low, 1e-3 * fmax(fabs(axis.low), fabs(axis.high)));
    double rough = fmax((extent > 0 ? extent : 1) / MOST_INTERVALS, least_interval);
    double power = pow(10, floor(log10(rough))), ratio = rough / power;
    axis.interval = power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
    axis.low = floor(axis.low / axis.interval) * axis.interval;
    axis.high = fmax(ceil(axis.high / axis.interval) * axis.interval, axis.low + axis.interval);
    return axis;
}

static struct axis including(struct axis axis, double value) {
    return (struct axis){fmin(axis.low, value), fmax(axis.high, value), 0};
}

static long place(struct axis axis, double value, int from, int to) {
    return lround(from + (to - from) * (value - axis.low) / (axis.high - axis.low));
}

static long count_intervals(struct axis axis) {
    return lround((axis.high - axis.low) / axis.interval);
}

static double tick(struct axis axis, long index) {
    return (double)(lround(axis.low / axis.interval) + index) * axis.interval;
}

static void write_axes(FILE *page, struct axis steps, struct axis values) {
    for (long i = 0; i <= count_intervals(values); i++) {
        long y = place(values, tick(values, i), BOTTOM, TOP);
        (void)fprintf(page,
                      "<line x1=%d x2=%d y1=%ld y2=%ld /><text x=%d y=%ld dx=-60 dy=50 "
                      "text-anchor=end>%g</text>\n",
                      LEFT, RIGHT, y, y, LEFT, y, tick(values, i));
    }
    for (long i = 0; i <= count_intervals(steps); i++)
        (void)fprintf(page, "<text x=%ld y=%d dy=-40 text-anchor=middle>%g</text>\n",
                      place(steps, tick(steps, i), LEFT, RIGHT), HEIGHT, tick(steps, i));
}

static double middle_step(const struct span *span) {
    return ((double)span->first_step + (double)span->last_step) / 2;
}

static void write_curve(FILE *page, const struct curve *curve, struct axis steps,
                        struct axis values) {
    (void)fputs("<polyline points=\"", page);
    for (const struct span *span = curve->spans; span < curve->spans + curve->count; span++)
        (void)fprintf(page, "%ld,%ld ", place(steps, middle_step(span), LEFT, RIGHT),
                      place(values, span_mean(span), BOTTOM, TOP));
    (void)fputs("\"/>", page);
    for (int i = 0; curve->count <= MOST_DOTS && i < curve->count; i++)
        (void)fprintf(page, "<circle r=32 cx=%ld cy=%ld />",
                      place(steps, middle_step(&curve->spans[i]), LEFT, RIGHT),
                      place(values, span_mean(&curve->spans[i]), BOTTOM, TOP));
}

static size_t chart_name_length(const struct curve *curve) {
    return strcspn(curve->name, "/");
}

static void write_chart(FILE *page, const struct curve *const *curves, int count) {
    struct axis steps = {0}, values = {INFINITY, -INFINITY, 0};
    (void)fputs("<section>", page);
    write_element(page, "h2", curves[0]->name, chart_name_length(curves[0]));
    (void)fputs("<p>", page);
    for (int i = 0; i < count; i++) {
        const struct curve *curve = curves[i];
        const char *slash = strchr(curve->name, '/'), *label = slash ? slash + 1 : "";
        (void)fprintf(page, "<span class=c%d>", i % COLOURS);
        write_text(page, label, strlen(label));
        (void)fprintf(page, " %.5g</span>", (double)curve->latest);
        steps = including(steps, (double)curve->spans[curve->count - 1].last_step);
        for (int j = 0; j < curve->count; j++)
            values = including(values, span_mean(&curve->spans[j]));
    }
    steps = with_ticks(steps, 1);
    values = with_ticks(values, 0);
    (void)fprintf(page, "</p>\n<svg viewBox=\"0 0 %d %d\">\n", WIDTH, HEIGHT);
    write_axes(page, steps, values);
    for (int i = 0; i < count; i++) {
        (void)fprintf(page, "<g class=c%d>", i % COLOURS);
        write_curve(page, curves[i], steps, values);
        (void)fputs("</g>\n", page);
    }
    (void)fputs("</svg></section>\n", page);
}

static bool share_chart(const struct curve *curve, const struct curve *other) {
    size_t length = chart_name_length(curve);
    return length == chart_name_length(other) && strncmp(curve->name, other->name, length) == 0;
}

void page_write_charts(FILE *page, const struct curves *curves) {
    bool is_drawn[NEAP_MAX_CURVES] = {0};
    for (int first = 0; first < curves->count; first++) {
        const struct curve *chosen[NEAP_MAX_CURVES];
        int count = 0;
        for (int i = first; i < curves->count; i++)
            if (!is_drawn[i] && curves->at[i]->count > 0 &&
                share_chart(curves->at[first], curves->at[i])) {
                chosen[count++] = curves->at[i];
                is_drawn[i] = true;
            }
        if (count > 0)
            write_chart(page, chosen, count);
    }
}

static void write_plan(FILE *page, const neap_plan *plan) {
    const struct {
        const char *name;
        int64_t bytes;
    } rows[] = {{"the arena's peak", plan->peak_bytes},
                {"weights", plan->weight_bytes},
                {"gradients", plan->gradient_bytes},
                {"optimizer state", plan->optimizer_bytes},
                {"activations", plan->activation_bytes},
                {"workspace", plan->workspace_bytes},
                {"in the host's pinned memory", plan->host_bytes},
                {"on disk", plan->disk_bytes}};
    (void)fputs("<section><h2>memory plan</h2><table>\n", page);
    for (int i = 0; i < COUNT_OF(rows); i++)
        if (rows[i].bytes > 0)
            (void)fprintf(page, "<tr><td>%s<td>%.3f MiB\n", rows[i].name,
                          (double)rows[i].bytes / (double)NEAP_MIB(1));
    (void)fprintf(page, "<tr><td>arithmetic that replays blocks<td>%.0f%%</table></section>\n",
                  100 * plan->extra_flops / fmax(plan->flops, 1));
}

void page_write_tables(FILE *page, const neap_logger_options *options) {
    if (options->plan)
        write_plan(page, options->plan);
    if (options->option_count > 0)
        (void)fputs("<section><h2>options</h2><table>", page);
    for (int64_t i = 0; i < options->option_count; i++) {
        neap_metadata item = options->options[i];
        (void)fputs("\n<tr>", page);
        write_element(page, "td", item.key, strlen(item.key));
        write_element(page, "td", item.value, strlen(item.value));
    }
    (void)fputs(options->option_count > 0 ? "</table></section>\n</main>\n" : "</main>\n", page);
}
