/* Groups a profile's rows by phase, op, layer or library, and folds the layers that repeat. */
#include "profile/profile.h"

#include "runtime/error.h"

#include <stdlib.h>
#include <string.h>

enum { NUMBER_DIGITS = 9 }; /* a longer number counts as several */

typedef int row_order(const void *left, const void *right);

void profile_row_add(neap_profile_row *sum, const neap_profile_row *row) {
    sum->calls += row->calls;
    sum->seconds += row->seconds;
    sum->tasks += (row->tasks - sum->tasks) * (sum->seconds > 0 ? row->seconds / sum->seconds : 1);
    sum->host_seconds += row->host_seconds;
    sum->flops += row->flops;
    sum->bytes += row->bytes;
}

static int compare_numbers(double a, double b) {
    return (a > b) - (a < b);
}

/* Within a view, both are NULL or neither. */
static int compare_texts(const char *a, const char *b) {
    return a ? strcmp(a, b) : 0;
}

static int by_site(const void *left, const void *right) {
    const neap_profile_row *a = left, *b = right;
    int order = compare_texts(a->phase, b->phase);
    order = order ? order : compare_texts(a->layer, b->layer);
    order = order ? order : compare_texts(a->op, b->op);
    order = order ? order : compare_texts(a->kernel, b->kernel);
    order = order ? order : compare_texts(a->library, b->library);
    return order ? order : compare_texts(a->passed_over, b->passed_over);
}

static int slowest_first(const void *left, const void *right) {
    const neap_profile_row *a = left, *b = right;
    int order = compare_numbers(b->seconds, a->seconds);
    return order ? order : by_site(a, b);
}

struct number {
    int digits; /* 0 if the text does not start with one */
    long value;
};

static struct number number_at(const char *text) {
    struct number number = {0};
    for (; number.digits < NUMBER_DIGITS && *text >= '0' && *text <= '9'; text++, number.digits++)
        number.value = 10 * number.value + (*text - '0');
    return number;
}

/* Moves past a number, for which it returns '0' whatever the digits, or else past a byte. */
static int next_of_pattern(const char **path) {
    int digits = number_at(*path).digits, next = digits ? '0' : (unsigned char)**path;
    *path += digits ? digits : 1;
    return next;
}

static int compare_patterns(const char *a, const char *b) {
    int order = 0;
    while (order == 0 && (*a || *b))
        order = next_of_pattern(&a) - next_of_pattern(&b);
    return order;
}

/* Equal work keeps apart the numbered layers of a plain sequence, which repeat nothing. */
static int by_pattern_and_work(const void *left, const void *right) {
    const neap_profile_row *a = left, *b = right;
    int order = strcmp(a->phase, b->phase);
    order = order ? order : compare_patterns(a->layer, b->layer);
    order = order ? order : compare_numbers((double)a->calls, (double)b->calls);
    order = order ? order : compare_numbers(a->flops, b->flops);
    return order ? order : compare_numbers(a->bytes, b->bytes);
}

/* Writes the rows' common path with a range for each number that varies, and uses their paths up.
 * Returns the end of the label, which is no longer than all of the paths together. */
static char *write_label(char *label, neap_profile_row *rows, size_t count) {
    while (*rows->layer) {
        const char *lowest = rows->layer, *highest = rows->layer;
        for (size_t i = 0; i < count; i++) {
            long value = number_at(rows[i].layer).value;
            lowest = value < number_at(lowest).value ? rows[i].layer : lowest;
            highest = value > number_at(highest).value ? rows[i].layer : highest;
            next_of_pattern(&rows[i].layer);
        }
        int digits = number_at(lowest).digits;
        label = mempcpy(label, lowest, digits ? (size_t)digits : 1);
        if (highest != lowest) {
            *label++ = '-';
            label = mempcpy(label, highest, (size_t)number_at(highest).digits);
        }
    }
    *label = '\0';
    return label + 1;
}

/* Sorts the rows, and sums each run that is equal in that order. */
static void merge(struct profile_rows *rows, row_order *order) {
    qsort(rows->at, rows->count, sizeof *rows->at, order);
    char *label = rows->labels;
    size_t merged = 0;
    for (size_t first = 0, end; first < rows->count; first = end) {
        neap_profile_row sum = rows->at[first];
        for (end = first + 1; end < rows->count && !order(&rows->at[first], &rows->at[end]); end++)
            profile_row_add(&sum, &rows->at[end]);
        if (label) {
            sum.layer = label;
            label = write_label(label, &rows->at[first], end - first);
        }
        rows->at[merged++] = sum;
    }
    rows->count = merged;
}

static void fold_layers(neap_ctx *ctx, struct profile_rows *rows) {
    size_t bytes = 0;
    for (size_t i = 0; i < rows->count; i++)
        bytes += strlen(rows->at[i].layer) + 1;
    rows->labels = host_allocate(ctx, bytes, 1);
    if (rows->labels)
        merge(rows, by_pattern_and_work);
    else
        profile_rows_free(rows);
}

static neap_profile_row as_seen_in(neap_profile_view view, neap_profile_row row) {
    if (view == NEAP_PROFILE_BY_LIBRARY) {
        row.phase = row.layer = row.op = NULL;
        return row;
    }
    row.library = row.passed_over = NULL;
    if (view == NEAP_PROFILE_TOTAL)
        row.phase = NULL;
    if (view != NEAP_PROFILE_BY_LAYER && view != NEAP_PROFILE_IN_FULL)
        row.layer = NULL;
    if (view != NEAP_PROFILE_BY_OP && view != NEAP_PROFILE_IN_FULL)
        row.op = row.kernel = NULL;
    return row;
}

struct profile_rows profile_view(neap_ctx *ctx, const neap_profile_row *rows, size_t count,
                                 neap_profile_view view) {
    struct profile_rows seen = {host_allocate(ctx, count, sizeof *rows), count, NULL};
    if (!seen.at)
        return (struct profile_rows){0};
    for (size_t i = 0; i < count; i++)
        seen.at[i] = as_seen_in(view, rows[i]);
    merge(&seen, by_site);
    if (view == NEAP_PROFILE_BY_LAYER)
        fold_layers(ctx, &seen);
    if (seen.at)
        qsort(seen.at, seen.count, sizeof *seen.at, slowest_first);
    return seen;
}

void profile_rows_free(struct profile_rows *rows) {
    free(rows->at);
    free(rows->labels);
    *rows = (struct profile_rows){0};
}
