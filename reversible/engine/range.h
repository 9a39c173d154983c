/* A stack's range: where the point lies in its streams' 64 bits. As in the public API, `bits`
 * counts those of the upper word that follow the point, so the lower word adds 32 more.
 *
 * A pass starts from the bits that the stack remembers. If its values do not fit, it runs again
 * with others, which end with it. Only the end of a training step changes what is remembered. */
#ifndef NEAP_REVERSIBLE_ENGINE_RANGE_H
#define NEAP_REVERSIBLE_ENGINE_RANGE_H

#include "layers/tree/tree.h"
#include "neap/reversible.h"

/* A run of passes with the same bits. */
struct period {
    int bits;
    uint64_t last_used; /* on the context's clock */
};

struct stream_range {
    struct resource resource;
    struct stream_range *next; /* of the context */
    neap_ctx *ctx;
    struct setting *bits; /* a layer's, so that they are saved */
    int finest;
    bool pinned;

    struct mirror mirror;
    struct stream_watch seen; /* in the last try */
    struct fault_site overflowed_at;
    int retry_bits;
    bool is_retrying;
    struct tracked step_peak; /* set undoably, so that a failed step leaves no trace */
    bool is_in_try, is_training;
    /* Oldest first, for recomputations of a stack that is inside another's branch. */
    struct period *periods;
    size_t period_count;
};

/* This folder's part of a context. */
struct stack_context {
    struct layer_context base;
    struct stream_range *ranges;
};

static inline struct stream_range **ranges_of(const neap_ctx *ctx) {
    return &((struct stack_context *)ctx)->ranges;
}

void range_open(struct stream_range *range, neap_ctx *ctx, struct setting *bits, int finest,
                bool pinned);

/* Only for a range that ends before its context does. */
void range_close(struct stream_range *range);

/* Those that it remembers. */
int range_bits(const struct stream_range *range);

/* Starts to watch a pass, and returns the format of its streams. */
struct stream_format range_begin_pass(struct stream_range *range);

enum try_outcome { TRY_SUCCEEDED, TRY_REPEATS, TRY_ABANDONED };

/* For after a synchronisation. If the try repeats because of this range, that changes or fails. */
void range_end_try(struct stream_range *range, enum try_outcome outcome);

/* Around a training step. Beginning forgets the passes since the last, which were no part of it. */
void ranges_begin_step(neap_ctx *ctx);
void ranges_end_step(neap_ctx *ctx);

/* Copies of a range agree once each has adopted the largest of every figure that they offer. */
enum { RANGE_FIGURES = 2 };
void range_offer(const struct stream_range *range, int64_t figures[RANGE_FIGURES]);
void range_adopt(struct stream_range *range, const int64_t figures[RANGE_FIGURES]);

#endif
