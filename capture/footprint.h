/* A footprint: the memory that a transcript's calls touch. That is the tensors which were there
 * before the run and are there after it, and the spans of the arena that it used and gave back.
 *
 * A footprint holds no memory. Between playbacks anything may use its spans, and a playback claims
 * them again, so the arena holds no more than it does without transcripts. */
#ifndef NEAP_CAPTURE_FOOTPRINT_H
#define NEAP_CAPTURE_FOOTPRINT_H

#include "runtime/context.h"

struct span {
    size_t start, end;
};

/* A tensor from before the run. */
struct resident {
    neap_tensor handle;
    const char *data;
    uint64_t version;
    bool is_used, is_written;
};

/* Where an input or an output lay. Each is the only view of its buffer. */
struct berth {
    size_t offset, bytes; /* of its extent, or 0 for none */
    neap_dtype dtype;
    neap_shape shape;
};

struct footprint {
    struct span *spans; /* in order, and apart */
    size_t span_count;
    /* During the run, one for each slot in the table of handles. After it, those that it used. */
    struct resident *residents;
    size_t resident_count;
    struct berth *inputs, *outputs;
    int input_count, output_count;
    bool is_incomplete;          /* for lack of the host's memory, which is no error */
    int64_t rise[ARENA_TALLIES]; /* of live bytes, at their peak */
    int64_t earlier_live[ARENA_TALLIES], earlier_peak[ARENA_TALLIES];
};

/* Inputs may be NULL. Outputs must be dense. Ending returns whether the run left every tensor as it
 * found it, but for the outputs. */
bool footprint_begin(neap_ctx *ctx, struct footprint *footprint, struct tensor *const *inputs,
                     int count);
bool footprint_end(neap_ctx *ctx, struct footprint *footprint, struct tensor *const *outputs,
                   int count);
void footprint_free(struct footprint *footprint);

/* These do nothing unless a transcript is being written. */
void footprint_note_extent(neap_ctx *ctx, const struct extent *extent);
void footprint_mark_used(const struct tensor *x);

/* Spares every op the call. */
static inline void footprint_note_use(const struct tensor *x) {
    if (x->ctx->transcript)
        footprint_mark_used(x);
}

/* Whether a transcript is being written, and x was there before it. */
bool is_resident(const struct tensor *x);

/* Whether the tensors that the run used are alive and where they were. */
bool footprint_is_intact(const struct footprint *footprint);

#endif
