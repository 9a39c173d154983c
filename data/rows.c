/* Cuts lines into cells: at each tab, or through libcsv. */
#include "data/rows.h"

#include "io/access.h"
#include "io/text/lines.h"
#include "runtime/context.h"

#include <csv.h>
#include <inttypes.h>
#include <stdlib.h>

/* About what a row takes in memory besides its text. */
enum { LINE_OVERHEAD_BYTES = 64 };

struct rows {
    neap_ctx *ctx;
    const char *path;
    struct lines *lines;
    int64_t skip_lines, bytes, max_bytes;
    int width; /* of the first row of a CSV file */
    struct row row;
    bool has_ended; /* the row, for libcsv */
    size_t used;
    char text[MAX_LINE_BYTES + 2]; /* the cells of a CSV row */
};

bool is_blank_cell(const char *cell) {
    return cell[strspn(cell, " \v\f")] == '\0' || strcmp(cell, "\"\"") == 0;
}

/* What is passed over counts too, since a small gzip file can hold billions of blank lines. */
static char *next_line(struct rows *rows) {
    char *line = lines_next(rows->lines);
    rows->bytes += line ? (int64_t)strlen(line) + LINE_OVERHEAD_BYTES : 0;
    if (rows->bytes <= rows->max_bytes)
        return line;
    FAIL_FILE(rows, "passes the limit of %" PRId64 " bytes at line %" PRId64, rows->max_bytes,
              lines_number(rows->lines));
    return NULL;
}

static void add_cell(struct row *row, const char *cell) {
    if (row->count < MOST_COLUMNS)
        row->cells[row->count] = cell;
    row->count++;
}

static void take_cell(void *bytes, size_t length, void *user) {
    struct rows *rows = user;
    char *cell = rows->text + rows->used;
    if (length > 0)
        memcpy(cell, bytes, length);
    cell[length] = '\0';
    rows->used += length + 1;
    add_cell(&rows->row, cell);
}

static void end_row(int terminator, void *rows) {
    ((struct rows *)rows)->has_ended = true;
}

/* Writers do not quote a cell for the spaces at its ends, so those are part of it. */
static int is_trimmed(unsigned char byte) {
    return false;
}

static bool feed(struct rows *rows, struct csv_parser *parser, const char *line) {
    size_t length = strlen(line);
    return csv_parse(parser, line, length, take_cell, end_row, rows) == length &&
           csv_parse(parser, "\n", 1, take_cell, end_row, rows) == 1;
}

/* Returns libcsv's status. A cell in quotes may go on in the next lines, unless `is_trial`. */
static int split_csv(struct rows *rows, const char *line, char separator, bool is_trial) {
    struct csv_parser parser;
    (void)csv_init(&parser, CSV_STRICT);
    csv_set_delim(&parser, (unsigned char)separator);
    csv_set_space_func(&parser, is_trimmed);
    csv_set_blk_size(&parser, strlen(line) + BUFSIZ); /* it grows by this much at a time */
    rows->row.count = 0;
    rows->used = 0;
    rows->has_ended = false;
    for (size_t bytes = strlen(line); feed(rows, &parser, line) && !rows->has_ended && !is_trial;) {
        line = next_line(rows);
        if (!line || (bytes += strlen(line) + 1) > MAX_LINE_BYTES)
            break;
    }
    int status = csv_error(&parser);
    csv_free(&parser);
    return status == CSV_SUCCESS && !rows->has_ended ? CSV_EPARSE : status;
}

/* Sentences have commas far more often than semicolons. A wrong choice shows in the next rows. */
static char separator_of(struct rows *rows, const char *line) {
    if (strchr(line, '\t') || !strpbrk(line, ",;\""))
        return '\t';
    return split_csv(rows, line, ';', true) != CSV_EPARSE && rows->row.count > 1 ? ';' : ',';
}

static bool is_blank_row(const struct row *row) {
    for (int i = 0; i < row->count && i < MOST_COLUMNS; i++)
        if (!is_blank_cell(row->cells[i]))
            return false;
    return true;
}

static bool read_csv(struct rows *rows, const char *line) {
    struct row *row = &rows->row;
    int status = split_csv(rows, line, row->separator, false);
    if (status == CSV_ENOMEM)
        return fail_at(rows->ctx, rows->path, NEAP_ERROR_MEMORY,
                       "the host has no memory for a row");
    if (status != CSV_SUCCESS)
        return FAIL_FILE(
            rows, "line %" PRId64 " has no tab, and as CSV it has a quote out of place", row->line);
    if (is_blank_row(row))
        return true;
    rows->width = rows->width ? rows->width : row->count;
    return row->count == rows->width ||
           FAIL_FILE(
               rows,
               "line %" PRId64 " has %d cell%s between '%c', but the first row has %d: in CSV, "
               "a cell that holds one must be in quotes",
               row->line, row->count, row->count == 1 ? "" : "s", row->separator, rows->width);
}

static bool split(struct rows *rows, char *line) {
    struct row *row = &rows->row;
    row->line = lines_number(rows->lines);
    if (!row->separator)
        row->separator = separator_of(rows, line);
    if (row->separator != '\t')
        return read_csv(rows, line);
    row->count = 0;
    while (line)
        add_cell(row, strsep(&line, "\t"));
    return true;
}

const struct row *rows_next(struct rows *rows) {
    for (char *line; (line = next_line(rows));) {
        if (lines_number(rows->lines) <= rows->skip_lines || is_blank_cell(line))
            continue;
        if (!split(rows, line))
            return NULL;
        if (!is_blank_row(&rows->row))
            return &rows->row;
    }
    return NULL;
}

struct rows *rows_open(neap_ctx *ctx, const char *path, int64_t skip_lines, int64_t max_bytes) {
    struct rows *rows = host_allocate(ctx, 1, sizeof *rows);
    if (!rows)
        return NULL;
    rows->ctx = ctx;
    rows->path = path;
    rows->skip_lines = skip_lines;
    rows->max_bytes = max_bytes;
    rows->lines = lines_open(ctx, path);
    if (rows->lines)
        return rows;
    free(rows);
    return NULL;
}

void rows_close(struct rows *rows) {
    lines_close(rows->lines);
    free(rows);
}
