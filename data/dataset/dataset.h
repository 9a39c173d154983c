/* The inside of a dataset. Its file is a series of pieces: rows of JSON, or stretches of text. */
#ifndef NEAP_DATA_DATASET_DATASET_H
#define NEAP_DATA_DATASET_DATASET_H

#include "data/tokenizer/tokenizer.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_ROW_BYTES = 4 << 20, RANKED_LENGTHS = 256 };

#define TOO_LONG                                      \
    "line %" PRId64 " has a conversation of %" PRId64 \
    " tokens, which is longer than the context of %" PRId64

/* Where a piece starts, and the rows or the tokens before it. */
struct bookmark {
    int64_t offset, line, before;
};

struct dataset {
    struct resource resource;
    neap_dataset shown;
    neap_tokenizer *tokenizer;
    neap_ctx *ctx;
    char *path;
    FILE *file;
    bool has_rows;
    int32_t largest_id;
    int64_t longest_line, lengths[RANKED_LENGTHS]; /* of the longest conversations, in order */

    /* Of every `spacing`-th piece. When it is full the spacing doubles, so any file fits. */
    struct bookmark *index;
    int64_t index_count, spacing;

    struct bookmark next;
    int open_arrays;
    struct bytes raw, clean; /* a piece as it is stored, and as it is tokenized */
};

static inline struct dataset *dataset_of(const neap_dataset *shown) {
    return CONTAINER_OF(shown, struct dataset, shown);
}

/* A bound on the tokens of any `count` of its conversations. */
int64_t longest_together(const struct dataset *dataset, int64_t count);

/* These go through the next piece, and return false at the end and on failure. The file is at the
 * bookmark `next`, but for a text, which seeks. */

/* rows.c. The first leaves the row in `raw`, and gives its line. */
bool read_row(struct dataset *dataset, int64_t *line);
bool encode_row(struct dataset *dataset, int64_t line, uint64_t *fingerprint);
bool looks_like_rows(struct dataset *dataset);

/* prose.c leaves the text in `clean`, and appends its ids to the tokenizer's result. */
bool encode_stretch(struct dataset *dataset);

#endif
