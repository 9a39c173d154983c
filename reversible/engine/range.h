/* A stack's range: where the point lies in its streams' 64 bits. As in the public API, `bits`
 * counts those of the upper word that follow the point, so the lower word adds 32 more.
 *
 * A pass starts from the bits that the stack remembers. If its values do not fit, it runs again
 * with others, which end with it. Only the end of a training step changes what is remembered. */
#ifndef NEAP_REVERSIBLE_ENGINE_RANGE_H
#define NEAP_REVERSIBLE_ENGINE_RANGE_H

#include "layers/tree/layer.h"
#include "neap/reversible.h"
#include "reversible/engine/retry.h"

/* A run of passes with the same bits. */
struct spell {
    int bits;
    uint64_t last_used; /* on the tape's clock */
};

struct range {
    struct resource resource;
    struct watcher watcher;
    neap_ctx *ctx;
    struct setting *bits; /* a layer's, so that they are saved */
    int finest;
    bool pinned;

    struct mirror mirror;
    struct stream_watch seen; /* in the last attempt */
    struct fault_site overflowed_at;
    int retry_bits;
    bool is_retrying;
    struct setting step_peak; /* in the journal, so that a failed step leaves no trace */
    bool is_in_attempt, is_training;
    /* Oldest first, for replays of a stack that is inside another's branch. */
    struct spell *spells;
    size_t spell_count;
};

void range_open(struct range *range, neap_ctx *ctx, struct setting *bits, int finest, bool pinned);

/* Only for a range that ends before its context does. */
void range_close(struct range *range);

/* Those that it remembers. */
int range_bits(const struct range *range);

/* Starts to watch a pass, and returns the format of its streams. */
struct stream_format range_begin_pass(struct range *range);

#endif
