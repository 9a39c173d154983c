/* A stack's range: how many of its streams' 32 bits lie after the point.
 *
 * An overflow takes bits away at once, and the pass runs again. Otherwise they change only between
 * steps, so that two passes over the same input agree. */
#ifndef NEAP_REVERSIBLE_RANGE_H
#define NEAP_REVERSIBLE_RANGE_H

#include "layers/attempt.h"
#include "layers/layer.h"
#include "neap/reversible.h"

/* A run of passes with the same bits. */
struct spell {
    int bits;
    uint64_t last_used; /* on the tape's clock */
};

enum { REMEMBERED_SPELLS = 32 };

struct range {
    struct watcher watcher;
    neap_ctx *ctx;
    struct setting *bits; /* a layer's, so that they are saved */
    int finest;
    bool pinned;

    struct mirror mirror;
    uint32_t attempt_peak;
    struct setting step_peak; /* in the journal, so that a failed step leaves no trace */
    bool is_in_attempt, is_training;
    /* A ring of the latest spells, for replays of a stack that is inside another's branch. */
    struct spell spells[REMEMBERED_SPELLS];
    uint64_t latest_spell;
};

void range_open(struct range *range, neap_ctx *ctx, struct setting *bits, int finest, bool pinned);

/* Only for a range that ends before its context does. */
void range_close(struct range *range);

int range_bits(const struct range *range);

/* Starts to watch a pass, and returns the format of its streams. */
struct stream_format range_begin_pass(struct range *range);

#endif
