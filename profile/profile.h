/* The inside of a profile. */
#ifndef NEAP_PROFILE_PROFILE_H
#define NEAP_PROFILE_PROFILE_H

#include "neap/profile.h"

enum { PROFILE_VIEWS = NEAP_PROFILE_BY_LIBRARY + 1 };

struct profile_rows {
    neap_profile_row *at;
    size_t count;
    char *labels; /* holds the paths of layers that share a row */
};

/* Adds a row's figures to another's. */
void profile_row_add(neap_profile_row *sum, const neap_profile_row *row);

/* Sums rows that tell everything apart into those of a view, which point at their texts. On failure
 * the error is set, and `at` is NULL. */
struct profile_rows profile_view(neap_ctx *ctx, const neap_profile_row *rows, size_t count,
                                 neap_profile_view view);

void profile_rows_free(struct profile_rows *rows);

#endif
