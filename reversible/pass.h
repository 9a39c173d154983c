/* A pass: one call of a stack, with what its backward routine will need.
 *
 * Each coupling is two halves. Half h adds a branch of one stream to the other, stream h % 2. The
 * policies differ only in where backward finds a half's sub-tapes and its streams; the arithmetic,
 * and the order of all of it, is the same. */
#ifndef NEAP_REVERSIBLE_PASS_H
#define NEAP_REVERSIBLE_PASS_H

#include "autodiff/subtape.h"
#include "reversible/chunks.h"
#include "reversible/range.h"
#include "reversible/stream.h"

enum { STREAMS = 2, MOST_SIDES = NEAP_MAX_PORTS - 1 };

struct half {
    neap_layer *branch;
    neap_policy policy;
    struct chunks chunks;
    int side_count;
    int8_t sides[MOST_SIDES]; /* which of the pass's the branch takes, or -1 */
    bool source_needs_gradient;
    bool is_differentiable; /* its branch's output needs a gradient */

    struct subtape *subtapes;      /* store: one per chunk */
    struct tensor *before;         /* recompute: the target stream without the branch */
    struct tensor *after[STREAMS]; /* where no later half will rebuild the streams */
};

struct pass {
    neap_ctx *ctx;
    struct frame frame;
    uint64_t time; /* of the first pass, if this one is part of a replay */
    struct stream_format format;
    neap_shape shape;
    bool is_recording;

    int side_count;
    struct tensor *sides[MOST_SIDES];
    bool side_needs_gradient[MOST_SIDES];

    int64_t half_count;
    struct half *halves;
    struct tensor *witnesses;
};

/* Runs a checked stack on its input and side inputs, which may be NULL, and records the result. */
struct tensor *pass_run(neap_layer *stack, struct range *range, int64_t chunk_rows,
                        const struct tensor *const *inputs, int input_count);

/* Adds half `index`'s branch to its target stream, which nothing else may refer to. */
void half_forward(struct pass *pass, int64_t index, struct tensor *const streams[STREAMS]);

/* Takes the branch out of its target again, unless it was stored, and adds what flows back through
 * it to the source stream's gradient and to the node's side inputs. */
void half_backward(struct pass *pass, int64_t index, struct tensor *const streams[STREAMS],
                   struct tensor *const gradients[STREAMS], struct node *node);

/* Frees what the half keeps for backward. */
void half_release(struct half *half);

#endif
