/* One of a cache's tensors, [batch, ..], which grows along another axis. What is appended stays
 * pending until it is settled, so appending the same steps again, or to other rows, adds
 * nothing. */
#ifndef NEAP_LAYERS_SEQUENCE_CACHE_STORE_H
#define NEAP_LAYERS_SEQUENCE_CACHE_STORE_H

#include "tensor/context.h"

/* All zeros is an empty one. */
struct cache_store {
    struct tensor *tensor; /* dense, with room to spare along `axis`; or NULL */
    int axis;
    int64_t held, pending; /* steps */
    bool is_settled;       /* it has a tensor that outlasted the call which made it */
};

/* `count` rows from `first`, in a batch of `total`. */
struct store_rows {
    int64_t first, count, total;
};

struct appending {
    struct store_rows rows;
    int axis;
    int64_t reach;    /* the most earlier steps that will ever be wanted */
    int64_t capacity; /* steps to make room for */
};

/* Returns a view of the earlier steps within reach, followed by those of x. */
struct tensor *store_append(struct cache_store *store, const struct tensor *x,
                            struct appending how);

/* A view of the settled steps. */
struct tensor *store_recall(const struct cache_store *store, struct store_rows rows);

/* Keeps what is pending, or forgets it. */
void store_settle(struct cache_store *store, bool keep);

/* Row i becomes what row rows[i] was, for a dense vector of indices. */
void store_reorder(struct cache_store *store, const struct tensor *rows);

#endif
