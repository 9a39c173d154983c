/* The inside of a team. */
#ifndef NEAP_DISTRIBUTED_TEAM_H
#define NEAP_DISTRIBUTED_TEAM_H

#include "distributed/transport.h"
#include "neap/team.h"
#include "runtime/context.h"

struct neap_team {
    int rank, size;
    const struct transport_entry *calls;
    struct transport *transport; /* NULL for a team of one, or one that could not be joined */
    /* The batch that this rank last took a part of: how many examples, and a hash of which. */
    int64_t batch_size, batch_hash;
    /* Why it could not be joined, or why the transport has broken. Nothing is sent after that. */
    char failure[2 * TRANSPORT_TEXT_BYTES];
};

static inline bool has_peers(const neap_ctx *ctx) {
    return ctx->team && ctx->team->size > 1;
}

/* Gives a new context its rank's part of the batch and of the machine. Fails if its team has. */
bool team_admit(neap_ctx *ctx, struct device_request *request);

#endif
