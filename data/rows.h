/* Reads a table row by row. Its first row says what parts the cells: tabs, or else semicolons or
 * commas, with CSV's quotes. Between tabs, quotes are left as they are. */
#ifndef NEAP_DATA_ROWS_H
#define NEAP_DATA_ROWS_H

#include "neap/tensor.h"

enum { MOST_COLUMNS = 64 };

struct row {
    int64_t line; /* where it starts, from 1 */
    int count;    /* of its cells, of which the first MOST_COLUMNS are here */
    const char *cells[MOST_COLUMNS];
    char separator;
};

struct rows;

/* Each line counts 64 bytes more towards `max_bytes`, and so do those that are passed over. The
 * path must outlive the reader. NULL on failure. */
struct rows *rows_open(neap_ctx *ctx, const char *path, int64_t skip_lines, int64_t max_bytes);
void rows_close(struct rows *rows);

/* The next row that is not blank, valid until the next call. NULL at the end and on failure. */
const struct row *rows_next(struct rows *rows);

/* Whether it has only white space, or is the "" of a writer that quotes every cell. */
bool is_blank_cell(const char *cell);

#endif
