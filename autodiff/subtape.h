/* Sub-tapes: the recording of one part of a block, cut off from the rest of the tape. A block keeps
 * its sub-tapes or records them again, and runs them backward in the same way in either case. */
#ifndef NEAP_AUTODIFF_SUBTAPE_H
#define NEAP_AUTODIFF_SUBTAPE_H

#include "autodiff/node.h"

/* A zeroed one is empty. */
struct subtape {
    struct node *entry; /* a leaf whose outputs are the inputs */
    struct node *root;  /* NULL if no output needs a gradient */
    uint64_t outer_region;
};

/* Starts recording. The inputs are views without an origin, and `wanted` says which of them get a
 * gradient. subtape_end must follow, also after an error. */
void subtape_begin(neap_ctx *ctx, struct subtape *subtape, struct tensor *const *inputs,
                   const bool *wanted, int count);
void subtape_end(neap_ctx *ctx, struct subtape *subtape, const struct tensor *const *outputs,
                 int count);

/* Has the next backward pass add an input's gradient to a dense tensor, in place. */
void subtape_gather_in(struct subtape *subtape, int input, const struct tensor *sums);

/* Runs backward from one gradient per output. Variables get theirs directly. */
void subtape_backward(struct subtape *subtape, const struct tensor *const *gradients);

/* What reached an input in subtape_backward, or NULL. Valid until subtape_free. */
const struct tensor *subtape_input_gradient(const struct subtape *subtape, int input);

void subtape_free(struct subtape *subtape);

#endif
