/* The inside of a team. */
#ifndef NEAP_DISTRIBUTED_TEAM_H
#define NEAP_DISTRIBUTED_TEAM_H

#include "distributed/transport.h"
#include "neap/team.h"
#include "reversible/engine/range.h"

struct neap_team {
    int rank, size;
    const struct transport_entry *calls;
    struct transport *transport; /* NULL for a team of one, or one that could not be joined */
    /* The batch that this rank last took a part of: how many examples, and a hash of which. */
    int64_t batch_size, batch_hash;
    /* Why it could not be joined, or why the transport has broken. Nothing is sent after that. */
    char failure[2 * TRANSPORT_TEXT_BYTES];
};

/* This folder's part of a context. */
struct team_context {
    struct stack_context base;
    neap_team *team;       /* or NULL */
    uint64_t shared_error; /* the count of the context's errors when the others last heard of one */
};

static inline struct team_context *team_context_of(const neap_ctx *ctx) {
    return (struct team_context *)ctx;
}

static inline neap_team *team_of(const neap_ctx *ctx) {
    return team_context_of(ctx)->team;
}

static inline bool has_peers(const neap_ctx *ctx) {
    return team_of(ctx) && team_of(ctx)->size > 1;
}

/* Gives a new context its rank's part of the batch and of the machine. Fails if its team has. */
bool team_admit(neap_ctx *ctx, struct device_request *request);

#endif
