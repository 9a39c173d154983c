/* Which two columns of a table hold its pairs, and whether its first row is one. Where the file
 * says otherwise than the options, it is refused: ids and names are not there to be learnt. */
#ifndef NEAP_DATA_COLUMNS_H
#define NEAP_DATA_COLUMNS_H

#include "data/rows.h"

enum { SOURCE, TARGET, SIDES };

/* Start from the context and the path, with the rest zeroed. */
struct columns {
    neap_ctx *ctx;
    const char *path;
    int at[SIDES]; /* from 0 */
    bool is_chosen, has_header;

    /* The columns that have held only ids, and only codes, in the rows after the first. */
    int64_t rows;
    int width;
    uint64_t ids, codes;
};

/* From the option, which may be NULL, and the first row. That is a header if the option has
 * names. */
bool columns_choose(struct columns *columns, const char *option, const struct row *first);

void columns_survey(struct columns *columns, const struct row *row);

/* After the last row: fails if columns that nobody chose hold no sentences. */
bool columns_check(const struct columns *columns);

/* Fails if the first pair is a header or a title. */
bool check_first_pair(const struct columns *columns, int64_t line, const char *source,
                      const char *target);

#endif
