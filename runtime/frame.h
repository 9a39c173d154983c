/* Frames: what the running call knows besides its arguments. A recomputation restores its first
 * pass's frame, and so sees the same keys, mode and precision. Frames live on the C stack. */
#ifndef NEAP_RUNTIME_FRAME_H
#define NEAP_RUNTIME_FRAME_H

#include "neap/random.h"

/* An observer may set this bit in the top frame's step, to tell which keys come from that. No
 * kernel sees it. */
#define STEP_MARK (UINT64_C(1) << 63)

/* The part of the global batch that a call sees: `count` examples, after `first` others. */
struct window {
    int64_t first, count;
};

/* How often one frame has called something, in eval mode and in train mode. The modes count apart,
 * so that evaluating between steps does not change training's random numbers. */
struct call_counter {
    uint64_t frame, calls[2];
    bool counts_down;
};

/* What a counter held for an outer frame, to put back when the inner one ends. */
struct shadowed_counter {
    struct call_counter *counter, value;
};

struct frame {
    struct frame *parent;
    uint64_t id;
    int depth;
    size_t first_shadowed;
    const char *path; /* of the running layer, or "" */
    const char *op;   /* the running op, or NULL */
    neap_key key;
    struct window window;
    const struct early_norm *early_norm; /* that the call may ask for, or NULL */
    struct carry *carry;         /* NULL unless the call sees only some steps of a sequence */
    struct lost_bits *lost_bits; /* for the streams that the call multiplies, or NULL */
    neap_precision precision;
    bool training;
    bool is_in_block; /* a stack or a marked layer is running, in either direction */
    bool recomputing; /* rebuilding activations during backward */
    bool is_plain;    /* blocks run as ordinary ops on floats, for a second derivative */
    bool retrying;    /* repeating a pass that overflowed */
};

/* Makes `frame` current, as a copy of `like` with an identity of its own. */
void frame_enter(neap_ctx *ctx, struct frame *frame, const struct frame *like);
void frame_leave(neap_ctx *ctx);

/* A copy of the current frame, without what would not last until backward. */
struct frame frame_to_keep(const neap_ctx *ctx);

/* A copy of the current frame whose calls count as that frame's own. */
void frame_enter_as_same(neap_ctx *ctx, struct frame *frame);

/* Counts a call from the current frame, and returns how many came before it. */
uint64_t frame_count_call(neap_ctx *ctx, struct call_counter *counter);

/* What a frame called more than once. An inverse makes those calls in the opposite order. */
enum { MOST_REPEATS = 32 };
struct repeats {
    int count;
    struct shadowed_counter totals[MOST_REPEATS];
};

void frame_note_repeats(const neap_ctx *ctx, struct repeats *repeats);

/* Has the current frame, which has called nothing yet, number those calls from last to first. */
void frame_reverse_repeats(neap_ctx *ctx, const struct repeats *repeats);

/* Fails on what is not a precision. */
bool precision_check(neap_ctx *ctx, neap_precision precision);

/* What a kernel is told: the current frame's precision for f32, and NEAP_PRECISION_F32 for f64. */
neap_precision precision_for(const neap_ctx *ctx, neap_dtype dtype);

/* The window of `count` rows from row `first`, out of the `rows` that `whole` covers. */
struct window window_part(struct window whole, int64_t rows, int64_t first, int64_t count);

/* The global index of the first of `count` things that are spread evenly over the window. */
uint64_t window_offset(struct window window, int64_t count);

#endif
