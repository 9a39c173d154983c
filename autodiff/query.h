/* A query is a backward pass that returns the gradients of some tensors, its targets. It changes no
 * variable, and runs only the nodes that lead to a target. */
#ifndef NEAP_AUTODIFF_QUERY_H
#define NEAP_AUTODIFF_QUERY_H

#include "autodiff/node.h"

/* A zeroed one has no targets. */
struct query {
    struct query *outer;
    uint64_t time;
    int depth;       /* of its own pass, in which blocks nest theirs */
    uint64_t oldest; /* the time of its oldest target */
    struct query_target *targets;
    int target_count;
    bool keeps, records;
    bool seeks_variables;
};

/* The backward passes between these answer the query. */
void query_begin(neap_ctx *ctx, struct query *query);
void query_end(neap_ctx *ctx, const struct query *query);

/* NULL also while a sub-tape runs. */
static inline const struct query *own_query(const neap_ctx *ctx) {
    const struct tape *tape = tape_of(ctx);
    return tape->query && tape->query->depth == tape->backward_depth ? tape->query : NULL;
}

static inline bool keeps_tape(const neap_ctx *ctx) {
    return own_query(ctx) && own_query(ctx)->keeps;
}

/* Finds which of the nodes behind `root` lead to a target. */
void query_search(const struct query *query, struct node *root);

/* Whether a gradient along the edge is of use. Without a query, all are. */
bool is_sought(struct edge edge);

/* Takes any targets' gradients from a node whose turn has come. Returns whether it is to run. */
bool query_arrives_at(const struct node *node);

#endif
