/* A stack's range: how many of its streams' 32 bits lie after the point.
 *
 * An overflow takes bits away at once, and the pass runs again. Otherwise they change only between
 * steps, so that two passes over the same input agree. */
#ifndef NEAP_REVERSIBLE_RANGE_H
#define NEAP_REVERSIBLE_RANGE_H

#include "layers/attempt.h"
#include "layers/layer.h"
#include "neap/reversible.h"

struct range {
    struct watcher watcher;
    neap_ctx *ctx;
    struct setting *bits; /* a layer's, so that they are saved */
    int finest;
    bool pinned;

    struct mirror mirror;
    uint32_t attempt_peak, step_peak;
    bool is_in_attempt, is_training, has_trained;
    /* When an overflow last gave up each number of bits, for replays of what came before. */
    uint64_t given_up_at[NEAP_MAX_FRACTION_BITS + 1];
};

void range_open(struct range *range, neap_ctx *ctx, struct setting *bits, int finest, bool pinned);

/* Only for a range that ends before its context does. */
void range_close(struct range *range);

int range_bits(const struct range *range);

/* Starts to watch a pass, and returns the format of its streams. */
struct stream_format range_begin_pass(struct range *range);

#endif
